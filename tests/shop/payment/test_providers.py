"""Saved cards and disputes, as each provider reports them."""

import pytest

from phaseboard import Refused
from phaseboard.shop.payment.providers.provider import Provider
from phaseboard.shop.payment.providers.stripe_objects import sum_up_disputes
from phaseboard.shop.payment.providers.tables import sandbox_payments
from phaseboard.testing import TestBoard
from tests.shop.payment.stripe_shop import CHALLENGED
from tests.support.shops import shop_app

CREATE, LOOK = "POST /v1/payment_intents", "GET /v1/payment_intents/ID"
CONFIRM = "POST /v1/payment_intents/ID/confirm"


class Payment:
    """A payment of 25.00, made by calling the board's provider itself."""

    def __init__(self, board, token, away=False, key="1", named_first=True):
        self.wait, self.provider = board.wait, board.use(Provider)
        named = token if named_first else ""
        self.id = self.wait(self.provider.prepare(key, "1001", 2500, "USD", named)).id
        self.confirmed = self.wait(self.provider.confirm(self.id, token, key, away))

    def look_up(self):
        return self.wait(self.provider.look_up(self.id))

    def dispute(self):
        found = self.look_up()
        return found.dispute, found.disputed_minor

    def refund(self, amount_minor, key):
        """What has now been refunded in all, or the code of the refusal."""
        try:
            return self.wait(self.provider.refund(self.id, amount_minor, key)).refunded_minor
        except Refused as refusal:
            return refusal.code


def test_only_a_saved_card_whose_customer_is_away_is_charged_off_session(stripe_shop, stripe_line):
    saved = stripe_line.saved_card()
    charges = [(saved, True), (saved, False), (stripe_line.card(), True)]
    for key, (token, away) in enumerate(charges):
        assert Payment(stripe_shop.board, token, away, str(key)).confirmed.state == "succeeded"
    assert [form.get("off_session") for form in stripe_line.confirms] == ["true", None, None]
    assert stripe_line.calls() == [CREATE, CONFIRM] * 3


def test_a_payment_prepared_without_its_customer_is_given_one(stripe_shop, stripe_line):
    payment = Payment(stripe_shop.board, stripe_line.saved_card(), named_first=False)
    assert payment.confirmed.state == "succeeded"
    assert stripe_line.calls() == [CREATE, "POST /v1/payment_intents/ID", CONFIRM]


def test_a_bank_that_wants_an_absent_customer_leaves_the_payment_open(stripe_shop, stripe_line):
    payment = Payment(stripe_shop.board, stripe_line.saved_card(CHALLENGED), away=True)
    assert (payment.confirmed.state, payment.look_up().state) == ("needs_customer",) * 2
    assert "requires authentication" in payment.confirmed.message
    back = {"payment_method": stripe_line.card()}
    stripe_line.stripe.post(f"/v1/payment_intents/{payment.id}/confirm", data=back)
    assert payment.look_up().charged_minor == 2500


def test_an_undisputed_payment_is_looked_up_in_one_call(stripe_shop, stripe_line):
    payment = Payment(stripe_shop.board, "tok_visa")
    payment.refund(500, "a")
    stripe_line.calls()
    assert (payment.dispute(), stripe_line.calls()) == ((None, 0), [LOOK])


@pytest.mark.parametrize(
    ("evidence", "dispute", "refund"),
    [("winning_evidence", ("won", 0), 100), ("losing_evidence", ("lost", 2500), "disputed")],
)
def test_a_chargeback_stops_refunds_unless_it_is_won(
    stripe_shop, stripe_line, evidence, dispute, refund
):
    payment = Payment(stripe_shop.board, "tok_createDispute")
    assert (payment.dispute(), payment.refund(100, "a")) == (("open", 2500), "disputed")
    assert payment.wait(payment.provider.void(payment.id)).dispute == "open"
    found = stripe_line.stripe.get("/v1/disputes", params={"payment_intent": payment.id}).json()
    form = {"evidence[uncategorized_text]": evidence}
    stripe_line.stripe.post(f"/v1/disputes/{found['data'][0]['id']}", data=form).raise_for_status()
    assert (payment.dispute(), payment.refund(100, "a")) == (dispute, refund)


