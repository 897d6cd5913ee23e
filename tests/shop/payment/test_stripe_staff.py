"""What staff do to card orders, and what Stripe's own books then say."""

import pytest

from tests.shop.payment.stripe_shop import DECLINED, StripeShop, error

ONE_MUG = [{"sku": "MUG", "quantity": 1}]


@pytest.fixture
def careful_shop(stripe_line):
    """A StripeShop in which every order needs an approval."""
    with StripeShop.open(stripe_line, approval_limits="USD=20") as shop:
        yield shop


def test_a_large_order_is_charged_only_once_it_is_approved(careful_shop, stripe_line):
    order = careful_shop.buy(stripe_line.card()).expect(waiting_on="approval")
    assert stripe_line.calls() == []
    order.approve().expect("confirmation")
    assert (stripe_line.taken(), careful_shop.disagreements()) == ([(2500, 0)], [])


def test_a_rejected_order_never_reaches_stripe(careful_shop, stripe_line):
    careful_shop.buy(stripe_line.card()).reject().expect("failed", reason="rejected")
    assert (stripe_line.calls(), careful_shop.stock()) == ([], (10, 0))


def test_a_large_refund_is_paid_if_approved_and_not_if_rejected(careful_shop, stripe_line):
    careful_shop.buy(stripe_line.card()).approve()
    careful_shop.refund("22.00", id="r1").expect(waiting_on="approval").reject()
    second = careful_shop.refund("21.00", id="r2").expect(waiting_on="approval")
    assert stripe_line.taken() == [(2500, 0)]
    second.approve()
    assert (stripe_line.taken(), careful_shop.disagreements()) == ([(2500, 2100)], [])


def test_a_retry_of_all_charges_each_order_once(stripe_shop, stripe_line):
    orders = [stripe_shop.buy(stripe_line.card(), quantity=11, id=id) for id in "ABC"]
    declined = stripe_shop.buy(stripe_line.card(DECLINED), id="D")
    stripe_shop.ask("receipts", id="more", lines=[{"sku": "MUG", "quantity": 30}])
    clicks = [stripe_shop.ask("orders/retry", reason="out_of_stock") for _ in range(2)]
    assert [sorted(click["retried"]) for click in clicks] == [["A", "B", "C"], []]
    assert [each.phase for each in (*orders, declined)] == [*["confirmation"] * 3, "failed"]
    assert (stripe_line.taken(), stripe_shop.disagreements()) == ([(13750, 0)] * 3, [])


def test_a_retry_of_declines_charges_a_saved_card_and_parks_a_spent_one(stripe_shop, stripe_line):
    spent = stripe_shop.buy(stripe_line.card(DECLINED), id="A")
    stripe_line.faults = {"/confirm$": error(402, "card_error", code="card_declined")}
    saved = stripe_shop.buy(stripe_line.saved_card(), id="B")
    stripe_line.faults = {}
    assert sorted(stripe_shop.ask("orders/retry", reason="declined")["retried"]) == ["A", "B"]
    spent.expect(status="parked", reason="provider_refused")
    saved.expect("confirmation")
    assert (stripe_line.taken(), stripe_shop.disagreements()) == ([(2500, 0)], [])


def test_a_paused_phase_calls_nobody_until_it_is_resumed(stripe_shop, stripe_line):
    stripe_shop.pause("payment_processing")
    kept, dropped = (stripe_shop.buy(stripe_line.card(), id=id) for id in "AB")
    dropped.cancel()
    stripe_shop.board.advance(hours=1)
    assert (kept.phase, stripe_line.calls()) == ("payment_processing", [])
    stripe_shop.pause("payment_processing", False)
    stripe_shop.board.settle()
    assert (kept.phase, dropped.phase) == ("confirmation", "cancelled")
    assert (stripe_line.taken(), stripe_shop.disagreements()) == ([(2500, 0)], [])


def test_a_refund_that_is_asked_for_twice_is_paid_once_in_three_calls(stripe_shop, stripe_line):
    stripe_shop.buy(stripe_line.card())
    stripe_line.calls()
    for _ in range(2):
        stripe_shop.refund("10.00").expect(status="done")
    look = "GET /v1/payment_intents/ID"
    assert stripe_line.calls() == [look, "POST /v1/refunds", look]
    assert (stripe_line.taken(), stripe_shop.payment()) == ([(2500, 1000)], ("25.00", "10.00"))


def test_more_refunds_than_one_answer_holds_are_all_counted(stripe_shop, stripe_line):
    stripe_shop.buy(stripe_line.card())
    for number in range(12):
        stripe_shop.refund("1.00", id=str(number))
    assert (stripe_shop.payment(), stripe_shop.disagreements()) == (("25.00", "12.00"), [])


def test_a_return_pays_back_its_lines_and_restocks_them(stripe_shop, stripe_line):
    stripe_shop.buy(stripe_line.card(), tax="5.00", shipping="4.00")
    for _ in range(2):
        stripe_shop.ask("orders/1001/returns", id="rma", lines=ONE_MUG, restock=True)
    assert (stripe_line.taken(), stripe_shop.stock()) == ([(3400, 1500)], (9, 0))
    stripe_shop.ask("orders/1001/returns", id="swap", lines=ONE_MUG, refund=False)
    assert (stripe_line.taken(), stripe_shop.disagreements()) == ([(3400, 1500)], [])
