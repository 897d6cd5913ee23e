"""The books, orders and stock as files for a spreadsheet or an accountant."""

import csv
import io
from collections.abc import AsyncIterator, Callable
from datetime import date, datetime, time
from typing import Literal, NamedTuple

import msgspec
import sqlalchemy as sa
from starlette.responses import StreamingResponse

from phaseboard import Invalid
from phaseboard.client import ExportKind
from phaseboard.ext.cases import Engine
from phaseboard.ext.sql import Page
from phaseboard.shop.books import rows
from phaseboard.shop.books.months import hold_calendar
from phaseboard.shop.books.rows import CHARGES, Cells, Scope
from phaseboard.shop.imports.files.cells import escape
from phaseboard.shop.settings import ShopSettings

Format = Literal["csv", "jsonl"]


class Export(NamedTuple):
    read: Callable[[sa.Connection, str | None, Scope], Page[Cells]]
    headings: str


_WHO = "customer_id customer_name country own_date"
_OTHERS = " ".join(CHARGES[1:])
EXPORTS: dict[ExportKind, Export] = {
    "payments": Export(
        rows.payments,
        "order_id date kind id method provider_id currency net tax shipping total "
        f"{_OTHERS} discount gift_card tax_by_rate {_WHO}",
    ),
    "lines": Export(
        rows.lines,
        "order_id date kind id method line item sku quantity currency discount net tax_percent "
        f"tax total {_WHO}",
    ),
    "tax": Export(rows.tax, "month currency country tax_percent net tax total"),
    "received": Export(rows.received, f"order_id date id currency amount {_WHO}"),
    "orders": Export(
        rows.orders,
        "order_id date phase status customer_id method currency net tax shipping total "
        f"credited charged refunded replaces {_OTHERS}",
    ),
    "stock": Export(
        rows.stock, "sku name price currency tracked on_hand reserved available awaited counted_at"
    ),
}
MEDIA_TYPES: dict[Format, str] = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}

_NUMBERS = {*CHARGES, "net", "tax", "total", "discount", "gift_card", "tax_percent", "amount"}
_NUMBERS |= {"credited", "charged", "refunded", "price"}


async def export(
    engine: Engine,
    kind: ExportKind,
    form: Format,
    since: date | None = None,
    until: date | None = None,
) -> AsyncIterator[bytes]:
    """Both days count, by the shop's clock. Whatever is wrong with the request raises at once."""
    if kind == "stock" and (since or until):
        raise Invalid("invalid_request", "Stock is exported as it is now, so it takes no dates.")
    if since and until and since > until:
        raise Invalid("invalid_request", f"The period ends on {until}, before it starts.")
    if any(day and not 1900 <= day.year < 3000 for day in (since, until)):
        raise Invalid("invalid_request", "A date must be between the years 1900 and 2999.")
    zone = engine.use(ShopSettings).timezone
    since_ms = int(datetime.combine(since, time(), zone).timestamp() * 1000) if since else 0
    if kind == "orders":
        await engine.catch_up()
    elif kind != "stock":  # a month that is due closes first, so that no entry follows its export
        await engine.write(lambda conn, outbox: hold_calendar(conn, outbox.now_ms, zone))
    days = str(since or date.min), str(until or date.max)
    return _stream(engine, EXPORTS[kind], form, Scope(*days, str(zone), since_ms, engine.now_ms()))


def download(chunks: AsyncIterator[bytes], name: str, form: Format) -> StreamingResponse:
    headers = {"Content-Disposition": f'attachment; filename="{name}.{form}"'}
    return StreamingResponse(chunks, headers=headers, media_type=MEDIA_TYPES[form])


async def _stream(engine: Engine, what: Export, form: Format, scope: Scope) -> AsyncIterator[bytes]:
    columns = what.headings.split()

    def render(conn: sa.Connection, cursor: str | None) -> tuple[bytes, str | None]:
        page = what.read(conn, cursor, scope)
        if form == "csv":
            table = [[_cell(name, row.get(name)) for name in columns] for row in page.items]
            return _csv(table), page.next
        objects = [{name: row.get(name) for name in columns} for row in page.items]
        return msgspec.json.Encoder().encode_lines(objects), page.next

    if form == "csv":  # without the byte order mark, Excel misreads UTF-8
        yield "\ufeff".encode() + _csv([columns])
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
