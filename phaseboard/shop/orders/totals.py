"""How an order's amounts add up. Intake, pricing and the books all go through here.

What a line or a charge states for itself is kept. Only the rest of a total is spread.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from phaseboard import Invalid
from phaseboard.shop.orders.brief import ChargeBrief, LineBrief, OrderBrief
from phaseboard.shop.orders.money import (
    MAX_MINOR,
    MAX_PLACES,
    allocate,
    exact_minor,
    format_minor,
    to_minor,
)

if TYPE_CHECKING:
    from phaseboard.shop.orders.model import Charge, Line, Order


class Figures(NamedTuple):
    """In minor units. `amounts` and `taxes` have the lines, and then the charges."""

    # After every discount, and with tax only where prices include it.
    amounts: list[int]
    taxes: list[int]
    total: int


def line_minor(line: "Line", unit_price: Decimal, currency: str) -> int:
    """Quantity times price, rounded half up, less the line's own discount."""
    minor = to_minor(unit_price, currency, line.quantity)
    return _less(minor, line.discount, line.sku, "line", currency) if line.discount else minor


def charges_of(order: "Order | OrderBrief") -> "list[Charge | ChargeBrief]":
    """`shipping` is short for a charge that states nothing but its amount."""
    return [*([ChargeBrief("shipping", order.shipping)] if order.shipping else ()), *order.charges]


def add_up(order: "Order | OrderBrief", lines_minor: Sequence[int], volume: int = 0) -> Figures:
    """Given each line less its own discount. Refuses amounts that disagree."""
    currency, charges = order.currency, charges_of(order)
    amounts = _discounted(order, lines_minor, volume)
    for charge in charges:
        minor = exact_minor(charge.amount, currency)
        amounts.append(_less(minor, charge.discount, charge.kind, "charge", currency))
    taxes = _taxes(order, [*order.lines, *charges], amounts)
    total = sum(amounts) + (0 if order.taxes_included else sum(taxes))
    if total < 0:
        raise Invalid("total_negative", "The rounding is more than the rest of the order.")
    if total + sum(lines_minor) - sum(amounts[: len(lines_minor)]) >= MAX_MINOR:
        most = format_minor(MAX_MINOR, currency)
        raise Invalid("total_too_large", f"An order must come to less than {most} {currency}.")
    figures = Figures(amounts, taxes, total)
    if order.total is not None and exact_minor(order.total, currency) != total:
        raise _mismatch(order, order.total, sum(lines_minor) - volume, figures)
    if (gift := order.payment.gift_card) and exact_minor(gift, currency) > total:
        pays = format_minor(exact_minor(gift, currency), currency)
        message = f"The gift card pays {pays}, of a total of {format_minor(total, currency)}."
        raise Invalid("gift_card_too_large", message)
    return figures


def add_up_stated(order: "Order") -> Figures | None:
    """At the order's own prices. None if the catalog is to give one."""
    priced = [
        line_minor(line, line.unit_price, order.currency)
        for line in order.lines
        if line.unit_price is not None
    ]
    return add_up(order, priced) if len(priced) == len(order.lines) else None


def _less(minor: int, discount: Decimal | None, name: str, kind: str, currency: str) -> int:
    off = exact_minor(discount, currency)
    if off and off > minor:
        raise Invalid(
            "discount_too_large",
            f"The discount of {format_minor(off, currency)} on {name} is more than "
            f"the {kind}'s {format_minor(minor, currency)}.",
        )
    return minor - off


def _discounted(order: "Order | OrderBrief", lines_minor: Sequence[int], volume: int) -> list[int]:
    """Each line, less its share of the volume discount and of the order's."""
    currency, amounts = order.currency, list(lines_minor)
    lines: Sequence[Line | LineBrief] = order.lines
    stated = [(i, line) for i, line in enumerate(lines) if line.discount_share is not None]
    for index, line in stated:
        amounts[index] = _less(amounts[index], line.discount_share, line.sku, "line", currency)
    shared = sum(lines_minor) - sum(amounts)
    if volume:
        earners = [i for i, line in enumerate(lines) if line.unit_price is None]
        _take_off(amounts, earners, volume, currency)
    if order.discount and (rest := exact_minor(order.discount, currency) - shared):
        others = sorted(set(range(len(amounts))) - {index for index, _ in stated})
        if rest < 0 or not others:
            raise Invalid(
                "discount_mismatch",
                f"The discount is {format_minor(shared + rest, currency)}, but the lines' shares "
                f"of it come to {format_minor(shared, currency)}.",
            )
        _take_off(amounts, others, rest, currency)
    return amounts


