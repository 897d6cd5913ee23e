"""Adds entries to the books. Nothing else writes there, but an erasure."""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

import msgspec
import sqlalchemy as sa

from phaseboard.client import ShipTo
from phaseboard.ext.sql import insert, insert_new, load
from phaseboard.shop.books.months import hold_calendar, local_time, months_on
from phaseboard.shop.books.tables import CalendarRow, EntryRow, entries
from phaseboard.shop.orders.brief import AddressBrief, CustomerBrief, OrderBrief
from phaseboard.shop.orders.money import exact_minor
from phaseboard.shop.orders.parts import encode_parts, parts_of
from phaseboard.shop.orders.pricing import Priced
from phaseboard.shop.orders.tables import orders


class _Corrected(msgspec.Struct, gc=False):
    id: str
    ship_to: ShipTo | None


def draft_sale(order_id: str, run: int, order: OrderBrief, priced: Priced, date: str) -> EntryRow:
    """Made before the transaction that books it, since that holds up other writers."""
    customer, to = order.customer or CustomerBrief(), order.ship_to or AddressBrief()
    return EntryRow(
        place=date,
        order_id=order_id,
        run=run,
        number=0,
        kind="sale",
        id=None,
        own_date=None,
        method=order.payment.method,
        provider_id=None,
        currency=order.currency,
        total_minor=priced.total_minor,
        tax_minor=priced.tax_minor,
        gift_minor=exact_minor(order.payment.gift_card, order.currency),
        parts=encode_parts(parts_of(order, priced)),
        country=to.country or customer.country,
        customer_id=customer.id or customer.email,
        customer_name=customer.name or to.company,
    )


def book_sales(
    conn: sa.Connection, drafts: Sequence[EntryRow], now_ms: int, zone: ZoneInfo
) -> None:
    """Each once, however often it is asked."""
    if not drafts:
        return
    found = load(conn, _Corrected, orders.c.id, [draft.order_id for draft in drafts])
    moved = {row.id: row.ship_to.get("country") for row in found if row.ship_to}
    state = hold_calendar(conn, now_ms, zone, selling=True)
    rows = [_placed(draft, draft.place, state) for draft in drafts]
    for row in rows:
        row.country = moved.get(row.order_id) or row.country
    insert_new(conn, entries, rows)


def book(conn: sa.Connection, entry: EntryRow, now_ms: int, date: str | None = None) -> EntryRow:
    state = hold_calendar(conn, now_ms)
    entry = _placed(entry, date or local_time(now_ms, state.zone), state)
    insert(conn, entries, [entry])
    return entry


def _placed(entry: EntryRow, date: str, state: CalendarRow) -> EntryRow:
    """Under its own date, or else at the start of the first open month after that."""
    month, own_date = date[:7], None
    while state.is_closed(month):
        month = months_on(max(month, state.closed), 1)
        own_date, date = own_date or date, f"{month}-01 00:00:00"
    place = f"{date} {entry.order_id} {entry.run:04}/{entry.number:06}"
    return msgspec.structs.replace(entry, place=place, own_date=own_date)
