"""Orders, payments and stock for a spreadsheet or an accountant, a page at a time."""

import csv
import io
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard.records import CaseKey, timestamp
from phaseboard.blackboard.tables import cases
from phaseboard.contracts.errors import Invalid
from phaseboard.engine.engine import Engine
from phaseboard.shop import tables
from phaseboard.shop.imports.files.cells import escape
from phaseboard.shop.inventory import catalog
from phaseboard.shop.orders.money import format_minor, to_minor
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.payment.ledger import payment_id
from phaseboard.shop.policy import Policy
from phaseboard.storage import rows
from phaseboard.storage.rows import Row, page_of

Kind = Literal["orders", "payments", "stock"]
Format = Literal["csv", "jsonl"]

_AMOUNTS = ("net", "tax", "shipping", "total")
COLUMNS: dict[Kind, tuple[str, ...]] = {
    "orders": (
        *("order_id", "date", "phase", "status", "customer_id", "method", "currency", *_AMOUNTS),
        *("credited", "charged", "refunded", "replaces"),
    ),
    "payments": ("order_id", "date", "kind", "id", "method", "provider_id", "currency", *_AMOUNTS),
    "stock": (
        *("sku", "name", "price", "currency", "tracked"),
        *("on_hand", "reserved", "available", "awaited", "counted_at"),
    ),
}
MEDIA_TYPES: dict[Format, str] = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}
# No transaction lasts this long, so a movement that an export cannot see is younger than this.
IN_FLIGHT_MS = 60_000

_NUMBERS = {*_AMOUNTS, "credited", "charged", "refunded", "price"}
_PREFIX = CaseKey(ORDER.name, "").text


class _Customer(msgspec.Struct):
    id: str | None = None


class _Head(msgspec.Struct):
    """An order without its lines."""

    currency: str | None = None
    payment: dict[str, Any] = {}
    customer: _Customer | None = None
    placed_at: datetime | None = None
    tax: Decimal | None = None
    shipping: Decimal | None = None
    source_status: str | None = None
    replaces: str | None = None


@dataclass
class _Period:
    zone: tzinfo
    start_ms: float
    end_ms: float

    def __contains__(self, at_ms: int) -> bool:
        return self.start_ms <= at_ms < self.end_ms

    def local(self, at_ms: int) -> str:
        return datetime.fromtimestamp(at_ms / 1000, self.zone).isoformat(" ", "seconds")[:19]


@dataclass
class _Sale:
    id: str
    case: Row
    head: _Head
    payments: list[Row]
    paid_notes: list[Row]

    @property
    def placed_ms(self) -> int:
        accepted_ms: int = self.case["accepted_us"] // 1000
        placed = self.head.placed_at
        return min(accepted_ms, int(placed.timestamp() * 1000)) if placed else accepted_ms

    def parts(self, total: int, currency: str) -> tuple[int, int, int]:
        tax, shipping = self.head.tax or Decimal(), self.head.shipping or Decimal()
        return total, to_minor(tax, currency), to_minor(shipping, currency)


async def export(
    engine: Engine, kind: Kind, form: Format, since: date | None = None, until: date | None = None
) -> AsyncIterator[bytes]:
    """Both days count, by the shop's clock. Whatever is wrong with the request raises at once."""
    if kind == "stock" and (since or until):
        raise Invalid("invalid_request", "Stock is exported as it is now, so it takes no dates.")
    if since and until and since > until:
        raise Invalid("invalid_request", f"The period ends on {until}, before it starts.")
    zone = engine.resources.use(Policy).timezone

    def midnight_ms(day: date | None, days_on: int, otherwise: float) -> float:
        if not day:
            return otherwise
        if not 1900 <= day.year < 3000:
            raise Invalid("invalid_request", "A date must be between the years 1900 and 2999.")
        return datetime.combine(day + timedelta(days_on), time(), zone).timestamp() * 1000

    period = _Period(zone, midnight_ms(since, 0, -(2**53)), midnight_ms(until, 1, 2**53))
    await engine.catch_up()
    return _stream(engine, kind, form, period)


async def _stream(
    engine: Engine, kind: Kind, form: Format, period: _Period
) -> AsyncIterator[bytes]:
    def render(conn: sa.Connection, after: str) -> tuple[bytes, str | None]:
        if kind == "stock":
            found, last = _stock(conn, after, engine.board.now_ms())
        else:
            found, last = _sales(conn, after, period, _order if kind == "orders" else _payments)
        table = [[row[name] for name in COLUMNS[kind]] for row in found]
        if form == "csv":
            return _csv([list(map(_cell, COLUMNS[kind], values)) for values in table]), last
        objects = [dict(zip(COLUMNS[kind], values, strict=True)) for values in table]
        return msgspec.json.Encoder().encode_lines(objects), last

    if form == "csv":  # without the byte order mark, Excel misreads UTF-8
        yield "\ufeff".encode() + _csv([list(COLUMNS[kind])])
    after: str | None = ""
    while after is not None:
        chunk, after = await engine.database.read(render, after)
        yield chunk


