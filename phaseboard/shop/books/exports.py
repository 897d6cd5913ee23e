"""Orders, payments and stock for a spreadsheet or an accountant, a page at a time."""

import csv
import io
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Any, Literal

import msgspec
import sqlalchemy as sa
from starlette.responses import StreamingResponse

from phaseboard import Invalid
from phaseboard.ext.cases import CaseRow, Engine, cases, page_of_cases, timestamp
from phaseboard.ext.sql import Page
from phaseboard.shop.imports.files.cells import escape
from phaseboard.shop.inventory.catalog import page_of_products, product_answer
from phaseboard.shop.orders.money import format_minor, to_minor
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.payment.ledger import payment_id, payments_by_order
from phaseboard.shop.payment.tables import PaymentRow
from phaseboard.shop.refunds.notes import notes_by_order
from phaseboard.shop.refunds.tables import CreditNoteRow
from phaseboard.shop.settings import ShopSettings

Kind = Literal["orders", "payments", "stock"]
Format = Literal["csv", "jsonl"]
# One line of an export, by its columns' names.
Cells = dict[str, object]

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
PAGE = 500

_NUMBERS = {*_AMOUNTS, "credited", "charged", "refunded", "price"}


class _Customer(msgspec.Struct):
    id: str | None = None


class _Head(msgspec.Struct):
    """An order without its lines. Unlike `OrderBrief`, it has what an accountant needs."""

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
    case: CaseRow
    head: _Head
    payments: list[PaymentRow]
    paid_notes: list[CreditNoteRow]

    @property
    def placed_ms(self) -> int:
        accepted_ms = self.case.accepted_us // 1000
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
    zone = engine.use(ShopSettings).timezone

    def midnight_ms(day: date | None, days_on: int, otherwise: float) -> float:
        if not day:
            return otherwise
        if not 1900 <= day.year < 3000:
            raise Invalid("invalid_request", "A date must be between the years 1900 and 2999.")
        return datetime.combine(day + timedelta(days_on), time(), zone).timestamp() * 1000

    period = _Period(zone, midnight_ms(since, 0, -(2**53)), midnight_ms(until, 1, 2**53))
    await engine.catch_up()
    return _stream(engine, kind, form, period)


def download(chunks: AsyncIterator[bytes], kind: Kind, form: Format) -> StreamingResponse:
    headers = {"Content-Disposition": f'attachment; filename="{kind}.{form}"'}
    return StreamingResponse(chunks, headers=headers, media_type=MEDIA_TYPES[form])


async def _stream(
    engine: Engine, kind: Kind, form: Format, period: _Period
) -> AsyncIterator[bytes]:
    def render(conn: sa.Connection, cursor: str | None) -> tuple[bytes, str | None]:
        if kind == "stock":
            page = _stock(conn, cursor, engine.now_ms())
        else:
            page = _sales(conn, cursor, period, _order if kind == "orders" else _payments)
        table = [[row[name] for name in COLUMNS[kind]] for row in page.items]
        if form == "csv":
            return _csv([list(map(_cell, COLUMNS[kind], values)) for values in table]), page.next
        objects = [dict(zip(COLUMNS[kind], values, strict=True)) for values in table]
        return msgspec.json.Encoder().encode_lines(objects), page.next

    if form == "csv":  # without the byte order mark, Excel misreads UTF-8
        yield "\ufeff".encode() + _csv([list(COLUMNS[kind])])
    cursor = None
    while True:
        chunk, cursor = await engine.read(render, cursor)
        yield chunk
        if not cursor:
            return


def _csv(table: list[list[str]]) -> bytes:
    # Quoted, since a spreadsheet set to another delimiter would start a new cell at one.
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(table)
    return text.getvalue().encode()


def _cell(name: str, value: object) -> str:
    if isinstance(value, str):
        return value if name in _NUMBERS else escape(value)
    return "" if value is None else str(value).lower()


