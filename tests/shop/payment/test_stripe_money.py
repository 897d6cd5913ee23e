"""Revisions, disputes and absent customers, against the stand-in for Stripe."""

import json
from datetime import timedelta

import pytest

from tests.shop.payment.stripe_shop import CHALLENGED, StripeShop, error
from tests.support.promises import check_board


@pytest.fixture
def waiting_shop(stripe_line):
    """A StripeShop whose orders wait for the warehouse. It must end with clean books."""
    with StripeShop.open(stripe_line, shipping="warehouse", short_stock="wait") as shop:
        yield shop
        shop.board.settle()
        assert shop.disagreements() == []


def revise(shop, units, old="1001", new="1002", token=None):
    body = {"id": new, "lines": [{"sku": "MUG", "quantity": units}]}
    body |= {"payment": {"method": "card", "token": token}} if token else {}
    answer = shop.http.post(f"/v1/orders/{old}/revisions", json=body)
    shop.board.settle()
    return shop.board.case(new, "order") if answer.is_success else answer.json()["code"]


def booked(shop):
    rows = map(json.loads, shop.http.get("/v1/exports/payments?format=jsonl").text.splitlines())
    return [(row["kind"], row["total"]) for row in rows]


def detail(shop, id="1001"):
    return shop.http.get(f"/v1/orders/{id}/detail").json()


def hear(shop, *arguments, **more):
    outcome = shop.deliver(shop.dispute(*arguments, **more))
    shop.board.settle()
    return outcome


def test_a_revision_keeps_a_payment_whose_token_serves_once(waiting_shop, stripe_line):
    shop = waiting_shop
    shop.buy(stripe_line.card(), quantity=3)
    revise(shop, 2).expect(waiting_on="shipment")
    assert (stripe_line.taken(), shop.payment("1002")) == ([(3750, 1250)], ("37.50", "12.50"))
    assert revise(shop, 4, "1002", "1003") == "token_needed"
    revise(shop, 4, "1002", "1003", stripe_line.card()).expect(waiting_on="shipment")
    assert (stripe_line.taken(), shop.stock()) == ([(3750, 1250), (2500, 0)], (10, 4))
    shop.refund("30.00", order_id="1003").expect("credited")
    assert stripe_line.taken() == [(3750, 1750), (2500, 2500)]
    shop.ask("orders/1003/cancel")
    assert stripe_line.taken() == [(3750, 3750), (2500, 2500)]
    check_board(shop.board)


def test_a_refund_made_at_stripe_is_booked_on_the_revision(waiting_shop, stripe_line):
    shop = waiting_shop
    shop.buy(stripe_line.card(), quantity=3)
    revise(shop, 2)
    [intent] = stripe_line.intents
    stripe_line.stripe.post("/v1/refunds", data={"payment_intent": intent, "amount": 500})
    assert shop.deliver(shop.event("charge.refunded")) == "refunds_changed"
    assert detail(shop, "1002")["money"]["refundable"] == "20.00"


def test_a_credit_that_stripe_pays_only_in_part_shrinks_to_that(waiting_shop, stripe_line):
    shop = waiting_shop
    shop.buy(stripe_line.card(), quantity=2)
    revise(shop, 3, token=stripe_line.card())
    answers = iter([lambda forward: forward(), error(400)])
    stripe_line.faults = {"POST /v1/refunds": lambda forward: next(answers)(forward)}
    refund = shop.refund("20.00", order_id="1002").expect(status="parked")
    assert (stripe_line.taken(), booked(shop)[-1]) == (
        [(2500, 750), (1250, 0)],
        ("refund", "-7.50"),
    )
    refund.retry().expect("credited")
    assert detail(shop, "1002")["money"]["refundable"] == "30.00"


def test_a_saved_card_is_charged_off_session_only_while_its_customer_is_away(
    waiting_shop, stripe_line
):
    shop = waiting_shop
    card = stripe_line.saved_card()
    shop.buy(card, id="here")
    shop.buy(card, id="said", payment={"method": "card", "token": card, "off_session": True})
    shop.buy(card, id="file", placed_at="2026-01-01T10:00Z")
    revise(shop, 3, "here", "more")
    shop.buy(card, id="waited", quantity=9)
    shop.ask("receipts", id="1", lines=[{"sku": "MUG", "quantity": 20}])
    shop.buy(stripe_line.card(), id="once", placed_at="2026-01-01T10:00Z")
    sent = [confirm.get("off_session") for confirm in stripe_line.confirms]
    assert sent == [None, "true", "true", "true", "true", None]
    shop.board.case("waited", "order").expect(waiting_on="shipment")


def test_a_customer_who_is_away_has_days_to_answer_a_challenge(waiting_shop, stripe_line):
    shop = waiting_shop
    card = stripe_line.saved_card(CHALLENGED)
    order = shop.buy(card, placed_at="2026-01-01T10:00Z")
    shop.board.advance(timedelta(days=2))
    order.expect(waiting_on="payment")
    shop.board.advance(timedelta(days=1, hours=1))
    assert (order.expect("failed").reason.code, shop.stock()) == ("payment_expired", (10, 0))


