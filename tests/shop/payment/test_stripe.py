import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phaseboard.contracts.errors import Misconfigured, Refused
from phaseboard.shop.payment.events import unknown_outcomes
from phaseboard.shop.payment.providers import stripe_api
from phaseboard.shop.payment.providers.stripe_objects import from_stripe, to_stripe
from phaseboard.testing import crash_at_every_step
from tests.shop.payment.stripe_shop import (
    CHALLENGED,
    DECLINED,
    StripeShop,
    altered,
    error,
    lose_reply,
    unreachable,
)

CREATE, CONFIRM, LOOK = "POST /v1/payment_intents$", "/confirm$", "GET /v1/payment_intents/pi"


def test_a_card_is_charged_in_two_calls_without_telemetry(stripe_shop, stripe_line):
    stripe_shop.buy(stripe_line.card()).expect("confirmation")
    assert len(stripe_line.requests) == 2
    assert not any("stripe-client-telemetry" in headers for _, headers in stripe_line.requests)
    assert (stripe_line.taken(), stripe_shop.stock(), stripe_shop.disagreements()) == (
        [(2500, 0)],
        (8, 0),
        [],
    )

    # Its order 1001 shares the account, but not the keys.
    with StripeShop.open(stripe_line) as other:
        other.buy(stripe_line.saved_card()).expect("confirmation")
    assert stripe_line.taken() == [(2500, 0), (2500, 0)]


def test_a_decline_frees_the_stock_and_closes_the_payment(stripe_shop, stripe_line):
    order = stripe_shop.buy(DECLINED).expect("failed", reason="declined")
    assert "insufficient funds" in order.reason.message
    assert (stripe_line.statuses(), stripe_shop.stock()) == (["canceled"], (10, 0))


def test_a_customer_who_never_returns_is_charged_nothing(stripe_shop, stripe_line):
    order = stripe_shop.buy(CHALLENGED).expect("payment_processing", waiting_on="payment")
    stripe_shop.board.advance(minutes=29)
    assert stripe_shop.stock() == (10, 2)
    stripe_shop.board.advance(minutes=2)
    order.expect("failed", reason="payment_expired")
    assert [event["payment_id"] for event in order.events("needs_customer")] == list(
        stripe_line.intents
    )
    assert (stripe_line.statuses(), stripe_shop.stock()) == (["canceled"], (10, 0))


@pytest.mark.parametrize("lost", [CREATE, CONFIRM])
@pytest.mark.parametrize("hours", [1, 25])
def test_a_lost_reply_never_charges_twice(stripe_shop, stripe_line, lost, hours):
    stripe_line.faults = {lost: lose_reply, LOOK: unreachable}
    order = stripe_shop.buy().expect(
        "payment_processing", waiting_on="retry", reason="provider_down"
    )
    stripe_line.faults = {}
    if hours > 24:
        stripe_line.forget_keys()
    stripe_shop.board.advance(hours=hours)
    order.expect("confirmation")
    assert (stripe_line.taken(), stripe_shop.disagreements()) == ([(2500, 0)], [])
    assert len(stripe_line.intents) == (2 if (lost, hours) == (CREATE, 25) else 1)


def test_a_stored_500_does_not_hold_the_order_for_a_day(stripe_shop, stripe_line):
    broken = []

    def first_key_breaks(forward):
        broken.append(stripe_line.requests[-1][1]["idempotency-key"])
        if broken[-1] != broken[0]:
            return forward()
        replayed = {"Idempotent-Replayed": str(len(broken) > 1).lower()}
        return *error(500, "api_error")(forward), replayed

    stripe_line.faults = {CONFIRM: first_key_breaks}
    stripe_shop.buy().expect("confirmation")
    assert stripe_line.taken() == [(2500, 0)]


@pytest.mark.parametrize(("status", "code"), [(401, "key"), (403, "key"), (429, "down")])
def test_a_revoked_key_or_a_lasting_rate_limit_is_an_outage_not_a_decline(
    stripe_shop, stripe_line, status, code, monkeypatch
):
    monkeypatch.setattr(stripe_api, "PAUSES_SECONDS", (0, 0))
    stripe_line.faults = {"": error(status)}
    order = stripe_shop.buy().expect(
        "payment_processing", waiting_on="retry", reason=f"provider_{code}"
    )
    [unknown] = stripe_shop.board.wait(unknown_outcomes(stripe_shop.board.engine))
    assert (unknown["id"], unknown["amount"]) == ("1001", "25.00 USD")
    stripe_line.faults = {}
    stripe_shop.board.advance(minutes=1)
    order.expect("confirmation")


def test_a_publishable_key_is_refused_at_start(stripe_line):
    with pytest.raises(Misconfigured, match="PHASEBOARD_STRIPE_KEY"):
        StripeShop.app(stripe_line, stripe_key="pk_test_abc")