def _take_off(amounts: list[int], indexes: list[int], off: int, currency: str) -> None:
    weights = [amounts[index] for index in indexes]
    if off > sum(weights):
        raise Invalid(
            "discount_too_large",
            f"The discount of {format_minor(off, currency)} is more than "
            f"the goods, which come to {format_minor(sum(weights), currency)}.",
        )
    for index, share in zip(indexes, allocate(off, weights), strict=True):
        amounts[index] -= share


def _taxes(
    order: "Order | OrderBrief",
    taxed: "list[Line | LineBrief | Charge | ChargeBrief]",
    amounts: list[int],
) -> list[int]:
    currency = order.currency
    taxes = [exact_minor(each.tax, currency) if each.tax else 0 for each in taxed]
    rest = exact_minor(order.tax, currency) - sum(taxes) if order.tax else 0
    rated = {i: each.tax_percent for i, each in enumerate(taxed) if each.tax_percent}
    if not (rest or rated or any(taxes)):
        return taxes
    rates = {i: rate for i, rate in rated.items() if taxed[i].tax is None and amounts[i] > 0}
    silent = [i for i, each in enumerate(taxed) if each.tax is None and each.tax_percent is None]
    lines = [index for index in silent if index < len(order.lines)]
    if rates and (not order.tax or any(amounts[index] for index in lines)):
        raise Invalid(
            "tax_needed",
            "Tax is never worked out for you. Beside each tax_percent state the tax, or else "
            "state the order's tax and a tax_percent on every line.",
        )
    if rest < 0 or (rest and not (rates or silent)):
        raise Invalid(
            "tax_mismatch",
            f"The tax is {format_minor(sum(taxes) + rest, currency)}, but that of the lines and "
            f"charges comes to {format_minor(sum(taxes), currency)}.",
        )
    if rest:
        goods = sum(amounts[index] for index in lines)
        # Charges bear only what the goods cannot.
        bearers = lines if goods >= (rest if order.taxes_included else 1) else silent
        weights = {i: max(amounts[i], 0) for i in bearers}
        if rates:
            weights = {i: _weight(amounts[i], r, order.taxes_included) for i, r in rates.items()}
        for index, share in zip(weights, allocate(rest, list(weights.values())), strict=True):
            taxes[index] = share
    for amount, tax in zip(amounts, taxes, strict=True) if order.taxes_included else ():
        if tax > max(amount, 0):
            whole = (sum(amounts), sum(taxes)) if sum(taxes) > sum(amounts) else (amount, tax)
            gross, included = (format_minor(minor, currency) for minor in whole)
            raise Invalid("tax_too_large", f"A sum of {gross} cannot include {included} of tax.")
    return taxes


def _weight(amount: int, percent: Decimal, included: bool) -> int:
    return int(amount * percent * 10 ** (2 * MAX_PLACES) / (100 + percent * included))


def _mismatch(order: "Order | OrderBrief", stated: Decimal, goods: int, found: Figures) -> Invalid:
    currency, count = order.currency, len(order.lines)
    parts = {"goods": goods, "discount": goods - sum(found.amounts[:count]), "shipping": 0}
    for charge, minor in zip(charges_of(order), found.amounts[count:], strict=True):
        parts[charge.kind] = parts.get(charge.kind, 0) + minor
    parts["tax included" if order.taxes_included else "tax"] = sum(found.taxes)
    listed = ", ".join(f"{name} {format_minor(n, currency)}" for name, n in parts.items())
    return Invalid(
        "total_mismatch",
        f"The stated total is {format_minor(exact_minor(stated, currency), currency)}, but the "
        f"order comes to {format_minor(found.total, currency)} ({listed}).",
    )
