"""Records the money that comes for an invoice."""

from datetime import date, timedelta
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from phaseboard import Case, Conflict, Invalid, client
from phaseboard.ext.cases import Outbox
from phaseboard.shop.books.account import Account, account_of
from phaseboard.shop.books.entries import book
from phaseboard.shop.books.months import local_time
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.invoices.receivables import invoice_answer
from phaseboard.shop.orders.model import Day, Id
from phaseboard.shop.orders.money import SignedAmount, describe_amount, exact_minor, format_minor
from phaseboard.shop.orders.register import order_key

# An earlier date is a mistyped year, which could never be taken off the books.
EARLIEST_DEPOSIT = timedelta(days=366)


class Remittance(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: Id = Field(description="Your name for it, such as the bank's reference.")
    amount: SignedAmount = Field(description="Below zero, it was paid back, or entered in error.")
    received_on: Day | None = Field(None, description="Today, if left out.")


def receive(
    conn: sa.Connection, outbox: Outbox, case: Case, given: Remittance, zone: ZoneInfo, actor: str
) -> client.Invoice:
    account = _invoice(conn, outbox, case.id, case.run)
    order_id, currency = account.payment.order_id, account.payment.currency
    minor, now = exact_minor(given.amount, currency), local_time(outbox.now_ms, str(zone))
    for earlier in account.receipts:
        if earlier.id == given.id:
            if earlier.total_minor != minor:
                was = describe_amount(earlier.total_minor, currency)
                raise Conflict("id_taken", f"The payment {given.id!r} was recorded as {was}.")
            return invoice_answer(account)
    if not minor:
        raise Invalid("invalid_request", "A payment needs an amount other than zero.")
    if (day := str(given.received_on or now[:10])) > now[:10]:
        raise Invalid("invalid_request", f"Money cannot have been received on {day}, after today.")
    if day < str(date.fromisoformat(sold := account.payment.invoiced_on or day) - EARLIEST_DEPOSIT):
        message = f"{day} is over a year before the invoice of {sold}. Check the year."
        raise Invalid("invalid_request", message)
    if minor > 0 and minor > account.unsettled_minor:
        owed = describe_amount(max(0, account.unsettled_minor), currency)
        raise Conflict("beyond_invoice", f"Order {order_id} has {owed} left to pay.")
    if -minor > account.received_minor:
        had = describe_amount(account.received_minor, currency)
        raise Conflict("beyond_invoice", f"Only {had} has been received for order {order_id}.")

    at = now if day == now[:10] else f"{day} 00:00:00"
    entry = book(conn, account.next_entry("received", given.id, minor), outbox.now_ms, at)
    account.entries.append(entry)
    account.receipts.append(entry)
    account.save_owed(conn)
    event = {"type": "payment_received", "id": given.id, "currency": currency}
    outbox.note(order_key(order_id), actor, event | {"amount": format_minor(minor, currency)})
    return invoice_answer(account)


def _invoice(conn: sa.Connection, outbox: Outbox, order_id: str, run: int) -> Account:
    """A customer may quote an order that has since been revised."""
    Warehouse(conn, outbox, [order_id])  # the order's lock guards its account
    account = account_of(conn, order_id, run)
    if account and account.payment.passed_to:
        return _invoice(conn, outbox, account.payment.holder, account.payment.holder_run)
    if not account:
        raise Conflict("not_invoiced", f"Order {order_id} has not been invoiced.")
    if not account.is_invoice:
        message = f"Order {order_id} is not invoiced: its method is {account.payment.method}."
        raise Conflict("not_invoiced", message)
    return account