def test_an_unknown_payment_method_goes_to_a_person(stripe_shop, stripe_line):
    order = stripe_shop.buy("pm_unheard").expect(status="parked", reason="provider_refused")
    order.cancel().expect("cancelled")
    assert stripe_line.statuses() == ["canceled"]


def test_an_amount_below_the_minimum_fails_with_that_reason(stripe_shop, stripe_line):
    stripe_line.faults = {CREATE: error(400, code="amount_too_small")}
    stripe_shop.buy(price="0.10").expect("failed", reason="amount_too_small")
    assert stripe_shop.stock() == (10, 0)


def test_a_payment_that_settles_after_a_cancel_is_refunded(stripe_shop, stripe_line):
    stripe_line.faults = dict.fromkeys((CONFIRM, LOOK), altered(status="processing"))
    order = stripe_shop.buy().expect(waiting_on="payment").cancel()
    order.expect("payment_reversal", waiting_on="payment")
    stripe_line.faults = {}
    stripe_shop.board.advance(minutes=2)
    order.expect("cancelled")
    assert (stripe_line.taken(), stripe_shop.stock(), stripe_shop.disagreements()) == (
        [(2500, 2500)],
        (10, 0),
        [],
    )


def test_a_refund_whose_reply_and_key_are_lost_is_made_once(stripe_shop, stripe_line):
    stripe_shop.buy()

    def then_silence(forward):
        stripe_line.faults = {"": unreachable}
        forward()

    stripe_line.faults = {"POST /v1/refunds": then_silence}
    stripe_shop.refund("10.00")
    stripe_line.faults = {}
    stripe_line.forget_keys()
    stripe_shop.board.advance(hours=25)
    assert (stripe_line.taken(), stripe_shop.payment()) == ([(2500, 1000)], ("25.00", "10.00"))


def test_a_reversal_that_stripe_refuses_waits_for_a_person(stripe_line):
    with StripeShop.open(stripe_line, shipping="warehouse") as shop:
        order = shop.buy()
        failed = {"object": "refund", "id": "re_1", "status": "failed", "failure_reason": "unknown"}
        stripe_line.faults = {"POST /v1/refunds": lambda _: (200, failed)}
        order.cancel().expect("payment_reversal", status="parked", reason="refund_failed")
        assert shop.payment() == ("25.00", "0.00")
        stripe_line.faults, stripe_line.strict.refund_status = {}, "pending"
        order.retry().expect("cancelled")
        assert (stripe_line.taken(), shop.payment()) == ([(2500, 2500)], ("25.00", "25.00"))


@pytest.mark.parametrize(
    ("currency", "price", "refund", "at_stripe"),
    [
        ("JPY", "1500", "500", (1500, 500)),
        ("KWD", "12.340", "1.010", (12340, 1010)),
        ("UGX", "25000", "5000", (2_500_000, 500_000)),
    ],
)
def test_each_currency_is_sent_in_stripes_own_units(
    stripe_shop, stripe_line, currency, price, refund, at_stripe
):
    stripe_shop.buy(price=price, currency=currency, quantity=1).expect("confirmation")
    stripe_shop.refund(refund)
    assert stripe_shop.deliver(stripe_shop.event("payment_intent.succeeded")) == "ignored"
    assert (stripe_line.taken(), stripe_shop.payment(), stripe_shop.disagreements()) == (
        [at_stripe],
        (price, refund),
        [],
    )


def test_an_amount_that_stripe_would_round_is_held(stripe_shop, stripe_line):
    order = stripe_shop.buy(price="12.345", currency="KWD", quantity=1)
    assert "12.345 KWD" in order.expect(status="parked").reason.message
    assert stripe_line.requests == []


def test_included_tax_is_not_charged_twice(stripe_shop, stripe_line):
    stripe_shop.buy(price="30.00", tax="10.00", taxes_included=True, total="60.00").expect(
        "confirmation"
    )
    assert stripe_line.taken() == [(6000, 0)]


def test_refunding_a_discounted_order_line_by_line_gives_back_the_charge(stripe_shop, stripe_line):
    order = stripe_shop.buy(price="10.00", quantity=3, discount="10.00")
    for id in "abc":
        refund = {"id": id, "lines": [{"sku": "MUG", "quantity": 1}]}
        assert (
            stripe_shop.http.post(f"/v1/orders/{order.id}/refunds", json=refund).status_code == 202
        )
    stripe_shop.board.settle()
    [intent] = stripe_line.intents
    assert sorted(each["amount"] for each in stripe_line.refunds(intent)) == [666, 667, 667]
    assert (stripe_line.taken(), stripe_shop.disagreements()) == ([(2000, 2000)], [])


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 10**14), st.sampled_from(["USD", "JPY", "KWD", "UGX", "ISK", "MGA", "HUF"]))
def test_an_amount_reaches_stripe_exactly_or_not_at_all(minor, currency):
    if minor % {"KWD": 10, "MGA": 100}.get(currency, 1):
        with pytest.raises(Refused):
            to_stripe(minor, currency)
    else:
        assert from_stripe(to_stripe(minor, currency), currency) == minor


