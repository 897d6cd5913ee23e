"""The credits that an order has had, as they pass to its revision."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from phaseboard.shop.orders.parts import Part, combined, negated, take_amount, total_of

# A SKU, or a kind of charge.
_Item = tuple[str, str]


def carried_minor(sold: list[Part], credited: list[Part], revised: list[Part]) -> int:
    """Of what has gone back, that which still counts against the revised order."""
    worth = sum(minor for minor, _ in _carried(sold, credited, revised).values())
    return max(0, min(worth, total_of(revised)))


def carried_parts(
    sold: list[Part], credited: list[Part], revised: list[Part], amount_minor: int
) -> list[Part]:
    """That amount, taken first from the goods and charges that it was given for."""
    if not 0 < amount_minor < total_of(revised):
        return take_amount(revised, amount_minor)
    taken, items = [], _by_item(revised)
    for item, (minor, units) in _carried(sold, credited, revised).items():
        minor = max(0, min(minor, total_of(items[item]), amount_minor))
        amount_minor -= minor
        taken += [replace(part, quantity=0) for part in take_amount(items[item], minor)]
        for part in items[item]:
            some = max(0, min(units, part.quantity))
            taken.append(replace(part, quantity=some, net_minor=0, tax_minor=0, discount_minor=0))
            units -= some
    return combined(taken, take_amount(combined(revised, negated(taken)), amount_minor))


def _carried(
    sold: list[Part], credited: list[Part], revised: list[Part]
) -> dict[_Item, tuple[int, int]]:
    """Money and units. What was refunded by name and is now dropped is not paid for again."""
    before, after, carried = _by_item(sold), _by_item(revised), {}
    for item, parts in _by_item(credited).items():
        minor, units = total_of(parts), _units(parts)
        dropped, worth = 0, total_of(before[item]) - total_of(after[item])
        if bought := _units(before[item]):
            dropped = max(0, min(units, bought - _units(after[item])))
            worth = -(-total_of(before[item]) * dropped // bought)
        carried[item] = minor - max(0, min(minor, worth)), units - dropped
    return carried


def _by_item(parts: Iterable[Part]) -> defaultdict[_Item, list[Part]]:
    found = defaultdict[_Item, list[Part]](list)
    for part in parts:
        found[part.kind, part.sku].append(part)
    return found


def _units(parts: list[Part]) -> int:
    return sum(part.quantity for part in parts)
