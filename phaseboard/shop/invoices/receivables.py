"""Who owes what, and since when."""

from datetime import date
from typing import Any, Literal

import sqlalchemy as sa

from phaseboard import client
from phaseboard.ext.sql import Page
from phaseboard.shop.books.account import Account
from phaseboard.shop.books.tables import entries
from phaseboard.shop.orders.money import format_minor
from phaseboard.shop.payment.tables import UNSETTLED, payments

# An invoice is overpaid if it was credited or cancelled after its money came.
Standing = Literal["owed", "overdue", "overpaid"]
MAX_DEBTORS = 200

_invoice, _sale = payments.c, entries.c
_WITH_SALES = payments.join(
    entries,
    (_sale.order_id == _invoice.order_id)
    & (_sale.number == 0)
    & (_invoice.id == _sale.order_id + "/" + sa.cast(_sale.run, sa.Text)),
)


def page_of_receivables(
    conn: sa.Connection,
    today: date,
    standing: Standing,
    customer: str | None,
    cursor: str | None,
    limit: int,
) -> Page[client.Receivable]:
    """By due date, oldest first."""
    query = sa.select(payments, _sale.total_minor, _sale.customer_id, _sale.customer_name)
    query = query.select_from(_WITH_SALES).where(*_having(standing, today))
    if customer:
        names = (sa.func.lower(_sale.customer_id), sa.func.lower(_sale.customer_name))
        query = query.where(sa.func.lower(customer).in_(names))
    if cursor:
        query = query.where(sa.tuple_(_invoice.due_on, _invoice.id) > (cursor[:10], cursor[10:]))
    found = conn.execute(query.order_by(_invoice.due_on, _invoice.id).limit(limit + 1)).all()
    page = Page.cut(found, limit, lambda row: f"{row.due_on}{row.id}")
    return Page([_receivable(row, today) for row in page.items], page.next)


def debts(conn: sa.Connection, today: date) -> client.Debts:
    late = sa.case((_invoice.due_on < str(today), _invoice.owed_minor), else_=0)
    sums = (sa.func.count(), owed := sa.func.sum(_invoice.owed_minor), sa.func.sum(late))
    query = sa.select(_invoice.currency, *sums, sa.func.min(_invoice.invoiced_on))
    query = query.where(*_having("owed", today)).group_by(_invoice.currency)
    # Customers with no id are told apart by name.
    who = (_sale.customer_id, sa.case((_sale.customer_id.is_(None), _sale.customer_name)))
    each = query.add_columns(_sale.customer_id, sa.func.max(_sale.customer_name))
    each = each.select_from(_WITH_SALES).group_by(*who).order_by(owed.desc(), *who)
    return {
        "totals": [_debt(*row) for row in conn.execute(query.order_by(_invoice.currency))],
        "customers": [
            {**_debt(*row[:-2]), "customer_id": row[-2], "customer_name": row[-1]}
            for row in conn.execute(each.limit(MAX_DEBTORS))
        ],
    }


def invoice_answer(account: Account) -> client.Invoice:
    payment, currency = account.payment, account.payment.currency
    return {
        "order_id": payment.order_id,
        "currency": currency,
        "invoiced_on": payment.invoiced_on,
        "due_on": payment.due_on,
        "received": format_minor(account.received_minor, currency),
        "owed": format_minor(account.unsettled_minor, currency) if payment.due_on else None,
        "payments": [
            {
                "id": str(entry.id),
                "received_on": (entry.own_date or entry.date)[:10],
                "amount": format_minor(entry.total_minor, currency),
            }
            for entry in account.receipts
        ],
    }


def _having(standing: Standing, today: date) -> list[Any]:
    owed = _invoice.owed_minor
    late = [_invoice.due_on < str(today)] if standing == "overdue" else []
    return [UNSETTLED, owed < 0 if standing == "overpaid" else owed > 0, *late]


def _receivable(row: sa.Row[Any], today: date) -> client.Receivable:
    late = (today - date.fromisoformat(row.due_on)).days
    return {
        "id": row.order_id,
        "customer_id": row.customer_id,
        "customer_name": row.customer_name,
        "currency": row.currency,
        "total": format_minor(row.total_minor, row.currency),
        "owed": format_minor(row.owed_minor, row.currency),
        "invoiced_on": row.invoiced_on,
        "due_on": row.due_on,
        "days_overdue": max(0, late) if row.owed_minor > 0 else 0,
    }


def _debt(currency: str, count: int, owed: int, overdue: int, since: str) -> client.Debt:
    return {
        "currency": currency,
        "invoices": count,
        "owed": format_minor(int(owed), currency),
        "overdue": format_minor(int(overdue), currency),
        "since": since,
    }