def test_a_crash_at_any_step_charges_once(stripe_line):
    def scenario(board):
        stripe_line.intents.clear()
        shop = StripeShop(board, stripe_line)
        shop.buy().expect("confirmation")
        assert (stripe_line.taken(), shop.stock()) == ([(2500, 0)], (8, 0))

    crash_at_every_step(lambda: StripeShop.app(stripe_line), scenario)


@pytest.fixture
def restore_stripe_shop(stripe_line, tmp_path):
    """Plays `before`, takes a backup, plays `after`, and opens a shop on the backup."""

    def restore(before, after):
        live, backup = tmp_path / "live.db", tmp_path / "backup.db"
        with StripeShop.open(stripe_line, f"sqlite:///{live}", shipping="warehouse") as shop:
            before(shop)
            shop.board.wait(shop.board.engine.catch_up())
            with closing(sqlite3.connect(live)) as db, closing(sqlite3.connect(backup)) as copy:
                db.backup(copy)
                now_ms = str(shop.board.engine.board.now_ms())
                copy.execute("INSERT INTO facts VALUES ('restored_ms', ?)", [now_ms])
                copy.commit()
            after(shop)
        return StripeShop.open(stripe_line, f"sqlite:///{backup}")

    return restore


@pytest.mark.parametrize("keys_forgotten", [False, True])
def test_an_order_that_the_backup_never_saw_is_not_charged_again(
    stripe_line, restore_stripe_shop, keys_forgotten
):
    with restore_stripe_shop(lambda _: None, StripeShop.buy) as shop:
        if keys_forgotten:
            stripe_line.forget_keys()
        else:  # too recent for the search to have it
            stripe_line.faults = {
                "/search": lambda _: (
                    200,
                    {"object": "search_result", "data": [], "has_more": False},
                )
            }
        shop.buy().expect("fulfillment", waiting_on="hold")
        assert (stripe_line.taken(), shop.payment()) == ([(2500, 0)], ("25.00", "0.00"))


def test_an_order_accepted_a_month_after_a_restore_needs_no_search(
    stripe_line, restore_stripe_shop
):
    with restore_stripe_shop(lambda _: None, lambda _: None) as shop:
        stripe_line.faults = {"/search": lambda _: (500, {})}
        shop.board.advance(days=31)
        shop.buy().expect("confirmation")


def test_an_order_from_before_a_restore_is_searched_for_however_late(
    stripe_line, restore_stripe_shop
):
    with restore_stripe_shop(lambda _: None, StripeShop.buy) as shop:
        stripe_line.forget_keys()
        shop.pause("payment_processing")
        case = shop.buy()
        shop.board.advance(days=31)
        assert case.phase == "payment_processing"
        shop.pause("payment_processing", False)
        shop.board.advance(minutes=1)
        case.expect("fulfillment", waiting_on="hold")
        assert stripe_line.taken() == [(2500, 0)]


def test_a_payment_for_another_amount_is_held_and_refunded_by_a_cancel(
    stripe_line, restore_stripe_shop
):
    with restore_stripe_shop(lambda _: None, StripeShop.buy) as shop:
        order = shop.buy(quantity=1).expect(status="parked", reason="amount_changed")
        order.cancel().expect("cancelled")
        assert stripe_line.taken() == [(2500, 2500)]


def test_an_order_refunded_after_the_backup_neither_ships_nor_pays_again(
    stripe_line, restore_stripe_shop
):
    with restore_stripe_shop(lambda _: None, lambda shop: shop.buy().cancel()) as shop:
        stripe_line.forget_keys()
        shop.buy().expect("failed", reason="refunded")
        assert (stripe_line.taken(), shop.stock()) == ([(2500, 2500)], (10, 0))


def test_a_cancel_after_a_restore_refunds_a_charge_that_the_backup_missed(
    stripe_line, restore_stripe_shop
):
    def stalled(shop):
        stripe_line.faults = {"": unreachable}
        shop.buy()

    def paid(shop):
        stripe_line.faults = {}
        shop.board.advance(minutes=1)

    with restore_stripe_shop(stalled, paid) as shop:
        shop.board.case("1001", "order").cancel().expect("cancelled")
        assert (stripe_line.taken(), shop.disagreements()) == ([(2500, 2500)], [])
