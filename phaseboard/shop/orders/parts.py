"""An order's money, line by line and charge by charge, and taking some of it back.

Each credit takes from what is left, so the last one takes the rest, and no cent is lost.
"""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Literal

import msgspec
from msgspec.structs import replace

from phaseboard.shop.orders import totals
from phaseboard.shop.orders.brief import ChargeKind, LineBrief, OrderBrief
from phaseboard.shop.orders.model import Line, Order
from phaseboard.shop.orders.money import allocate, exact_minor, scaled
from phaseboard.shop.orders.pricing import Priced

# The number of a part that is none of the order's, as when a dispute takes more than was left.
EXCESS = 0
_FINE = 10**9


class Part(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A line or a charge, or some of one. They are numbered from 1, with the lines first."""

    number: int
    sku: str
    quantity: int
    net_minor: int  # after discounts, and without tax
    tax_minor: int = 0
    discount_minor: int = 0  # as the prices are stated, with or without tax
    tax_percent: str = ""
    kind: Literal["goods"] | ChargeKind = "goods"

    @property
    def total_minor(self) -> int:
        return self.net_minor + self.tax_minor


decode_parts = msgspec.json.Decoder(list[Part]).decode


def encode_parts(parts: Sequence[Part]) -> str:
    return msgspec.json.encode(parts).decode()


def parts_of(order: Order | OrderBrief, priced: Priced) -> list[Part]:
    currency, included = order.currency, order.taxes_included
    amounts, taxes, _ = totals.add_up(order, priced.lines_minor, priced.volume_discount_minor)
    lines: Sequence[Line | LineBrief] = order.lines
    parts = []
    for index, line in enumerate(lines):
        amount, tax = amounts[index], taxes[index]
        off = priced.lines_minor[index] - amount + exact_minor(line.discount, currency)
        net, percent = amount - tax * included, _percent(line.tax_percent)
        parts.append(Part(index + 1, line.sku, line.quantity, net, tax, off, percent))
    for index, charge in enumerate(totals.charges_of(order), len(parts)):
        net, off = amounts[index] - taxes[index] * included, exact_minor(charge.discount, currency)
        percent = _percent(charge.tax_percent)
        parts.append(Part(index + 1, "", 0, net, taxes[index], off, percent, charge.kind))
    return parts


def total_of(parts: Iterable[Part]) -> int:
    return sum(part.net_minor + part.tax_minor for part in parts)


def tax_of(parts: Iterable[Part]) -> int:
    return sum(part.tax_minor for part in parts)


def units_in_parts(parts: Iterable[Part]) -> dict[str, int]:
    units: dict[str, int] = {}
    for part in parts:
        if part.quantity:
            units[part.sku] = units.get(part.sku, 0) + part.quantity
    return units


def combined(*lists: Iterable[Part]) -> list[Part]:
    """Summed by number, without those that come to nothing."""
    sums: dict[int, Part] = {}
    for part in (part for parts in lists for part in parts):
        if (so_far := sums.get(part.number)) is None:
            sums[part.number] = replace(part)
            continue
        so_far.quantity += part.quantity
        so_far.net_minor += part.net_minor
        so_far.tax_minor += part.tax_minor
        so_far.discount_minor += part.discount_minor
    return [
        part
        for _, part in sorted(sums.items())
        if part.quantity or part.net_minor or part.tax_minor or part.discount_minor
    ]


def negated(parts: Iterable[Part]) -> list[Part]:
    return [
        replace(
            part,
            quantity=-part.quantity,
            net_minor=-part.net_minor,
            tax_minor=-part.tax_minor,
            discount_minor=-part.discount_minor,
        )
        for part in parts
    ]


def take_amount(left: Sequence[Part], amount_minor: int) -> list[Part]:
    """In proportion from each. All of the money takes the units along."""
    beyond = amount_minor - total_of(left)
    if amount_minor > 0 and beyond < 0:
        return combined(_slices(left, amount_minor))
    if amount_minor > 0:
        return combined(left, [_excess(beyond)])
    return combined([_excess(amount_minor)])


def take_units(left: Sequence[Part], units: int) -> list[Part]:
    """Units of the lines of one SKU, at the average of what is left of those lines."""
    whole = sum(part.quantity for part in left)
    if units >= whole:
        return list(left)
    taken = _slices(left, max(0, total_of(left)) * units // whole)
    for part, piece in zip(left, taken, strict=True):
        piece.discount_minor = scaled(part.discount_minor, units, whole)
    for part, piece in zip(left, taken, strict=True):
        piece.quantity = min(units, part.quantity)
        units -= piece.quantity
    return combined(taken)


def _slices(left: Sequence[Part], amount_minor: int) -> list[Part]:
    shares = allocate(amount_minor, [max(0, part.total_minor) for part in left])
    pieces, exact, rounded = [], 0, 0
    for part, share in zip(left, shares, strict=True):
        whole = part.total_minor if share else 1
        # Rounded as a running sum, or many small lines would all round the same way.
        exact += part.tax_minor * share * _FINE // whole
        rounded += (tax := scaled(exact, 1, _FINE) - rounded)
        off = scaled(part.discount_minor, share, whole)
        pieces.append(
            replace(part, quantity=0, net_minor=share - tax, tax_minor=tax, discount_minor=off)
        )
    return pieces


def _excess(amount_minor: int) -> Part:
    return Part(EXCESS, "", 0, amount_minor, kind="fee")


def _percent(percent: Decimal | None) -> str:
    return "" if percent is None else str(percent)
