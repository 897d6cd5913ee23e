"""Whether two reports are of the same order. They are compared on what both state.

One may have only totals where the other has each line's tax and each charge: an export beside a
webhook, or a stored order that was read with fewer details than its source gives now.
"""

import hashlib
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.totals import charges_of

# A report that leaves one of these out does not contradict one that has it.
_DETAILS = frozenset({
    "tax", "tax_percent", "discount_share", "options", "custom", "ships", "charges",
    "paid_at", "gift_card", "terms_days", "due_on",
    "shipping_method", "note", "reference", "company", "phone", "country",
})  # fmt: skip
_IN_SALE = ("discount", "shipping", "tax")


class _Totals(NamedTuple):
    off_goods: Decimal
    off_charges: Decimal
    charges: Decimal
    # With any rounding, which a report of totals has nowhere else to put.
    tax: Decimal


def sale_of(order: Order) -> tuple[object, ...]:
    """Its lines and money, on which two reports of one order must agree.

    Sources differ on whether free shipping is a discount or no charge, so only the balance counts.
    """
    off_goods, off_charges, charges, tax = _totals(order)
    return order.currency, _lines(order), charges - off_charges - off_goods, tax, order.total


def sale_names(order: Order) -> list[str]:
    """What a hold for this sale may be named, by how much of its discount is off the charges.

    The names of released holds are stored, so they must never change.
    """
    off_goods, off_charges, charges, tax = _totals(order)
    off, lines, names = off_goods + off_charges, _lines(order), []
    for moved in (0, off_charges, min(off, charges)):
        amounts = (
            Decimal(f"{n.normalize():f}") or None for n in (off - moved, charges - moved, tax)
        )
        names.append(f"sale:{fingerprint((order.currency, lines, *amounts, order.total))}")
    return names


def only_moved_on(known: Order, said: Order) -> bool:
    """Whether they differ in nothing but how far the order has come."""
    may_differ: dict[str, Any] = dict.fromkeys(("source_status", *_IN_SALE), True)
    if "card" not in (known.payment.method, said.payment.method):
        may_differ["payment"] = {"method", "token", "paid"}
    one, other = (o.model_dump(exclude=may_differ, exclude_defaults=True) for o in (known, said))
    return sale_of(known) == sale_of(said) and _agree(one, other)


def fingerprint(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _agree(one: dict[str, Any], other: dict[str, Any]) -> bool:
    for name in one.keys() | other.keys():
        mine, theirs = one.get(name), other.get(name)
        if mine == theirs or (name in _DETAILS and None in (mine, theirs)):
            continue
        if name in ("lines", "charges"):
            same = len(one[name]) == len(other[name]) and all(map(_agree, one[name], other[name]))
        else:
            same = name in ("payment", "ship_to", "customer") and _agree(mine or {}, theirs or {})
        if not same:
            return False
    return True


def _lines(order: Order) -> list[tuple[str, int, str, str]]:
    return sorted((n.sku, n.quantity, str(n.unit_price), str(n.discount)) for n in order.lines)


def _totals(order: Order) -> _Totals:
    charges = charges_of(order)
    rounding = _sum(each.amount for each in charges if each.kind == "rounding")
    itemised_tax = _sum(n.tax for n in order.lines) + _sum(each.tax for each in charges)
    return _Totals(
        order.discount or _sum(line.discount_share for line in order.lines),
        _sum(each.discount for each in charges),
        _sum(each.amount for each in charges) - rounding,
        (order.tax or itemised_tax) + rounding,
    )


def _sum(amounts: Iterable[Decimal | None]) -> Decimal:
    return sum(filter(None, amounts), Decimal(0))
