"""Which of an order's lines each line of its revision continues."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

from pydantic import Field

from phaseboard import Invalid
from phaseboard.shop.orders.model import Line, LineNumber, Order

_TERMS = ("unit_price", "name", "options", "tax_percent")


class RevisedLine(Line):
    line: LineNumber | None = Field(None, description="The line that it continues, from 1.")


def match_lines(old: Order, lines: Sequence[RevisedLine]) -> tuple[list[int], list[int | None]]:
    """A group for each old line, and the group that each new line continues, if any.

    A group is named by the index of its first line. Lines on equal terms are one group where the
    revision does not tell them apart.
    """
    places, counts = defaultdict[str, list[int]](list), Counter(new.sku for new in lines)
    for index, each in enumerate(old.lines):
        places[each.sku].append(index)

    @cache
    def alike(sku: str, names: tuple[str, ...]) -> dict[str, list[int]]:
        found = defaultdict[str, list[int]](list)
        for index in places[sku]:
            found[_terms(old.lines[index], names)].append(index)
        return found

    groups, continued, seen = list(range(len(old.lines))), list[int | None](), Counter[str]()
    for new in lines:
        same_sku, turn = places[new.sku], seen[new.sku]
        seen[new.sku] += 1
        stated = tuple(name for name in _TERMS[:3] if getattr(new, name) is not None)
        terms = _terms(new, stated)
        if new.line:
            continued.append(_numbered(old, new.sku, new.line))
        elif (
            len(same_sku) == counts[new.sku] and _terms(old.lines[same_sku[turn]], stated) == terms
        ):
            continued.append(same_sku[turn])
        elif not (found := (fitting := alike(new.sku, stated).get(terms)) or same_sku):
            continued.append(None)
        elif len(alike(new.sku, _TERMS)[_terms(old.lines[found[0]], _TERMS)]) == len(found):
            continued.append(found[0])
            if groups[found[-1]] != found[0]:
                for index in found:
                    groups[index] = found[0]
        elif fitting or new.unit_price is None:
            message = f"Order {old.id} has {new.sku} on lines that differ in price or options."
            advice = "List them all in that order, or say which `line` this one continues."
            raise Invalid("price_needed", f"{message} {advice}")
        else:
            continued.append(None)
    return groups, [None if index is None else groups[index] for index in continued]


def _numbered(old: Order, sku: str, number: int) -> int:
    if number > len(old.lines) or old.lines[number - 1].sku != sku:
        raise Invalid("unknown_line", f"Order {old.id} has no {sku} on line {number}.")
    return number - 1


def _terms(line: Line, names: tuple[str, ...]) -> str:
    return repr([getattr(line, name) for name in names])
