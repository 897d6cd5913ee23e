"""What calls have spent of their limits, in SQL: a row for each spend, and a running total."""

import decimal
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

import msgspec
import sqlalchemy as sa
from pydantic_core import to_json

from phaseboard.contracts.rules import name_of
from phaseboard.storage import rows
from phaseboard.storage.database import execute
from phaseboard.storage.rows import Key, column, table
from phaseboard.tools import gates
from phaseboard.tools.call import Call
from phaseboard.tools.limits import Limit, as_amount
from phaseboard.tools.threads import as_async
from phaseboard.tools.tool import Gate, Tool

# Old spends that one statement removes. More than a batch can add, so that none pile up.
EXPIRE_ROWS = 2000
_LOCK = 0x6C696D69
_EXACT = decimal.Context(prec=decimal.MAX_PREC)

# An account is one limit of one owner, and `call` is a call's key. Both are digests, since they
# may name a person. Amounts are decimal text.
spends = table(
    "limit_spends",
    column("call", Key, primary_key=True),
    column("account", Key, primary_key=True),
    column("name", Key),
    column("at_ms", sa.BigInteger),
    column("amount", sa.Text),
    sa.Index("limit_spends_by_name", "name", "at_ms"),
    sa.Index("limit_spends_by_account", "account", "at_ms"),
    sqlite_with_rowid=False,
)
totals = table(
    "limit_totals",
    column("account", Key, primary_key=True),
    column("amount", sa.Text),
    sqlite_with_rowid=False,
)


class Spend(msgspec.Struct, frozen=True):
    """What one call needs of one limit."""

    name: str
    account: str
    amount: Decimal
    at_most: Decimal
    window_ms: int | None = None


class _SpendRow(msgspec.Struct):
    call: str
    account: str
    name: str
    at_ms: int
    amount: str


class _TotalRow(msgspec.Struct):
    account: str
    amount: str


async def spends_of(tool: Tool[Any, Any], call: Call) -> list[Spend]:
    """What the call needs of each of its tool's limits. Raises a Violation if that is unclear."""
    found: dict[str, Spend] = {}
    for limit, gate in tool.spendings:
        amount: Decimal = await gates.ask(tool, _amount_gate(gate), call)
        account = await gates.ask(tool, _account_gate(limit), call)
        if account in found:
            amount = _EXACT.add(amount, found[account].amount)
        window_ms = limit.window // timedelta(milliseconds=1) if limit.window else None
        if amount:
            found[account] = Spend(
                limit.name, account, amount, Decimal(str(limit.at_most)), window_ms
            )
    return list(found.values())


def spend(
    conn: sa.Connection, wanted: Sequence[tuple[str, list[Spend], bool]], now_ms: int
) -> list[str | None]:
    """For each (call key, spends, approved) in turn, spend all or none, in the transaction.

    Gives None for a call that may go ahead, or else the reason to show an approver. An approved
    call always spends, and one that has spent already spends nothing again.
    """
    needs = [need for _, some, _ in wanted for need in some]
    if not needs:
        return [None] * len(wanted)
    _lock(conn)
    calls = [_digest(key) for key, _, _ in wanted]
    paid = rows.existing(conn, spends.c.call, calls)
    accounts = _Accounts(conn, {need.account for need in needs})
    windows = {need.name: need.window_ms for need in needs if need.window_ms}
    behind = {
        name for name, ms in windows.items() if accounts.expire(spends.c.name == name, now_ms - ms)
    }

    def objection(need: Spend) -> str | None:
        # After a long pause more spends are old than one statement removes.
        more = need.name in behind
        while more and accounts.left(need) < need.amount:
            more = accounts.expire(spends.c.account == need.account, now_ms - windows[need.name])
        if (left := accounts.left(need)) >= need.amount:
            return None
        return (
            f"The limit '{need.name}' has {max(left, Decimal()):f} of {need.at_most:f} left, "
            f"and this call needs {need.amount:f}."
        )

    reasons: list[str | None] = []
    new = []
    for call, (_, some, approved) in zip(calls, wanted, strict=True):
        objections = [] if approved or call in paid else list(filter(None, map(objection, some)))
        reasons.append(" ".join(objections) or None)
        if not objections and call not in paid:
            paid.add(call)
            for need in some:
                accounts.add(need.account, need.amount)
                new.append(_SpendRow(call, need.account, need.name, now_ms, str(need.amount)))
    rows.insert(conn, spends, new)
    accounts.save()
    return reasons


