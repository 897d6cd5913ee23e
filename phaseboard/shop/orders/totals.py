"""How an order's amounts add up. Intake and pricing both go through here."""

from decimal import Decimal
from typing import TYPE_CHECKING

from phaseboard import Invalid
from phaseboard.shop.orders.money import MAX_MINOR, exact_minor, format_minor, to_minor

if TYPE_CHECKING:
    from phaseboard.shop.orders.model import Line, Order


def line_minor(line: "Line", unit_price: Decimal, currency: str) -> int:
    """Quantity times price, rounded half up, less the line's own discount."""
    minor = to_minor(unit_price, currency, line.quantity)
    if line.discount:
        off = exact_minor(line.discount, currency)
        if off > minor:
            raise Invalid(
                "discount_too_large",
                f"The discount of {format_minor(off, currency)} on {line.sku} is more than "
                f"the line's {format_minor(minor, currency)}.",
            )
        minor -= off
    return minor


def stated_minor(order: "Order") -> tuple[int, int, int]:
    """The order's own discount, shipping and tax."""
    currency = order.currency
    return (
        exact_minor(order.discount, currency) if order.discount else 0,
        exact_minor(order.shipping, currency) if order.shipping else 0,
        exact_minor(order.tax, currency) if order.tax else 0,
    )


def total_minor(order: "Order", goods: int) -> int:
    """What the customer owes if the goods come to `goods`. Refuses amounts that disagree."""
    currency = order.currency
    discount, shipping, tax = stated_minor(order)
    if discount > goods:
        raise Invalid(
            "discount_too_large",
            f"The discount of {format_minor(discount, currency)} is more than "
            f"the goods, which come to {format_minor(goods, currency)}.",
        )
    total = goods - discount + shipping + (0 if order.taxes_included else tax)
    if tax > total:
        raise Invalid(
            "tax_too_large",
            f"A total of {format_minor(total, currency)} cannot include "
            f"{format_minor(tax, currency)} of tax.",
        )
    if total + discount >= MAX_MINOR:
        raise Invalid(
            "total_too_large",
            f"An order must come to less than {format_minor(MAX_MINOR, currency)} {currency}.",
        )
    if order.total is not None and exact_minor(order.total, currency) != total:
        parts = {"goods": goods, "discount": discount, "shipping": shipping}
        parts["tax included" if order.taxes_included else "tax"] = tax
        listed = ", ".join(f"{name} {format_minor(n, currency)}" for name, n in parts.items())
        stated = format_minor(exact_minor(order.total, currency), currency)
        raise Invalid(
            "total_mismatch",
            f"The stated total is {stated}, but the order comes to "
            f"{format_minor(total, currency)} ({listed}).",
        )
    return total
