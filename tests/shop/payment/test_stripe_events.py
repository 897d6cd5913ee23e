import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

from tests.shop.payment.stripe_shop import DECLINED, StripeShop, altered, error, unreachable

CONFIRM, LOOK = "/confirm$", "GET /v1/payment_intents/pi"
SUCCEEDED = "payment_intent.succeeded"


def processing(shop):
    """An order whose payment Stripe has completed, though it told us "processing"."""
    shop.line.faults = {CONFIRM: altered(status="processing")}
    return shop.buy().expect("payment_processing", waiting_on="payment")


def test_an_event_that_overtakes_the_reply_is_not_lost(stripe_shop, stripe_line):
    def event_first(forward):
        answer = altered(status="processing")(forward)
        assert stripe_shop.deliver(stripe_shop.event(SUCCEEDED)) == "woke"
        return answer

    stripe_shop.http.get("/healthz")
    stripe_line.faults = {CONFIRM: event_first}
    order = stripe_shop.buy().expect("confirmation")
    assert (stripe_line.taken(), stripe_shop.stock(), order.path.count("fulfillment")) == (
        [(2500, 0)],
        (8, 0),
        1,
    )


def test_an_event_only_wakes_the_order_and_is_never_believed(stripe_shop, stripe_line):
    order = processing(stripe_shop)
    stripe_line.faults = {LOOK: altered(status="processing")}
    assert stripe_shop.deliver(stripe_shop.event(SUCCEEDED)) == "woke"
    stripe_shop.board.settle()
    order.expect("payment_processing", waiting_on="payment")

    stripe_line.faults = {}
    stripe_shop.deliver(stripe_shop.event(SUCCEEDED) | {"id": "evt_next"})
    stripe_shop.board.settle()
    path = order.expect("confirmation").path
    assert stripe_shop.deliver(stripe_shop.event(SUCCEEDED) | {"id": "evt_late"}) == "ignored"
    stripe_shop.board.settle()
    assert (order.path, stripe_line.taken(), stripe_shop.stock()) == (path, [(2500, 0)], (8, 0))


def test_an_earlier_attempts_failure_does_not_undo_a_paid_order(stripe_shop, stripe_line):
    def first_card(forward):
        stripe_line.faults = {}
        card = {"type": "card", "card[token]": DECLINED}
        return 200, stripe_line.stripe.post("/v1/payment_methods", data=card).json()

    stripe_line.faults = {"/payment_methods": first_card}
    order = stripe_shop.buy().expect("failed", reason="declined").retry().expect("confirmation")
    assert (
        stripe_shop.deliver(stripe_shop.event("payment_intent.payment_failed", intent=0))
        == "ignored"
    )
    stripe_shop.board.settle()
    assert order.expect("confirmation").events("payment_event")[0]["outcome"] == "ignored"
    assert (stripe_line.taken(), stripe_shop.stock()) == ([(2500, 0)], (8, 0))


def test_a_refund_made_at_stripe_is_counted_once(stripe_line, database_url):
    with StripeShop.open(stripe_line, database_url) as shop:
        order, [intent] = shop.buy(price="20.00"), stripe_line.intents
        stripe_line.stripe.post("/v1/refunds", data={"payment_intent": intent, "amount": 1000})
        assert len(shop.disagreements()) == 1 and shop.payment() == ("40.00", "0.00")
        event = shop.event("charge.refunded")
        with ThreadPoolExecutor(3) as pool:
            outcomes = [*pool.map(shop.deliver, [event] * 3), *map(shop.deliver, [event] * 2)]
        assert sorted(outcomes) == ["refunds_changed"] + ["repeated"] * 4
        assert shop.deliver(shop.event("refund.created")) == "ignored"
        assert [each["amount"] for each in order.events("refund_reported")] == ["10.00"]
        assert (shop.payment(), shop.disagreements()) == (("40.00", "10.00"), [])