@pytest.mark.parametrize("verdict", ["won", "lost"])
def test_a_dispute_is_shown_and_booked_and_its_money_cannot_go_back(
    waiting_shop, stripe_line, verdict
):
    shop = waiting_shop
    shop.buy(tax="5.00")
    assert [hear(shop, "warning_needs_response"), booked(shop)] == [
        "dispute_changed",
        [("sale", "30.00")],
    ]
    assert hear(shop, amount=1200) == "dispute_changed"
    shown = detail(shop)
    assert shown["payment"]["dispute"] == {"state": "open", "amount": "12.00"}
    assert ([hold["code"] for hold in shown["holds"]], shown["money"]["refundable"]) == (
        ["disputed"],
        "0.00",
    )
    refusal = shop.http.post("/v1/orders/1001/refunds", json={"id": "1", "amount": 1})
    assert (refusal.json()["code"], revise(shop, 1)) == ("disputed", "disputed")

    hear(shop, verdict, amount=1200)
    shown, won = detail(shop), verdict == "won"
    assert booked(shop)[1:] == [("dispute", "-12.00"), *[("dispute_won", "12.00")] * won]
    assert (shown["money"]["refundable"], bool(shown["holds"])) == (
        "30.00" if won else "18.00",
        not won,
    )


@pytest.mark.parametrize("heard", [True, False])
@pytest.mark.parametrize(("verdict", "refunded"), [("won", 2500), ("lost", 0)])
def test_a_disputed_order_can_be_cancelled(waiting_shop, stripe_line, heard, verdict, refunded):
    shop = waiting_shop
    order = shop.buy()
    hear(shop) if heard else shop.dispute()
    shop.ask("orders/1001/cancel")
    order.expect("cancelled")
    assert (shop.stock(), detail(shop)["payment"]["dispute"]["state"]) == ((10, 0), "open")
    assert (shop.disagreements(), stripe_line.taken()) == ([], [(2500, 0)])
    hear(shop, verdict)
    assert stripe_line.taken() == [(2500, refunded)]
    assert sum(float(total) for _, total in booked(shop)) == 0


def test_a_dispute_that_only_a_refusal_tells_of_holds_up_no_cancel(waiting_shop, stripe_line):
    shop = waiting_shop
    order = shop.buy()
    stripe_line.faults = {"POST /v1/refunds": error(400, code="charge_disputed")}
    shop.ask("orders/1001/cancel")
    order.expect("cancelled")
    assert (shop.stock(), detail(shop)["payment"]["dispute"]["state"]) == ((10, 0), "open")


def test_a_dispute_of_more_than_is_left_is_booked_whole(waiting_shop):
    shop = waiting_shop
    shop.buy()
    shop.refund("10.00")
    hear(shop, "lost", amount=2500)
    assert booked(shop) == [("sale", "25.00"), ("refund", "-10.00"), ("dispute", "-25.00")]
    assert detail(shop)["money"]["refundable"] == "0.00"


def test_reconcile_names_a_dispute_of_which_no_event_came(waiting_shop):
    shop = waiting_shop
    shop.buy()
    event = shop.dispute()
    assert "25.00 USD disputed (open)" in shop.disagreements()[0]
    shop.deliver(event)


@pytest.mark.parametrize(("verdict", "left"), [("won", 0), ("lost", -25)])
def test_a_dispute_of_money_that_has_gone_back_stays_on_the_books(waiting_shop, verdict, left):
    shop = waiting_shop
    shop.buy().cancel()
    hear(shop, amount=2500)
    hear(shop, verdict, amount=2500)
    assert sum(float(total) for _, total in booked(shop)) == left


def test_a_disputed_order_ships_only_on_a_persons_latest_word(waiting_shop, stripe_line):
    shop = waiting_shop
    shop.buy()
    for status in "warning_needs_response", "needs_response", "lost":
        hear(shop, status)
        assert [hold["code"] for hold in detail(shop)["holds"]] == ["disputed"]
        assert revise(shop, 2, token=stripe_line.card()) == "disputed"
        shop.ask("orders/1001/release")


def test_a_dispute_during_a_revision_calls_it_off(waiting_shop):
    shop = waiting_shop
    shop.buy()
    shop.pause("payment_processing")
    revision = revise(shop, 1)
    hear(shop)
    shop.pause("payment_processing", False)
    shop.board.settle()
    assert revision.expect("failed").reason.code == "disputed"
    assert [hold["code"] for hold in detail(shop)["holds"]] == ["disputed"]


def test_goods_are_not_given_up_for_nothing_while_a_dispute_is_open(waiting_shop, stripe_line):
    shop = waiting_shop
    shop.buy()
    shop.ask("orders/1001/shipments", id="1", lines=[{"sku": "MUG", "quantity": 1}])
    hear(shop)
    for path in "cancel-rest", "returns":
        assert (
            shop.http.post(f"/v1/orders/1001/{path}", json={"id": "2"}).json()["code"] == "disputed"
        )
    hear(shop, "won")
    assert shop.ask("orders/1001/cancel-rest", id="2")["amount"] == "12.50"


def test_an_open_dispute_needs_a_person_until_it_is_decided(waiting_shop):
    shop = waiting_shop
    shop.buy()
    shop.http.post("/sign-in", data={"token": "admin"}, headers={"Sec-Fetch-Site": "same-origin"})
    for status, listed in ("needs_response", True), ("won", False):
        hear(shop, status)
        assert ("Disputed payments" in shop.http.get("/needs").text) is listed
        assert ("revise" in detail(shop)["actions"]) is not listed
