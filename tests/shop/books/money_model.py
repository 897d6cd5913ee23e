"""What an order's money should do, in exact fractions. It shares no code with the product."""

from dataclasses import dataclass, replace
from fractions import Fraction


@dataclass
class Item:
    """A line, under its SKU, or a charge, under its kind. Amounts are in minor units."""

    units: int  # none for a charge
    price: int
    own_off: Fraction
    shared_off: Fraction
    tax: Fraction
    # What credits have taken of it, with tax, and for how many units.
    back: Fraction = Fraction(0)
    units_back: int = 0
    # The units that `shared_off` was first given for, once a revision has changed them.
    first_units: int = 0
    shipped: int = 0
    returned: int = 0

    def amount(self):
        return self.price * max(self.units, 1) - self.own_off - self.shared_off


class Purchase:
    """One order, and then each revision of it."""

    def __init__(self, items, included):
        self.items, self.included = items, included
        self.came_in, self.went_back = 0, 0
        self.cancelled = self.rest_cancelled = False

    def cost(self, item):
        return item.amount() + (0 if self.included else item.tax)

    def left(self, item):
        return self.cost(item) - item.back

    def total(self):
        return sum(map(self.cost, self.items.values()))

    def held(self):
        return self.came_in - self.went_back

    def tax_left(self):
        taxed = (item for item in self.items.values() if self.cost(item) > 0)
        return sum(item.tax * self.left(item) / self.cost(item) for item in taxed)

    def goods(self):
        return {name: item for name, item in self.items.items() if item.units}

    def credit_amount(self, amount, names=None):
        chosen = [self.items[name] for name in names or self.items]
        whole = sum(max(0, self.left(item)) for item in chosen)
        for item in chosen if whole else ():
            item.back += max(0, self.left(item)) * amount / whole
        return amount

    def credit_units(self, units, charges=()):
        worth = Fraction(0)
        for name, wanted in units.items():
            item = self.items[name]
            if count := min(wanted, item.units - item.units_back):
                worth += (some := self.left(item) * count / (item.units - item.units_back))
                item.back, item.units_back = item.back + some, item.units_back + count
        for name in charges:
            worth += self.left(self.items[name])
            self.items[name].back = self.cost(self.items[name])
        return min(worth, self.held())

    def paid_back(self, amount):
        self.went_back += amount
        if amount and not self.held():
            for item in self.items.values():
                item.back, item.units_back = self.cost(item), item.units

    def revise(self, units, added):
        """Returns what is due on top. `added` has the new lines, by SKU."""
        kept, carried = {}, {}
        for name, old in self.items.items():
            count = units.get(name, 0)
            dropped = min(old.units_back, max(0, old.units - count))
            carried[name] = old.back
            if old.units:
                carried[name] = max(0, old.back - self.cost(old) * dropped / old.units)
            if old.units and not count:
                continue
            new = kept[name] = replace(old, back=Fraction(0), units_back=old.units_back - dropped)
            if old.units:
                new.units, new.own_off = count, old.own_off * count / old.units
                first = new.first_units = old.first_units or old.units
                new.shared_off = old.shared_off * min(count, first) / min(old.units, first)
                new.tax = old.tax * new.amount() / old.amount() if old.amount() else old.tax
        self.items = kept | added
        rest = credited = min(sum(carried.values()), self.total())
        for name, item in kept.items():
            item.back = max(0, min(carried[name], self.cost(item), rest))
            rest -= item.back
        self.credit_amount(rest)
        return self.total() - credited - self.held()
