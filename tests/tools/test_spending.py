"""Limits in SQL, as the executor uses them."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal
from types import SimpleNamespace

import msgspec
import pytest
import sqlalchemy as sa
from pydantic import BaseModel

from phaseboard import Call, Limit, Misconfigured, Pace, Violation, tool
from phaseboard.storage import schema
from phaseboard.storage.database import Database
from phaseboard.tools import limits, spending
from phaseboard.tools.spending import Spend, give_back, spend, spends_of


class Payment(BaseModel):
    cents: int = 1


@pytest.fixture
def database(database_url):
    """An empty, migrated Database: SQLite, and again PostgreSQL."""
    database = Database(database_url)
    database.alter(schema.migrate)
    yield database
    database.close()


def need(amount, account="ann", *, at_most=100, window_ms=None, name="refunds"):
    return Spend(name, account, Decimal(amount), Decimal(at_most), window_ms)


def passes(database, key, *needs, now_ms=0, approved=False):
    return database.transact(spend, [(key, list(needs), approved)], now_ms) == [None]


def count(database, table):
    with database.connect() as conn:
        return conn.scalar(sa.select(sa.func.count()).select_from(table))


def paying(*spendings, name="pay", **options):
    @tool(name=name, **options)
    def pay(args: Payment) -> None: ...

    for limit, amount in spendings:
        pay.spends(limit)(lambda args, amount=amount: amount)
    return pay


def spends_for(pay, customer="Ann Lee"):
    call = Call(Payment(), SimpleNamespace(customer=customer), "key", None)
    return asyncio.run(spends_of(pay, call))


def test_a_batch_is_judged_in_order_and_each_call_spends_all_or_nothing(database):
    wanted = [
        ("a", [need(60)], False),
        ("b", [need(100, "bob"), need(41)], False),
        ("a", [need(60)], False),
        ("c", [need(100, "bob"), need(40)], False),
        ("d", [], False),
        ("e", [need(5)], True),
        ("f", [need(1)], False),
    ]
    assert database.transact(spend, wanted, 0) == [
        None,
        "The limit 'refunds' has 40 of 100 left, and this call needs 41.",
        *[None] * 4,
        "The limit 'refunds' has 0 of 100 left, and this call needs 1.",
    ]
    assert passes(database, "a", need(60))

    for _ in range(2):
        database.transact(give_back, ["a", "b", "never seen"])
    assert not passes(database, "g", need(56))  # the approved call counts too
    assert passes(database, "a", need(55))


def test_sums_are_exact_beyond_the_digits_of_a_float_or_a_default_decimal(database):
    most, tiny = 10**30, "0.000000000000000000000000000001"
    assert passes(database, "a", need(tiny, at_most=most))
    assert not passes(database, "b", need(most, at_most=most))
    database.transact(give_back, ["a"])
    assert passes(database, "b", need(most, at_most=most))


def test_the_window_slides_and_follows_a_deploy(database):
    assert passes(database, "a", need(60, window_ms=1000), now_ms=0)
    assert passes(database, "b", need(40, window_ms=1000), now_ms=500)
    assert not passes(database, "c", need(1, window_ms=1000), now_ms=999)
    assert not passes(database, "c", need(1, window_ms=2000), now_ms=1000)
    assert not passes(database, "c", need(61, window_ms=1000), now_ms=1000)
    database.transact(give_back, ["a"])  # it has left the window, and counts for nothing
    assert not passes(database, "c", need(61), now_ms=10**9)
    assert passes(database, "c", need(61, at_most=101), now_ms=10**9)
    assert passes(database, "d", need(100, window_ms=1), now_ms=10**9 + 1)


def test_old_spends_are_removed_in_steps_whoever_made_them(database, monkeypatch):
    monkeypatch.setattr(spending, "EXPIRE_ROWS", 10)
    others = [(f"o{n}", [need(1, f"o{n}", window_ms=10)], False) for n in range(30)]
    database.transact(spend, others, 0)
    database.transact(spend, [(f"a{n}", [need(4, window_ms=10)], False) for n in range(25)], 1)

    assert passes(database, "late", need(100, window_ms=10), now_ms=50)
    assert count(database, spending.spends) == 21
    for n in range(2):
        assert not passes(database, f"more{n}", need(1, window_ms=10), now_ms=50)
    assert count(database, spending.spends) == count(database, spending.totals) == 1


def test_writers_at_once_never_pass_a_limit_or_deadlock(database, monkeypatch):
    monkeypatch.setattr("phaseboard.storage.database.RACE_TRIES", 1)

    def work(conn, key, accounts):
        assert spend(conn, [(f"{key}-undone", [need(1, accounts[0])], True)], 0) == [None]
        give_back(conn, [f"{key}-undone"])
        return spend(conn, [(key, [need(4, account) for account in accounts], False)], 0)

    def attempt(number):
        return database.transact(work, str(number), random.sample("abc", 3))

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(attempt, range(40))).count([None]) == 25


def test_a_spend_names_nobody_and_survives_json():
    each = Limit("each", at_most=9, per=lambda case: case.customer, window=timedelta(seconds=2))
    pay = paying((each, 1), (Limit("all", at_most=9), 0.1), (each, 2), (Limit("no", at_most=0), 0))
    ann, bob = spends_for(pay), spends_for(pay, "Bob")
    assert [(s.name, s.amount, s.window_ms) for s in ann] == [
        ("each", 3, 2000),
        ("all", Decimal("0.1"), None),
    ]
    assert [a.account == b.account for a, b in zip(ann, bob, strict=True)] == [False, True]
    assert b"Ann" not in (text := msgspec.json.encode(ann))
    assert msgspec.json.decode(text, type=list[Spend]) == ann


@pytest.mark.parametrize(
    ("amount", "per"),
    [
        *[(bad, None) for bad in (-1, True, "5", None, float("nan"), float("inf"))],
        *[(Decimal(bad), None) for bad in ("sNaN", "1e999999999", "1e-999999999")],
        *[(1, lambda case, bad=bad: bad) for bad in (None, {"a", "b"}, object())],
        (1, lambda case: case.missing),
    ],
)
def test_an_unclear_amount_or_owner_refuses_the_call(amount, per):
    with pytest.raises(Violation) as refused:
        spends_for(paying((Limit("refunds", at_most=9, per=per), amount)))
    assert refused.value.code == "gate_failed"


@pytest.mark.parametrize(
    "declare",
    [
        lambda: Limit("", at_most=1),
        lambda: Limit("a", at_most=-1),
        lambda: Limit("a", at_most="100"),
        lambda: Limit("a", at_most=1, per="customer"),
        lambda: Limit("a", at_most=1, window=60),
        lambda: Limit("a", at_most=1, window=timedelta()),
        lambda: Pace("a"),
        lambda: Pace("a", per_second=0),
        lambda: Pace("a", per_second=float("nan")),
        lambda: Pace("a", at_once=1.5),
    ],
)
def test_a_wrong_declaration_is_refused(declare):
    with pytest.raises(Misconfigured):
        declare()


def test_one_name_stands_for_one_limit_and_one_pace():
    def named(name, number):
        return paying((Limit("x", at_most=number), 1), name=name, pace=Pace("x", at_once=number))

    assert limits.problems([named("a", 1), named("b", 1)]) == []
    limit, pace = limits.problems([named("a", 1), named("b", 2)])
    assert "'a' and 'b' have different limits named 'x'" in limit
    assert "different paces" in pace
