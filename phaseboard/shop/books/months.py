"""Which months are closed. Whoever adds an entry holds the calendar, so none closes meanwhile."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import Conflict, client
from phaseboard.ext.cases import Outbox
from phaseboard.ext.sql import insert, select, upsert
from phaseboard.shop.books.tables import CalendarRow, MonthRow, calendar, entries, months
from phaseboard.shop.orders.money import format_minor

# Not a setting, since a longer one would open a closed month again.
GRACE_DAYS = 10
_LAST = "9999-12"
# Whoever must change the calendar takes no shared lock first, or two such would deadlock.
_IF_CURRENT = (
    sa.select(calendar)
    .where(calendar.c.zone == sa.bindparam("zone"), calendar.c.lapsed >= sa.bindparam("lapsed"))
    .with_for_update(read=True)
)


def local_time(at_ms: int, zone: str) -> str:
    return datetime.fromtimestamp(at_ms // 1000, ZoneInfo(zone)).isoformat(" ")[:19]


def months_on(month: str, count: int) -> str:
    year, index = divmod(int(month[:4]) * 12 + int(month[5:]) - 1 + count, 12)
    return f"{year:04}-{index + 1:02}"


def hold_calendar(
    conn: sa.Connection, now_ms: int, zone: ZoneInfo | None = None, selling: bool = False
) -> CalendarRow:
    """As it stands now, with any month whose grace is over closed. `zone` is the shop's."""
    key = str(zone or conn.scalar(sa.select(calendar.c.zone)))
    today = datetime.fromtimestamp(now_ms // 1000, ZoneInfo(key)).date()
    lapsed = months_on(str(today - timedelta(GRACE_DAYS))[:7], -1)
    for row in conn.execute(_IF_CURRENT, {"zone": key, "lapsed": lapsed}).all():
        return CalendarRow(*row)
    stored = _lock(conn)
    opened = stored.opened or (str(today)[:7] if selling else None)
    now = replace(
        stored, zone=key, opened=opened, lapsed=max(lapsed, stored.lapsed) if opened else ""
    )
    return stored if now == stored else _save(conn, stored, now)


def close_month(
    conn: sa.Connection, outbox: Outbox, zone: ZoneInfo, month: str, actor: str
) -> None:
    """With every month before it."""
    _lock(conn)
    stored = hold_calendar(conn, outbox.now_ms, zone)
    if month >= local_time(outbox.now_ms, stored.zone)[:7]:
        raise Conflict("month_not_over", f"{month} has not ended yet, so it cannot be closed.")
    if month > stored.closed:
        _save(conn, stored, replace(stored, closed=month))
        outbox.note("", actor, {"type": "month_closed", "month": month})


def add_up_months(conn: sa.Connection, after: str = "", until: str = _LAST) -> list[MonthRow]:
    place, total = entries.c.place, entries.c.total_minor
    month = sa.func.substr(place, sa.literal_column("1"), sa.literal_column("7"))
    received = sa.case((entries.c.kind == "received", total), else_=0)
    sums = map(sa.func.sum, (total - received, entries.c.tax_minor, received))
    query = sa.select(month, entries.c.currency, sa.func.count(), *sums)
    query = query.where(place > f"{after}~" if after else sa.true(), place < f"{until}~")
    found = conn.execute(query.group_by(month, entries.c.currency))
    return [MonthRow(name, currency, *map(int, numbers)) for name, currency, *numbers in found]


def list_months(conn: sa.Connection, state: CalendarRow, now_ms: int) -> list[client.Month]:
    """Newest first: this one, the one before, and each that has entries."""
    rows = select(conn, MonthRow, sa.select(months))
    rows = [row for row in rows if state.is_closed(row.month)]
    if state.opened and state.opened <= state.lapsed:
        rows += add_up_months(conn, state.closed, months_on(state.opened, -1))
        rows += add_up_months(conn, max(state.closed, state.lapsed))
    else:
        rows += add_up_months(conn, state.closed)
    present = local_time(now_ms, state.zone)[:7]
    found: dict[str, list[client.MonthSum]] = {present: [], months_on(present, -1): []}
    for row in sorted(rows, key=lambda row: row.currency):
        found.setdefault(row.month, []).append(_sum_answer(row))
    return [
        {
            "month": month,
            "state": "closed"
            if state.is_closed(month)
            else "open"
            if month < present
            else "running",
            "closes_on": _closes_on(state, month),
            "sums": sums,
        }
        for month, sums in sorted(found.items(), reverse=True)
    ]


def _lock(conn: sa.Connection) -> CalendarRow:
    return CalendarRow(*conn.execute(sa.select(calendar).with_for_update()).one())


def _save(conn: sa.Connection, before: CalendarRow, after: CalendarRow) -> CalendarRow:
    """With the figures of the months that it closes, which a reconciliation compares."""
    since = before.closed if after.closed > before.closed else max(before.closed, before.lapsed)
    rows = add_up_months(conn, since, max(after.closed, after.lapsed))
    newly = [row for row in rows if after.is_closed(row.month) and not before.is_closed(row.month)]
    insert(conn, months, newly)
    upsert(conn, calendar, [after])
    return after


def _closes_on(state: CalendarRow, month: str) -> str | None:
    if state.is_closed(month) or not state.opened or month < state.opened:
        return None
    return f"{months_on(month, 1)}-{GRACE_DAYS + 1}"


def _sum_answer(row: MonthRow) -> client.MonthSum:
    return {
        "currency": row.currency,
        "entries": row.entries,
        "total": format_minor(row.total_minor, row.currency),
        "tax": format_minor(row.tax_minor, row.currency),
        "received": format_minor(row.received_minor, row.currency),
    }
