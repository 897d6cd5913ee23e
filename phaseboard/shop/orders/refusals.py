"""What the order agents make of a tool's refusal."""

from phaseboard.contracts.errors import Refused
from phaseboard.contracts.interrupts import Park
from phaseboard.contracts.rules import Violation
from phaseboard.phases.case import Reason
from phaseboard.shop.orders.model import Order


def turned_down(order: Order, refusal: Refused) -> Reason:
    """Why the order fails. One whose money is out of our hands goes to a person instead."""
    if isinstance(refusal, Violation):
        raise refusal  # our own mistake, which is no reason to lose the sale
    if order.payment.method == "prepaid":
        paid = "has already paid" if order.payment.paid else "may have paid by now"
        raise Park(refusal.code, f"{refusal.message} The customer {paid}.")
    if order.replaces and refusal.code != "declined":
        raise Park(refusal.code, f"{refusal.message} The order that it replaces is cancelled.")
    return Reason(code=refusal.code, message=refusal.message)