def test_a_refund_made_at_stripe_is_booked_beside_our_own(stripe_shop, stripe_line):
    stripe_shop.buy(price="20.00", tax="8.00", shipping="2.00")
    [intent] = stripe_line.intents
    stripe_shop.refund("5.00")
    stripe_shop.deliver(stripe_shop.event("charge.refunded"))
    stripe_line.stripe.post("/v1/refunds", data={"payment_intent": intent, "amount": 1000})
    stripe_shop.refund("10.00", id="r2")  # its answer has Stripe's refund in it, before any event
    assert "25.00 USD was refunded, but 15.00 USD is credited" in stripe_shop.disagreements()[0]
    stripe_shop.deliver(stripe_shop.event("charge.refunded"))
    stripe_shop.deliver(stripe_shop.event("refund.created"))
    stripe_shop.refund("25.00", id="r3")
    exported = stripe_shop.http.get("/v1/exports/payments", params={"format": "jsonl"})
    books = [json.loads(row) for row in exported.text.splitlines()]
    assert sorted(Decimal(row["total"]) for row in books) == [-25, -10, -10, -5, 50]
    assert [sum(Decimal(row[part]) for row in books) for part in ("tax", "shipping")] == [0, 0]
    assert (stripe_line.taken(), stripe_shop.disagreements()) == ([(5000, 5000)], [])


def test_reconcile_names_a_charge_that_only_stripe_knows_of(stripe_shop, stripe_line):
    stripe_shop.buy()
    [ours] = stripe_line.intents
    marks = stripe_line.stripe.get(f"/v1/payment_intents/{ours}").json()["metadata"]

    def charge(mark):
        card = {"type": "card", "card[token]": "tok_visa"}
        method = stripe_line.stripe.post("/v1/payment_methods", data=card).json()["id"]
        form = {"amount": 700, "currency": "usd", "payment_method": method, "confirm": "true"}
        form |= {"metadata[order_id]": "1001", "metadata[phaseboard]": mark}
        form["automatic_payment_methods[enabled]"] = "true"
        form["automatic_payment_methods[allow_redirects]"] = "never"
        made = stripe_line.stripe.post("/v1/payment_intents", data=form).json()
        assert made.get("status") == "succeeded", made
        return made["id"]

    charge("another shop's")
    stray = charge(marks["phaseboard"])
    named = f"provider 1001: It holds 7.00 USD on {stray}, of which we have no record."
    assert stripe_shop.disagreements() == [named]
    stripe_line.stripe.post("/v1/refunds", data={"payment_intent": stray})
    assert stripe_shop.disagreements() == []


def test_a_pending_refund_that_fails_is_taken_off_the_books(stripe_shop, stripe_line):
    order = stripe_shop.buy()
    stripe_line.strict.refund_status = "pending"
    stripe_shop.refund("10.00")
    assert stripe_shop.payment() == ("25.00", "10.00")
    stripe_line.strict.refund_status = "failed"
    stripe_shop.deliver(
        stripe_shop.event("refund.created") | {"id": "evt_2", "type": "refund.failed"}
    )
    stripe_shop.deliver(stripe_shop.event("refund.created"))
    assert stripe_shop.payment() == ("25.00", "0.00")
    assert [each["amount"] for each in order.events("refund_failed")] == ["10.00"]
    assert "10.00 USD is credited, but 0.00 USD was refunded" in stripe_shop.disagreements()[0]


def test_events_that_are_not_ours_to_act_on_change_nothing(stripe_shop, stripe_line):
    order = processing(stripe_shop)
    event = stripe_shop.event(SUCCEEDED)
    assert stripe_shop.post(event, secret="whsec_other").status_code == 401
    assert stripe_shop.post(event, age=600).status_code == 401
    assert stripe_shop.http.post("/webhooks/stripe", json=event).status_code == 401
    assert stripe_shop.deliver(event | {"livemode": True}) == "wrong_mode"
    stripe_line.faults = {
        LOOK: altered(metadata={"order_id": "1001", "phaseboard": "another shop"})
    }
    assert stripe_shop.deliver(event) == "unknown"
    for fault in (unreachable, error(401)):  # so that Stripe sends it again
        stripe_line.faults = {LOOK: fault}
        assert stripe_shop.post(event).status_code == 503
    stripe_line.faults = {}
    stripe_shop.board.settle()
    order.expect("payment_processing", waiting_on="payment")
    assert stripe_shop.deliver(event) == "woke"


def test_a_test_event_does_not_move_a_live_order(stripe_line):
    with StripeShop.open(stripe_line, stripe_key="sk_live_abc") as shop:
        order = processing(shop)
        assert shop.deliver(shop.event(SUCCEEDED)) == "wrong_mode"
        shop.board.settle()
        order.expect("payment_processing", waiting_on="payment")