def _csv(table: list[list[str]]) -> bytes:
    # Quoted, since a spreadsheet set to another delimiter would start a new cell at one.
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(table)
    return text.getvalue().encode()


def _cell(name: str, value: object) -> str:
    if isinstance(value, str):
        return value if name in _NUMBERS else escape(value)
    return "" if value is None else str(value).lower()


def _stock(conn: sa.Connection, after: str, now_ms: int) -> tuple[list[Row], str | None]:
    page = page_of(conn, sa.select(tables.products), tables.products.c.sku, after)
    shown = [
        catalog.view(row) | {"counted_at": timestamp(max(row["moved_ms"], now_ms - IN_FLIGHT_MS))}
        for row in page
    ]
    return shown, page[-1]["sku"] if page else None


def _sales(
    conn: sa.Connection,
    after: str,
    period: _Period,
    show: Callable[[_Sale, _Period], Iterator[Row]],
) -> tuple[list[Row], str | None]:
    query = sa.select(cases).where(cases.c.key < _PREFIX + "\U0010ffff")
    if show is _order:  # an order is never dated later than it came in
        query = query.where(cases.c.accepted_us >= max(0, int(period.start_ms)) * 1000)
    page = page_of(conn, query, cases.c.key, after or _PREFIX)
    found = {case["key"].removeprefix(_PREFIX): case for case in page}
    runs = [payment_id(id, run + 1) for id, case in found.items() for run in range(case["run"])]
    payments, notes = defaultdict(list), defaultdict(list)
    for row in rows.fetch(conn, tables.payments.c.id, runs):
        payments[row["order_id"]].append(row)
    for row in rows.fetch(conn, tables.credit_notes.c.order_id, found):
        if row["state"] == "paid":
            notes[row["order_id"]].append(row)
    sales = (_Sale(id, case, _head(case), payments[id], notes[id]) for id, case in found.items())
    return [row for sale in sales for row in show(sale, period)], page[-1]["key"] if page else None


def _head(case: Row) -> _Head:
    try:
        return msgspec.json.decode(case["input"] or "{}", type=_Head)
    except msgspec.DecodeError:  # it is parked as unreadable, and must still be listed
        return _Head()


def _order(sale: _Sale, period: _Period) -> Iterator[Row]:
    if sale.placed_ms not in period:
        return
    case, head = sale.case, sale.head
    row: Row = dict.fromkeys(COLUMNS["orders"]) | {
        "order_id": sale.id,
        "date": period.local(sale.placed_ms),
        "phase": case["phase"],
        "status": case["status"],
        "customer_id": head.customer and head.customer.id,
        "method": head.payment.get("method"),
        "currency": head.currency,
        "replaces": head.replaces,
    }
    if case["amount"]:
        total, currency = case["amount"].split()
        row |= _amounts(currency, *sale.parts(to_minor(Decimal(total), currency), currency))
        for name, source, column in (
            ("credited", sale.paid_notes, "amount_minor"),
            ("charged", sale.payments, "charged_minor"),
            ("refunded", sale.payments, "refunded_minor"),
        ):
            row[name] = format_minor(sum(each[column] for each in source), currency)
    yield row


def _payments(sale: _Sale, period: _Period) -> Iterator[Row]:
    """A journal: the sale, then whatever took from it, with a minus sign."""
    for payment in sale.payments:
        total = payment["charged_minor" if payment["method"] == "card" else "amount_minor"]
        if not total:
            continue
        sold_ms = sale.placed_ms if sale.head.source_status else payment["at_ms"]
        left = sale.parts(total, payment["currency"])
        entries = [("sale", None, sold_ms, left)]
        is_current = payment["id"] == payment_id(sale.id, sale.case["run"])
        for note in sale.paid_notes if is_current else ():
            taken = (-note["amount_minor"], -note["tax_minor"], -note["shipping_minor"])
            entries.append((note["kind"], note["id"], note["at_ms"], taken))
            left = (left[0] + taken[0], left[1] + taken[1], left[2] + taken[2])
        if payment["reversed"] and (sale.case["status"] == "done" or not is_current):
            ended_ms = sale.case["entered_ms"] if is_current else sold_ms
            entries.append(("reversal", None, ended_ms, (-left[0], -left[1], -left[2])))
        for kind, id, at_ms, parts in entries:
            if at_ms in period and parts[0]:
                row = {"order_id": sale.id, "date": period.local(at_ms), "kind": kind, "id": id}
                row |= {name: payment[name] for name in ("method", "provider_id")}
                yield row | _amounts(payment["currency"], *parts)


def _amounts(currency: str, total: int, tax: int, shipping: int) -> Row:
    parts = zip(_AMOUNTS, (total - tax - shipping, tax, shipping, total), strict=True)
    return {"currency": currency} | {name: format_minor(minor, currency) for name, minor in parts}
