"""Which of an order's lines its tax is on, and at what rate. What does not add up is left out."""

import re
from collections.abc import Sequence
from decimal import Decimal

from phaseboard.shop.imports.files import cells, columns
from phaseboard.shop.imports.files.details import Details
from phaseboard.shop.imports.files.sheet import Record
from phaseboard.shop.orders import totals
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.money import to_minor
from phaseboard.shop.storefronts.stated import Fields, refined

_PERCENT = re.compile(r"(?<![\d.,])(\d{1,2}(?:[.,]\d{1,6})?) ?%")


def with_taxes(
    order: Order, details: Details, rows: Sequence[Record], lines: Sequence[Record]
) -> Order:
    """`rows` are all of the order's, and `lines` those that gave its lines."""
    percents = [_percent_of(details, line) for line in lines]
    taxes = [_tax_of(details, line, order.currency) for line in lines]
    if (order.tax or "line_tax" in details.sheet.columns) and _may_leave(order, taxes):
        order = refined(order, [{} if tax is None else {"tax": tax} for tax in taxes]) or order
    if not order.tax:
        if any(percents):
            details.leave_out("tax_percent", "Tax is never worked out for you, so state it too.")
        return order
    tax = details.amount(rows, "shipping_tax", order.currency)
    if tax is not None and _minor(order):
        if not (better := refined(order, **_on_shipping(order, {"tax": tax}))):
            details.leave_out("shipping_tax", f"A shipping_tax of {tax} does not add up.")
        order = better or order
    if any(percents):
        return _with_rates(order, details, lines, percents)
    names = {row[field] for row in rows for field in columns.TAX_NAMES if field in row}
    named = [Decimal(m[1].replace(",", ".")) for name in names if (m := _PERCENT.search(name))]
    return _with_one_rate(order, named) if named else order


def _tax_of(details: Details, line: Record, currency: str) -> Decimal | None:
    if "line_tax" in line:
        return details.sheet.amount(line, "line_tax", currency)
    return Decimal(0) if details.flag(line, "taxable") is False else None


def _may_leave(order: Order, taxes: Sequence[Decimal | None]) -> bool:
    """Whether the rest of the tax has somewhere to go. The model cannot tell without prices."""
    rest = (order.tax or 0) - sum(filter(None, taxes))
    charges = sum(each.amount for each in totals.charges_of(order) if each.tax is None)
    return rest >= 0 and (None in taxes or rest <= charges)


def _percent_of(details: Details, line: Record) -> Decimal | None:
    def read(text: str) -> Decimal:
        cells.number(text, "tax_percent", None, "%")
        # 8.875 is no thousands of percent.
        return min(cells.readings(text)[0].values())

    return details.value([line], "tax_percent", read)


def _with_rates(
    order: Order, details: Details, lines: Sequence[Record], percents: list[Decimal | None]
) -> Order:
    amounts, why = _minor(order), "Its tax_percent does not fit its tax."
    is_marked = any("%" in line.get("tax_percent", "") for line in lines)
    if not is_marked and max(filter(None, percents)) < 1:
        # 0.2 is 20% if the tax is too much for any rate below 1%.
        rated = sum(amount for amount, p in zip(amounts, percents, strict=False) if p)
        if 0 < rated < 100 * to_minor(order.tax or Decimal(0), order.currency):
            percents = [percent and percent * 100 for percent in percents]
        elif "tax_percent" not in details.sheet.mapped:
            details.leave_out("tax_percent", why)
            return order
    can_check = amounts or all(line.tax is not None for line in order.lines)
    better = None
    if can_check and max(filter(None, percents)) < 100:
        better = refined(order, [{"tax_percent": percent} for percent in percents])
    if not better:
        details.leave_out("tax_percent", why)
    return better or order


def _with_one_rate(order: Order, named: list[Decimal]) -> Order:
    """Shopify names the order's taxes, and not what each is on. They may all be on everything."""
    amounts, percent = _minor(order), sum(named, Decimal(0))
    tax = to_minor(order.tax or Decimal(0), order.currency)
    goods = sum(n for n, line in zip(amounts, order.lines, strict=False) if line.tax is None)
    shipping = to_minor(order.shipping or Decimal(0), order.currency)
    rate = percent / (100 + percent * order.taxes_included)
    miss, with_shipping = min((abs((goods + shipping * n) * rate - tax), n) for n in (False, True))
    # Each tax on each line is rounded.
    if not amounts or miss * 2 > (len(order.lines) + 1) * len(named):
        return order
    rated = {"tax_percent": percent}
    changes = _on_shipping(order, rated) if with_shipping else {}
    return refined(order, [rated if n.tax is None else {} for n in order.lines], **changes) or order


def _on_shipping(order: Order, tax: Fields) -> Fields:
    charges = [vars(each) | (tax if each.kind == "shipping" else {}) for each in order.charges]
    if order.shipping:
        charges.insert(0, {"kind": "shipping", "amount": order.shipping} | tax)
    return {"shipping": None, "charges": charges}


def _minor(order: Order) -> list[int]:
    """What each line and charge comes to. Empty if the catalog is to give a price."""
    figures = totals.add_up_stated(order)
    return figures.amounts if figures else []
