"""The rows of each export, a page at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple, get_args

import msgspec
import sqlalchemy as sa

from phaseboard.ext.cases import CaseRow, cases, page_of_cases, timestamp
from phaseboard.ext.sql import Page, every_page, page_by_key
from phaseboard.shop.books.account import Account, accounts_of
from phaseboard.shop.books.months import local_time
from phaseboard.shop.books.tables import EntryRow, entries
from phaseboard.shop.inventory.catalog import page_of_products, product_answer
from phaseboard.shop.orders.brief import ChargeKind, OrderBrief, decode_brief
from phaseboard.shop.orders.money import format_minor, to_minor
from phaseboard.shop.orders.parts import Part, decode_parts, tax_of, total_of
from phaseboard.shop.orders.totals import charges_of
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.payment.ledger import payments_by_holder
from phaseboard.shop.payment.tables import PaymentRow

# One line of an export, by its columns' names. A column that it lacks is empty.
Cells = dict[str, object]

CHARGES: tuple[str, ...] = get_args(ChargeKind)
# No transaction lasts this long, so a movement that an export cannot see is younger than this.
IN_FLIGHT_MS = 60_000
PAGE = 500


class Scope(NamedTuple):
    """Days as text, which both count, by the clock of `zone`."""

    since: str
    until: str
    zone: str
    since_ms: int
    now_ms: int


def stock(conn: sa.Connection, cursor: str | None, scope: Scope) -> Page[Cells]:
    page, settled_ms = page_of_products(conn, cursor, PAGE), scope.now_ms - IN_FLIGHT_MS
    shown: list[Cells] = [
        {**product_answer(row), "counted_at": timestamp(max(row.moved_ms, settled_ms))}
        for row in page.items
    ]
    return Page(shown, page.next)


def payments(conn: sa.Connection, cursor: str | None, scope: Scope) -> Page[Cells]:
    page, shown = _entries(conn, cursor, scope), []
    for entry in page.items:
        parts, rates = decode_parts(entry.parts), Counter[str]()
        for part in parts:
            rates[part.tax_percent] += part.tax_minor
        sums = _sums(parts) | {"gift_card": entry.gift_minor}
        sums["discount"] = sum(part.discount_minor for part in parts)
        by_rate = (
            f"{rate + '%' if rate else 'no rate'}: {format_minor(rates[rate], entry.currency)}"
            for rate in sorted(rates, key=_by_rate)
            if rates[rate]
        )
        if any(sums.values()):
            money = _amounts(sums, entry.currency)
            shown.append(_head(entry) | money | {"tax_by_rate": "; ".join(by_rate) or None})
    return Page(shown, page.next)


def lines(conn: sa.Connection, cursor: str | None, scope: Scope) -> Page[Cells]:
    page, shown = _entries(conn, cursor, scope), []
    for entry in page.items:
        head = _head(entry)
        for part in decode_parts(entry.parts):
            sums = {"net": part.net_minor, "tax": part.tax_minor, "total": part.total_minor}
            row = head | _amounts(sums | {"discount": part.discount_minor}, entry.currency)
            row |= {"line": part.number or None, "item": part.kind}
            row |= {"sku": part.sku, "quantity": part.quantity} if part.sku else {}
            shown.append(row | {"tax_percent": part.tax_percent or None})
    return Page(shown, page.next)


def tax(conn: sa.Connection, cursor: str | None, scope: Scope) -> Page[Cells]:
    """One page, since it has only a row for each month, currency, country and rate."""
    sums = defaultdict[tuple[str, str, str, str], Counter[str]](Counter)
    for page in every_page(lambda cursor: _entries(conn, cursor, scope)):
        for entry in page:
            place = entry.date[:7], entry.currency, entry.country or ""
            for part in decode_parts(entry.parts):
                group = sums[(*place, part.tax_percent)]
                group["net"] += part.net_minor
                group["tax"] += part.tax_minor
    return Page(
        [
            {"month": month, "country": country or None, "tax_percent": rate or None}
            | _amounts({**group, "total": group.total()}, currency)
            for (month, currency, country, rate), group in sorted(
                sums.items(), key=lambda each: (*each[0][:3], _by_rate(each[0][3]))
            )
        ]
    )


def received(conn: sa.Connection, cursor: str | None, scope: Scope) -> Page[Cells]:
    page = _entries(conn, cursor, scope, received=True)
    rows = [_head(e) | _amounts({"amount": e.total_minor}, e.currency) for e in page.items]
    return Page(rows, page.next)


def orders(conn: sa.Connection, cursor: str | None, scope: Scope) -> Page[Cells]:
    recent = cases.c.accepted_us >= scope.since_ms * 1000  # none is placed after it came in
    page = page_of_cases(conn, CaseRow, ORDER.name, cursor, PAGE, recent)
    dated = {case.id: (case, *found) for case in page.items for found in _placed(case, scope)}
    runs = {id: case.run for id, (case, _, _) in dated.items()}
    accounts, paid = accounts_of(conn, runs), payments_by_holder(conn, runs)
    shown = [_order(*found, accounts.get(id), paid[id]) for id, found in dated.items()]
    return Page(shown, page.next)


def _entries(
    conn: sa.Connection, cursor: str | None, scope: Scope, received: bool = False
) -> Page[EntryRow]:
    place, kind = entries.c.place, entries.c.kind
    # One lower bound, since SQLite would seek by only one of two.
    query = sa.select(entries).where(place < f"{scope.until}~")
    query = query.where(kind == "received" if received else kind != "received")
    start = cursor or scope.since
    return page_by_key(conn, EntryRow, query, place, start, PAGE, large=[entries.c.parts])


def _head(entry: EntryRow) -> Cells:
    return msgspec.structs.asdict(entry) | {"date": entry.date}


def _placed(case: CaseRow, scope: Scope) -> Iterator[tuple[OrderBrief | None, str]]:
    """The order and its date, if that is in scope."""
    try:
        order = decode_brief(case.input or "{}")
    except msgspec.DecodeError:  # it is parked as unreadable, and must still be listed
        order = None
    at_ms = case.accepted_us // 1000
    if order and order.placed_at:
        at_ms = min(at_ms, int(order.placed_at.timestamp() * 1000))
    if scope.since <= (date := local_time(at_ms, scope.zone))[:10] <= scope.until:
        yield order, date


def _order(
    case: CaseRow,
    order: OrderBrief | None,
    date: str,
    account: Account | None,
    paid: list[PaymentRow],
) -> Cells:
    row: Cells = {"order_id": case.id, "date": date, "phase": case.phase, "status": case.status}
    if not order:
        return row
    row |= {"method": order.payment.method, "currency": order.currency, "replaces": order.replaces}
    row["customer_id"] = order.customer and order.customer.id
    if not case.amount:
        return row
    moved = {
        "credited": account.credited_minor if account else 0,
        "charged": sum(payment.charged_minor for payment in paid),
        "refunded": sum(payment.refunded_minor for payment in paid),
    }
    sums = _sums(account.sold if account else _stated_parts(order, case.amount))
    return row | _amounts(sums | moved, order.currency)


def _stated_parts(order: OrderBrief, amount: str) -> list[Part]:
    """Of an order that was never sold, with all of its goods as one part."""

    def minor(stated: Decimal | None) -> int:
        return to_minor(stated, order.currency) if stated else 0

    parts = []
    for charge in charges_of(order):
        net = (
            minor(charge.amount) - minor(charge.discount) - minor(charge.tax) * order.taxes_included
        )
        parts.append(Part(0, "", 0, net, minor(charge.tax), kind=charge.kind))
    tax = minor(order.tax) - tax_of(parts) if order.tax else sum(minor(n.tax) for n in order.lines)
    goods = minor(Decimal(amount.partition(" ")[0])) - total_of(parts)
    return [*parts, Part(0, "", 0, goods - tax, tax)]


def _sums(parts: Iterable[Part]) -> dict[str, int]:
    sums = dict.fromkeys(("net", "tax", *CHARGES), 0)
    for part in parts:
        sums["net" if part.kind == "goods" else part.kind] += part.net_minor
        sums["tax"] += part.tax_minor
    return sums | {"total": sum(sums.values())}


def _amounts(sums: dict[str, int], currency: str) -> Cells:
    return {"currency": currency} | {name: format_minor(n, currency) for name, n in sums.items()}


def _by_rate(percent: str) -> Decimal:
    return Decimal(percent or "Infinity")