def test_an_inquiry_takes_nothing_and_can_be_refunded(stripe_shop):
    payment = Payment(stripe_shop.board, "tok_visa_createDisputeInquiry")
    assert (payment.dispute(), payment.refund(2500, "a")) == (("inquiry", 0), 2500)


def test_a_refund_made_before_a_dispute_is_still_found_by_its_key(stripe_shop):
    payment = Payment(stripe_shop.board, "tok_visa")
    payment.refund(500, "a")
    stripe_shop.dispute(amount=700)
    assert (payment.refund(500, "a"), payment.refund(500, "b")) == (500, "disputed")
    stripe_shop.dispute("lost")
    stripe_shop.dispute("warning_needs_response", id="du_2")
    assert payment.dispute() == ("lost", 700)
    assert (payment.refund(1301, "b"), payment.refund(1300, "b")) == ("disputed", 1800)


def dispute(status, amount=1000, moves=(), currency="usd", balance=None):
    transactions = [{"amount": move, "currency": balance or currency} for move in moves]
    found = {"status": status, "amount": amount, "currency": currency}
    return found | {"balance_transactions": transactions}


@pytest.mark.parametrize(
    ("disputes", "standing"),
    [
        ([dispute("warning_under_review")], ("inquiry", 0)),
        ([dispute("warning_closed")], ("won", 0)),
        ([dispute("appeal_under_review", moves=[-1000])], ("open", 1000)),
        ([dispute("needs_response")], ("open", 1000)),
        ([dispute("prevented")], ("won", 0)),
        ([dispute("prevented", moves=[-1000])], ("lost", 1000)),
        ([dispute("lost", moves=[-1000, 300])], ("lost", 700)),
        ([dispute("lost", moves=[-920], balance="eur")], ("lost", 1000)),
        ([dispute("won", moves=[-920, 910], balance="eur")], ("won", 0)),
        ([dispute("lost", 500_000, currency="ugx")], ("lost", 5000)),
        ([dispute("won"), dispute("lost", 200), dispute("under_review", 50)], ("open", 250)),
    ],
)
def test_how_stripes_disputes_stand_and_what_they_took(disputes, standing):
    assert sum_up_disputes(disputes) == standing


def test_a_disputes_event_reaches_its_order_once(stripe_shop):
    order = stripe_shop.buy("tok_createDispute")
    event = stripe_shop.event("charge.dispute.created")
    assert stripe_shop.deliver(event) != "unknown"
    assert stripe_shop.deliver(event) == "repeated"
    stripe_shop.deliver(stripe_shop.dispute("won"))
    kinds = [each["kind"] for each in order.events("payment_event")]
    assert kinds == ["charge.dispute.created", "charge.dispute.closed"]


def test_the_sandbox_takes_saved_cards_and_refunds_no_disputed_money():
    with TestBoard(shop_app()) as board:

        def stand(dispute, minor):
            change = sandbox_payments.update().values(dispute=dispute, disputed_minor=minor)
            board.engine.database.transact(lambda conn: conn.execute(change))

        assert Payment(board, "cus_1/declined").confirmed.state == "declined"
        payment = Payment(board, "cus_1/ok", away=True)
        stand("inquiry", 0)
        assert payment.refund(500, "a") == 500
        stand("open", 700)
        assert (payment.refund(500, "a"), payment.refund(1, "b")) == (500, "disputed")
        stand("lost", 700)
        assert payment.dispute() == ("lost", 700)
        assert (payment.refund(1301, "b"), payment.refund(1300, "b")) == ("disputed", 1800)
        stand("won", 0)
        assert (payment.refund(701, "c"), payment.refund(700, "c")) == ("refund_refused", 2500)
