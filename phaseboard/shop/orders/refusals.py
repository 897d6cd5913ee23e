"""What the order agents make of a tool's refusal."""

from phaseboard import Park, Reason, Refused, Violation
from phaseboard.shop.orders.model import Order


def turned_down(order: Order, refusal: Refused) -> Reason:
    """Why the order fails. One that was prepaid, or replaces another, parks instead."""
    if isinstance(refusal, Violation):
        raise refusal  # our own mistake, which is no reason to lose the sale
    if order.difference is not None:  # the sale that it was to replace still stands
        return Reason(code=refusal.code, message=refusal.message)
    if order.payment.method == "prepaid":
        paid = "has already paid" if order.payment.paid else "may have paid by now"
        raise Park(refusal.code, f"{refusal.message} The customer {paid}.")
    if order.replaces and refusal.code != "declined":
        raise Park(refusal.code, f"{refusal.message} The order that it replaces is cancelled.")
    return Reason(code=refusal.code, message=refusal.message)
