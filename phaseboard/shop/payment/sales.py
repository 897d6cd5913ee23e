"""What an order's payment must come to, and the day under which its sale is booked."""

from datetime import date, datetime, timedelta

from msgspec.structs import replace

from phaseboard import Case
from phaseboard.shop.books.entries import draft_sale
from phaseboard.shop.books.months import local_time
from phaseboard.shop.books.tables import EntryRow
from phaseboard.shop.orders.brief import OrderBrief
from phaseboard.shop.orders.money import exact_minor
from phaseboard.shop.orders.pricing import Priced
from phaseboard.shop.orders.workflow import order_brief
from phaseboard.shop.payment.ledger import Change, objection
from phaseboard.shop.payment.tables import PaymentRow
from phaseboard.shop.settings import ShopSettings


def due_minor(order: OrderBrief, priced: Priced) -> int:
    """What its method of payment collects. A revision of a sale collects only the difference."""
    whole = priced.total_minor
    if order.difference is not None:
        whole = max(0, exact_minor(order.difference, order.currency))
    return whole - exact_minor(order.payment.gift_card, order.currency)


def sale_entry(case: Case, priced: Priced, settings: ShopSettings) -> EntryRow:
    """Dated by when it was paid or invoiced at its source, if it says, and otherwise now."""
    order, at = order_brief(case), None
    if order.replaces or order.payment.method == "card":
        pass
    elif order.payment.paid or order.source_status:
        at = order.payment.paid_at or order.placed_at
    elif isinstance(said := case.signal("paid"), str):
        at = datetime.fromisoformat(said)
    at_ms = min(case.now_ms, int(at.timestamp() * 1000)) if at else case.now_ms
    return draft_sale(case.id, case.run, order, priced, local_time(at_ms, str(settings.timezone)))


def recording(case: Case, priced: Priced, settings: ShopSettings) -> Change:
    """Records what was invoiced or paid elsewhere. A revision is booked as it takes over."""
    order, sale = order_brief(case), sale_entry(case, priced, settings)
    amount_minor = due_minor(order, priced)

    def record(row: PaymentRow) -> PaymentRow:
        if objection(row, amount_minor):
            return row
        row = replace(row, amount_minor=amount_minor)
        if order.payment.method == "invoice" and not row.due_on and order.difference is None:
            row.invoiced_on, row.owed_minor = sale.date[:10], amount_minor
            row.due_on = due_on(order, row.invoiced_on, settings)
        return row

    return Change.of(case, record, sale if order.difference is None else None)


def due_on(order: OrderBrief, invoiced_on: str, settings: ShopSettings) -> str:
    days = settings.invoice_days if order.payment.terms_days is None else order.payment.terms_days
    return str(order.payment.due_on or date.fromisoformat(invoiced_on) + timedelta(days))