def _stock(conn: sa.Connection, cursor: str | None, now_ms: int) -> Page[Cells]:
    page = page_of_products(conn, cursor, PAGE)
    shown: list[Cells] = [
        {**product_answer(row), "counted_at": timestamp(max(row.moved_ms, now_ms - IN_FLIGHT_MS))}
        for row in page.items
    ]
    return Page(shown, page.next)


def _sales(
    conn: sa.Connection,
    cursor: str | None,
    period: _Period,
    show: Callable[[_Sale, _Period], Iterator[Cells]],
) -> Page[Cells]:
    # An order is never dated later than it came in, but its payments may be.
    recent = [cases.c.accepted_us >= max(0, int(period.start_ms)) * 1000] if show is _order else []
    page = page_of_cases(conn, CaseRow, ORDER.name, cursor, PAGE, *recent)
    found = {case.id: case for case in page.items}
    payments = payments_by_order(conn, {id: case.run for id, case in found.items()})
    notes = notes_by_order(conn, found)
    shown: list[Cells] = []
    for id, case in found.items():
        paid_notes = [note for note in notes[id] if note.state == "paid"]
        shown += show(_Sale(id, case, _head(case), payments[id], paid_notes), period)
    return Page(shown, page.next)


def _head(case: CaseRow) -> _Head:
    try:
        return msgspec.json.decode(case.input or "{}", type=_Head)
    except msgspec.DecodeError:  # it is parked as unreadable, and must still be listed
        return _Head()


def _order(sale: _Sale, period: _Period) -> Iterator[Cells]:
    if sale.placed_ms not in period:
        return
    case, head = sale.case, sale.head
    row: Cells = dict.fromkeys(COLUMNS["orders"]) | {
        "order_id": sale.id,
        "date": period.local(sale.placed_ms),
        "phase": case.phase,
        "status": case.status,
        "customer_id": head.customer and head.customer.id,
        "method": head.payment.get("method"),
        "currency": head.currency,
        "replaces": head.replaces,
    }
    if case.amount:
        total, currency = case.amount.split()
        row |= _amounts(currency, *sale.parts(to_minor(Decimal(total), currency), currency))
        moved = {
            "credited": sum(note.amount_minor for note in sale.paid_notes),
            "charged": sum(payment.charged_minor for payment in sale.payments),
            "refunded": sum(payment.refunded_minor for payment in sale.payments),
        }
        row |= {name: format_minor(minor, currency) for name, minor in moved.items()}
    yield row


def _payments(sale: _Sale, period: _Period) -> Iterator[Cells]:
    """A journal: the sale, then whatever took from it, with a minus sign."""
    for payment in sale.payments:
        if not (total := payment.taken_minor):
            continue
        sold_ms = sale.placed_ms if sale.head.source_status else payment.at_ms
        left = sale.parts(total, payment.currency)
        entries: list[tuple[str, str | None, int, tuple[int, int, int]]]
        entries = [("sale", None, sold_ms, left)]
        is_current = payment.id == payment_id(sale.id, sale.case.run)
        for note in sale.paid_notes if is_current else ():
            taken = (-note.amount_minor, -note.tax_minor, -note.shipping_minor)
            entries.append((note.kind, note.id, note.at_ms, taken))
            left = (left[0] + taken[0], left[1] + taken[1], left[2] + taken[2])
        if payment.reversed and (sale.case.status == "done" or not is_current):
            ended_ms = (sale.case.entered_ms if is_current else None) or sold_ms
            entries.append(("reversal", None, ended_ms, (-left[0], -left[1], -left[2])))
        for kind, id, at_ms, parts in entries:
            if at_ms in period and parts[0]:
                yield {
                    "order_id": sale.id,
                    "date": period.local(at_ms),
                    "kind": kind,
                    "id": id,
                    "method": payment.method,
                    "provider_id": payment.provider_id,
                    **_amounts(payment.currency, *parts),
                }


def _amounts(currency: str, total: int, tax: int, shipping: int) -> Cells:
    parts = zip(_AMOUNTS, (total - tax - shipping, tax, shipping, total), strict=True)
    return {"currency": currency, **{name: format_minor(minor, currency) for name, minor in parts}}
