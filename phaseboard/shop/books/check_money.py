"""Compares an order's payments, credits and entries, and each closed month with its figures."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import sqlalchemy as sa

from phaseboard.ext.sql import select
from phaseboard.shop.books.account import Account
from phaseboard.shop.books.findings import Finding
from phaseboard.shop.books.months import add_up_months
from phaseboard.shop.books.tables import CalendarRow, MonthRow, calendar, months
from phaseboard.shop.orders.money import describe_amount
from phaseboard.shop.orders.parts import EXCESS, decode_parts, tax_of, total_of
from phaseboard.shop.payment.tables import PaymentRow

# A ledger's name, and what is wrong in it.
Problems = Iterator[tuple[str, str]]


def check_given_up(payment: PaymentRow) -> Problems:
    if payment.held_minor and payment.dispute != "open":
        shown = partial(describe_amount, currency=payment.currency)
        charged, refunded = shown(payment.charged_minor), shown(payment.refunded_minor)
        yield "payments", f"It got no goods, but {charged} was charged and {refunded} refunded."


def check_sale(account: Account, total: str | None, confirmed: bool) -> Problems:
    """Of an order that stands. `total` is its case's."""
    shown = partial(describe_amount, currency=account.payment.currency)
    if (sale := shown(account.entries[0].total_minor)) != total:
        yield "books", f"Its total is {total}, but its sale is booked as {sale}."
    if account.payment.reversed and confirmed:
        yield "payments", "It is confirmed, but its payment is reversed."
    for payment in account.payments:
        yield from _payment(account, payment)

    came_in = sum(each.amount_minor + each.gift_minor for each in account.payments)
    claimed = sum(note.amount_minor for note in account.notes if note.state != "withdrawn")
    if claimed > came_in:
        yield "credits", f"They come to {shown(claimed)}, of {shown(came_in)} paid or owed."
    went_back = sum(note.amount_minor for note in account.notes if note.state == "paid")
    went_back += sum(each.disputed_minor for each in account.payments)
    undone = account.payment.reversed or any(e.kind == "reversal" for e in account.entries)
    if (left := total_of(account.left)) != came_in - went_back and not undone:
        moved = f"{shown(came_in)} came in and {shown(went_back)} went back"
        yield "payments", f"{moved}, but the books have {shown(left)} left."


def check_entries(account: Account, given_up: bool) -> Problems:
    """Of any order that was ever sold."""
    shown = partial(describe_amount, currency=account.payment.currency)
    for number, entry in enumerate(account.entries):
        parts = decode_parts(entry.parts)
        stated = entry.total_minor * (entry.kind != "received"), entry.tax_minor
        if entry.number != number:
            yield "books", f"Its entry number {number} is missing."
        elif stated != (total_of(parts), tax_of(parts)):
            yield "books", f"Its {entry.kind} of {entry.date} does not add up to its lines."
    sold, left = {part.number: part for part in account.sold}, account.left
    held = sum(each.held_minor for each in account.payments if not account.payment.passed_to)
    if given_up and total_of(left) > held:
        yield "books", f"It is given up, but {shown(total_of(left))} is still on the books."
    elif account.entries[0].total_minor and not total_of(left) and any(p.net_minor for p in left):
        amounts = f"{shown(-tax_of(left))} net and {shown(tax_of(left))} of tax"
        yield "books", f"It is fully credited, but {amounts} are left on its lines and charges."
    for part in left:
        if part.number == EXCESS:
            continue
        was = sold.get(part.number)
        for what in ("net", "tax"):
            had, has = (getattr(each, f"{what}_minor", 0) for each in (was, part))
            if not min(0, had) <= has <= max(0, had):
                name, gone = part.sku or part.kind, shown(had - has)
                yield "credits", f"{gone} of {what} went back on {name}, which had {shown(had)}."
    owed = account.unsettled_minor if account.is_invoice and account.payment.due_on else 0
    if account.payment.owed_minor != owed:
        listed = shown(account.payment.owed_minor)
        yield "invoices", f"It is listed as owing {listed}, but owes {shown(owed)} by the books."


def check_months(conn: sa.Connection) -> Iterator[Finding]:
    [state] = select(conn, CalendarRow, sa.select(calendar))
    closing = {(row.month, row.currency): row for row in select(conn, MonthRow, sa.select(months))}
    found = add_up_months(conn, until=max(state.closed, state.lapsed))
    present = {(row.month, row.currency): row for row in found if state.is_closed(row.month)}
    for month, currency in sorted(closing.keys() | present.keys()):
        then, now = (_figures(rows.get((month, currency))) for rows in (closing, present))
        if then != now:
            yield Finding("books", month, f"It was closed with {then}, and now has {now}.")


def _payment(account: Account, payment: PaymentRow) -> Problems:
    shown = partial(describe_amount, currency=payment.currency)
    amount, charged = shown(payment.amount_minor), shown(payment.charged_minor)
    refunded, by_card = shown(payment.refunded_minor), payment.method == "card"
    if payment.charged_minor != payment.amount_minor * by_card:
        yield "payments", f"Its {payment.method} payment is for {amount}, with {charged} charged."
    if payment.charged_minor and not payment.provider_id:
        yield "payments", f"{charged} was charged, but the provider's id for that is missing."
    if payment.refunded_minor > payment.charged_minor:
        yield "payments", f"{refunded} was refunded of {charged} charged."
    by_state = Counter[str]()
    for note in account.notes:
        by_state[note.state] += note.payouts.get(payment.id, 0)
    if by_card and by_state["paid"] > payment.refunded_minor:
        yield "credits", f"{shown(by_state['paid'])} is credited, but {refunded} was refunded."
    gone = by_state["paid"] + by_state["paying"]
    if payment.refunded_minor > gone and not account.payment.reversed:
        yield "credits", f"{refunded} was refunded, but {shown(gone)} is credited."


def _figures(row: MonthRow | None) -> str:
    if row is None:
        return "no entries"
    amounts = (row.total_minor, row.tax_minor, row.received_minor)
    total, tax, received = (describe_amount(minor, row.currency) for minor in amounts)
    return f"{row.entries:,} entries for {total} ({tax} of tax, {received} received)"
