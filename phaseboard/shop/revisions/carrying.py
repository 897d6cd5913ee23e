"""The credits that an order has had, as they pass to its revision."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from phaseboard.shop.orders.parts import Part, combined, negated, take_amount, total_of

# A group of lines, or a kind of charge.
_Item = int | str | None


def carry_credits(
    sold: list[Part],
    credited: list[Part],
    groups: Sequence[int],
    revised: list[Part],
    continued: Sequence[int | None],
) -> list[Part]:
    """What still counts against `revised`, first on the lines and charges that it was given for.

    `groups` and `continued` are as `match_lines` gives them.
    """
    before, after = _by_item(sold, groups), _by_item(revised, continued)
    taken, rest = [], 0
    for item, parts in _by_item(credited, groups).items():
        minor, units = _still_counts(parts, before[item], after[item])
        here = max(0, min(minor, total_of(after[item])))
        taken += [replace(part, quantity=0) for part in take_amount(after[item], here)]
        rest += minor - here
        for part in after[item]:
            some = max(0, min(units, part.quantity))
            taken.append(replace(part, quantity=some, net_minor=0, tax_minor=0, discount_minor=0))
            units -= some
    if total_of(taken) + rest >= total_of(revised) > 0:
        return revised
    left = combined(revised, negated(taken))
    return combined(taken, take_amount(left, max(0, min(rest, total_of(left)))))


def _still_counts(credited: list[Part], before: list[Part], after: list[Part]) -> tuple[int, int]:
    """Money and units. What was refunded by name and is now dropped is not paid for again."""
    minor, units = total_of(credited), _units(credited)
    dropped, worth = 0, total_of(before) - total_of(after)
    if bought := _units(before):
        dropped = max(0, min(units, bought - _units(after)))
        worth = -(-total_of(before) * dropped // bought)
    return minor - max(0, min(minor, worth)), units - dropped


def _by_item(parts: list[Part], groups: Sequence[int | None]) -> defaultdict[_Item, list[Part]]:
    found = defaultdict[_Item, list[Part]](list)
    for part in parts:
        found[groups[part.number - 1] if part.kind == "goods" else part.kind].append(part)
    return found


def _units(parts: list[Part]) -> int:
    return sum(part.quantity for part in parts)
