"""Reconciliation against Stripe: what it asks, and how it carries on after an interruption."""

import asyncio
import secrets
import threading

import pytest
import sqlalchemy as sa

from phaseboard import Outage
from phaseboard.shop.books.check_progress import provider_verdicts
from phaseboard.shop.books.check_provider import check_provider
from phaseboard.shop.books.job import RECONCILE, latest
from phaseboard.shop.payment.providers import stripe_api
from phaseboard.shop.payment.tables import payments
from tests.shop.payment.stripe_shop import StripeShop, unreachable

LIST, LOOK = "GET /v1/payment_intents", "GET /v1/payment_intents/ID"


@pytest.fixture
def traded_shop(stripe_line, stripe_stand_in, database_url, monkeypatch):
    """Six orders from A to F, on an account of their own. Stripe lists two to a page, F first."""
    stripe_line.stripe.base_url = f"{stripe_stand_in}{secrets.token_hex(4)}"
    monkeypatch.setattr(stripe_api, "PAGE", 2)
    with StripeShop.open(stripe_line, database_url, reconcile_hours=0) as shop:
        for order_id in "ABCDEF":
            shop.buy(stripe_line.card(), quantity=1, id=order_id)
        stripe_line.calls()
        yield shop


def check(shop, days=None):
    """The orders named, and the calls that it took."""
    shop.line.calls()
    findings = shop.board.wait(check_provider(shop.board.engine, days))
    return "".join(finding.subject for finding in findings), shop.line.calls()


def after(shop, calls, fault):
    shop.line.calls()
    shop.line.faults = {"": lambda go: go() if len(shop.line.requests) <= calls else fault(go)}


def break_off(shop, calls):
    after(shop, calls, unreachable)
    with pytest.raises(Outage):
        check(shop)
    shop.line.faults = {}


def refund_at_stripe(shop, order_id):
    intent = list(shop.line.intents)["ABCDEF".index(order_id)]
    shop.line.stripe.post("/v1/refunds", data={"payment_intent": intent, "amount": 100})


def change_row(shop, order_id, **values):
    change = payments.update().filter_by(order_id=order_id).values(values)
    shop.board.engine.database.transact(lambda conn: conn.execute(change))


def test_payments_that_agree_cost_a_call_a_page_and_each_run_starts_afresh(traded_shop):
    shop = traded_shop
    shop.refund("1.00", order_id="B")
    assert check(shop) == ("", [LIST] * 3)
    refund_at_stripe(shop, "F")
    assert check(shop) == ("F", [LIST, LOOK, LIST, LIST])
    count = sa.select(sa.func.count()).select_from(provider_verdicts)
    assert shop.board.wait(shop.board.engine.read(lambda conn: conn.scalar(count))) == 1


def test_it_carries_on_and_reports_what_it_kept_only_if_that_is_still_so(traded_shop):
    shop = traded_shop
    for order_id in "AEF":
        refund_at_stripe(shop, order_id)
    break_off(shop, 4)  # two pages, and a closer look at E and F
    change_row(shop, "E", refunded_minor=100)
    assert check(shop) == ("AF", [LIST, LOOK, LOOK, LOOK])


def test_a_stray_that_was_kept_is_dropped_once_it_is_refunded(traded_shop):
    shop = traded_shop
    for order_id in "EF":
        change_row(shop, order_id, provider_id=None)
    break_off(shop, 3)
    shop.line.stripe.post("/v1/refunds", data={"payment_intent": list(shop.line.intents)[-1]})
    assert check(shop) == ("E", [LIST, LIST, LOOK, LOOK])


def test_payments_that_the_list_leaves_out_are_asked_about_once_each(traded_shop):
    shop = traded_shop
    empty = {LIST + "$": lambda _: (200, {"data": [], "has_more": False})}
    after(shop, 4, unreachable)
    shop.line.faults = empty | shop.line.faults
    with pytest.raises(Outage):
        check(shop)
    shop.line.faults = {}
    assert check(shop) == ("", [LOOK] * 3)


def test_a_cancelled_request_loses_only_the_page_that_it_waited_for(traded_shop):
    shop = traded_shop
    reached, cancelled = threading.Event(), threading.Event()

    def stall(_):
        reached.set()
        cancelled.wait(30)

    after(shop, 2, stall)
    work = check_provider(shop.board.engine, None)
    running = asyncio.run_coroutine_threadsafe(work, shop.board.loop)
    assert reached.wait(30)
    running.cancel()
    cancelled.set()
    shop.line.faults = {}
    shop.board.restart()
    assert check(shop) == ("", [LIST])


def test_the_job_carries_on_after_an_outage(traded_shop):
    shop = traded_shop
    refund_at_stripe(shop, "F")
    after(shop, 3, unreachable)
    shop.board.wait(shop.board.engine.write(RECONCILE.queue, "tonight"))
    shop.board.run_jobs()
    shop.line.faults = {}
    shop.line.calls()
    shop.board.advance(minutes=10)
    shop.board.run_jobs()
    found = shop.board.wait(latest(shop.board.engine))
    assert (found["state"], found["count"], shop.line.calls()) == ("done", 1, [LIST, LOOK])


def test_other_days_or_an_old_interruption_start_afresh(traded_shop):
    shop = traded_shop
    break_off(shop, 2)
    assert check(shop, days=30) == ("", [LIST] * 3)
    shop.board.advance(days=3)
    assert check(shop) == ("", [LIST] * 3)


def test_runs_at_the_same_time_each_report_everything(traded_shop):
    shop = traded_shop

    async def together():
        return await asyncio.gather(*(check_provider(shop.board.engine, None) for _ in range(3)))

    for order_id in "AF":
        refund_at_stripe(shop, order_id)
    break_off(shop, 2)
    found = shop.board.wait(together())
    assert [[finding.subject for finding in each] for each in found] == [["A", "F"]] * 3


def test_a_dispute_that_differs_is_named(traded_shop):
    shop = traded_shop
    shop.dispute(amount=700)
    [finding] = shop.board.wait(check_provider(shop.board.engine, None))
    assert "0.00 USD refunded with 7.00 USD disputed (open) on pi_" in finding.message
    named = []
    for dispute, minor in ("open", 700), ("open", 600), ("lost", 700):
        change_row(shop, "F", dispute=dispute, disputed_minor=minor)
        named.append(check(shop)[0])
    assert named == ["", "F", "F"]
