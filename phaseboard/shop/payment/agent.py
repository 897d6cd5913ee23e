"""The payment agent: charges or records an order's payment, and reverses it if need be."""

from datetime import timedelta

from phaseboard import Case, Refused, Tools, Undo, Wait
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.refusals import turned_down
from phaseboard.shop.orders.workflow import Paid, Reversed, ThisOrder, order_brief
from phaseboard.shop.payment.tools import charge_card, owed_on, record_payment, reverse_payment
from phaseboard.shop.refunds.tools import count_refunds_in_flight
from phaseboard.shop.settings import ShopSettings

REFUND_WAIT_SECONDS = 1


async def collect(case: Case[Order], tools: Tools) -> Paid:
    order, owed = order_brief(case), owed_on(case)
    method = order.payment.method
    if not (order.payment.paid or order.source_status or case.signal("paid")):
        raise _wait_or_expire(case, tools.use(ShopSettings).unpaid_days)
    if method != "card" or not owed.amount_minor:
        await tools.call(record_payment, owed)
        return Paid(method=method)
    try:
        moved = await tools.call(charge_card, owed)
    except Refused as refusal:
        return Paid(method=method, reason=turned_down(case.input, refusal))
    return Paid(method=method, charged_minor=moved.charged_minor)


async def reverse(case: Case[Order], tools: Tools) -> Reversed:
    """Give back what refunds have not. Those that are with the provider must be answered first."""
    if await tools.call(count_refunds_in_flight, ThisOrder()):
        raise Wait("payment", REFUND_WAIT_SECONDS)
    moved = await tools.call(reverse_payment, ThisOrder())
    return Reversed(refunded_minor=moved.refunded_minor)


def _wait_or_expire(case: Case[Order], days: int) -> Wait | Undo:
    if not days:
        return Wait("payment")
    if (left := case.entered_at + timedelta(days) - case.now) > timedelta():
        return Wait("payment", left.total_seconds())
    return Undo("payment_expired", f"It was not marked paid within {days} days.")
