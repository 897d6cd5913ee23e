"""Every request takes its turn, and a backlog waits without holding anything up."""

import threading
from collections import Counter

import pytest

from phaseboard.shop.payment.providers import stripe_api
from phaseboard.shop.payment.providers.provider import Provider
from phaseboard.tools import pacer
from tests.shop.payment.stripe_shop import StripeShop, error
from tests.support.servers import eventually

DEFAULTS = {"stripe_per_second": None, "stripe_endpoint_per_second": 25}


@pytest.fixture
def turns(monkeypatch):
    """How many turns have been taken of each (pace, calls a second that Stripe allows)."""
    taken, paced = Counter(), stripe_api.paced

    def counted(engine, pace):
        taken[pace.name, round(pace.per_second / stripe_api.SHARE_OF_LIMIT)] += 1
        return paced(engine, pace)

    monkeypatch.setattr(stripe_api, "paced", counted)
    return taken


def test_charges_refunds_webhooks_and_reconcile_share_one_pace(stripe_line, turns):
    with StripeShop.open(stripe_line, **DEFAULTS) as shop:
        shop.buy()
        shop.refund("5.00")
        shop.deliver(shop.event("charge.refunded"))
        assert shop.disagreements() == []
    assert turns == {("stripe", 25): len(stripe_line.requests)}


def test_a_live_key_has_a_faster_pace_and_one_for_each_endpoint(stripe_line, turns):
    with StripeShop.open(stripe_line, stripe_key="sk_live_abc", **DEFAULTS) as shop:
        for id in "AB":
            shop.buy(stripe_line.card(), id=id)
        shop.board.wait(shop.board.use(Provider).find("C"))
    assert turns == {
        ("stripe", 100): 5,
        ("stripe POST /v1/payment_intents", 25): 2,
        ("stripe POST /v1/payment_intents/ID/confirm", 25): 2,
        ("stripe GET /v1/payment_intents/search", 20): 1,
    }


def test_a_429_is_waited_out_and_each_repeat_takes_a_turn(
    stripe_shop, stripe_line, turns, monkeypatch
):
    def two_in_three(forward):
        return error(429)(forward) if len(stripe_line.requests) % 3 else forward()

    monkeypatch.setattr(stripe_api, "PAUSES_SECONDS", (0.01, 0.01))
    stripe_line.faults = {"": two_in_three}
    order = stripe_shop.buy().expect("confirmation")
    stripe_shop.refund("5.00")
    assert (stripe_line.taken(), stripe_shop.disagreements()) == ([(2500, 500)], [])
    assert order.events("outage", "error") == []
    assert turns["stripe", 10_000] == len(stripe_line.requests)


def test_a_backlog_of_charges_gives_up_its_workers_and_lets_a_refund_by(stripe_line, monkeypatch):
    go_on = threading.Event()

    def held(forward):
        go_on.wait(30)
        return forward()

    def waiting_on_pace():
        return sum(order.waiting_on == "pace" for order in orders)

    # It has places for as many charges as calls a second. Only the wait for a place is wanted.
    monkeypatch.setattr(pacer, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(stripe_api, "SHARE_OF_LIMIT", 1000)
    with StripeShop.open(stripe_line, stripe_per_second=2) as shop:
        shop.buy(quantity=1)
        orders = [shop.place(stripe_line.card(), quantity=1, id=id) for id in "ABCDE"]
        for agent in ("validation", "inventory"):
            shop.board.step(agent)
        shop.http.post("/v1/orders/1001/refunds", json={"id": "1", "amount": "5.00"})
        stripe_line.faults = {"/confirm$": held}
        worker = threading.Thread(target=shop.board.step, args=["payment"])
        worker.start()
        try:
            eventually(lambda: waiting_on_pace() == 3 and shop.payment() == ("12.50", "5.00"))
            assert len(stripe_line.intents) <= 3
        finally:
            go_on.set()
            worker.join()
        shop.board.settle()
        assert [order.phase for order in orders] == ["confirmation"] * 5
        assert not any(order.events("outage", "error") for order in orders)
        assert (len(stripe_line.taken()), shop.disagreements()) == (6, [])
