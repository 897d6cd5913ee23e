"""An order's lines as the picker sees them, and their sums by SKU."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from phaseboard.client import NamedGoods, Pick, PickLine
from phaseboard.shop.orders.model import Line


def lines_left(
    lines: Sequence[Line], shipped: Mapping[str, int], catalog: Mapping[str, str]
) -> list[PickLine]:
    """By SKU. Shipments name only SKUs, so their units are taken from the lines in order."""
    gone = Counter(shipped)
    alike: dict[object, PickLine] = {}
    for line in (each for each in lines if each.ships):
        taken = min(gone[line.sku], line.quantity)
        gone[line.sku] -= taken
        if taken == line.quantity:
            continue
        catalog_name = None if line.custom else catalog.get(line.sku)
        name, options = line.name or catalog_name or "", line.options or {}
        shown = PickLine(
            sku=line.sku, name=name, quantity=0, options=options, catalog_name=catalog_name
        )
        shown = alike.setdefault((line.sku, name, *options.items()), shown)
        shown["quantity"] += line.quantity - taken
    return sorted(alike.values(), key=lambda line: line["sku"])


def totals_of(picks: Iterable[Pick]) -> list[NamedGoods]:
    """The sum of each SKU over the orders that are not on hold."""
    units, names = Counter[str](), defaultdict[str, set[str]](set)
    for line in (line for pick in picks if not pick["holds"] for line in pick["lines"]):
        units[line["sku"]] += line["quantity"]
        names[line["sku"]].add(line["catalog_name"] or line["name"])
    # Custom lines of different orders may share a SKU, and nothing else.
    named = {sku: found.pop() if len(found) == 1 else "Various" for sku, found in names.items()}
    return [{"sku": sku, "name": named[sku], "quantity": units[sku]} for sku in sorted(units)]