def give_back(conn: sa.Connection, call_keys: Iterable[str]) -> None:
    """Return what these calls spent. It is safe to repeat, and for calls that spent nothing."""
    if calls := rows.existing(conn, spends.c.call, map(_digest, call_keys)):
        _lock(conn)
        accounts = _Accounts(conn, ())
        accounts.remove(rows.among(conn, spends.c.call, calls))
        accounts.save()


class _Accounts:
    """Running totals, changed in memory and written back together. The caller holds the lock."""

    def __init__(self, conn: sa.Connection, accounts: Iterable[str]) -> None:
        self._conn = conn
        self._spent = defaultdict[str, Decimal](Decimal)
        self._changed: set[str] = set()
        self._load(set(accounts))

    def left(self, need: Spend) -> Decimal:
        return _EXACT.subtract(need.at_most, self._spent[need.account])

    def add(self, account: str, amount: Decimal) -> None:
        self._spent[account] = _EXACT.add(self._spent[account], amount)
        self._changed.add(account)

    def remove(self, which: sa.ColumnElement[bool]) -> int:
        """Delete spends, and take them off their totals. Returns how many there were."""
        statement = spends.delete().where(which).returning(spends.c.account, spends.c.amount)
        removed = self._conn.execute(statement).all()
        self._load({account for account, _ in removed} - self._spent.keys())
        for account, amount in removed:
            self.add(account, Decimal(amount).copy_negate())
        return len(removed)

    def expire(self, whose: sa.ColumnElement[bool], until_ms: int) -> bool:
        """Remove some spends that have left their window. True if there may be more."""
        key = (spends.c.call, spends.c.account)
        old = sa.select(*key).where(whose, spends.c.at_ms <= until_ms).order_by(spends.c.at_ms)
        return self.remove(sa.tuple_(*key).in_(old.limit(EXPIRE_ROWS))) == EXPIRE_ROWS

    def save(self) -> None:
        empty = {account for account in self._changed if not self._spent[account]}
        kept = [_TotalRow(account, str(self._spent[account])) for account in self._changed - empty]
        rows.upsert(self._conn, totals, kept)
        if empty:
            self._conn.execute(
                totals.delete().where(rows.among(self._conn, totals.c.account, empty))
            )

    def _load(self, accounts: set[str]) -> None:
        self._spent.update(dict.fromkeys(accounts, Decimal()))
        for row in rows.load(self._conn, _TotalRow, totals.c.account, accounts):
            self._spent[row.account] = Decimal(row.amount)


def _lock(conn: sa.Connection) -> None:
    """One lock for all limits, so no order of spending and giving back can deadlock."""
    if conn.dialect.name == "postgresql":  # SQLite has one writer anyway
        execute(conn, f"SELECT pg_advisory_xact_lock({_LOCK})")


def _amount_gate(gate: Gate) -> Gate:
    async def ask(call: Call) -> Decimal:
        if (amount := as_amount(given := await gate.ask(call))) is None:
            raise ValueError(f"An amount to spend is a number of 0 or more, not {given!r:.40}.")
        return amount

    return Gate(gate.name, gate.function, ask)


def _account_gate(limit: Limit) -> Gate:
    async def ask(call: Call) -> str:
        owner = await as_async(limit.per)(call.case) if limit.per else ""
        # A set's order differs between processes, and each would get an account of its own.
        if owner is None or isinstance(owner, set | frozenset):
            raise ValueError(f"`per` must say whose limit '{limit.name}' is, such as by an id.")
        return _digest(to_json([limit.name, owner]).decode())

    return Gate(name_of(limit.per) if limit.per else limit.name, limit.per or ask, ask)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
