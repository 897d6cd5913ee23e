"""Orders of every shape live random lives, beside a model of what their money should do."""

import os
import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import pytest

from phaseboard.client import Error
from tests.shop.books.money_model import Item, Purchase
from tests.support.served_shop import lines, refused

# For a longer search: MONEY_SEEDS=500.
SEEDS = range(int(os.environ.get("MONEY_SEEDS", 6)))
PLACES = {"JPY": 0, "USD": 2, "KWD": 3}
SKUS = ("MUG", "CAP", "PEN", "TEA")
COLUMNS = (
    "net",
    "tax",
    "shipping",
    "tip",
    "duty",
    "fee",
    "rounding",
    "discount",
    "gift_card",
    "total",
)
START = datetime(2030, 1, 20, 12, tzinfo=UTC)


class Life:
    """One purchase, in the shop and in the model."""

    def __init__(self, shop, rng, name):
        self.shop, self.rng, self.ids, self.steps = shop, rng, [name], 0
        self.currency = rng.choice(list(PLACES))
        self.method = rng.choice(["card", "card", "invoice", "prepaid"])
        self.included, self.untaxed = rng.random() < 0.5, set()
        order, items = self.make_order()
        self.model = Purchase(items, self.included)
        total = self.model.came_in = round(self.model.total())
        self.gift = rng.choice([0, 0, rng.randint(0, total)])
        payment = {"method": self.method, "gift_card": self.text(self.gift)}
        payment |= {"token": "ok"} if self.method == "card" else {}
        if self.method != "card" and rng.random() < 0.5:
            order["placed_at"] = (START - timedelta(rng.randint(0, 90))).isoformat()
        shop.buy(name, order.pop("lines"), payment=payment, total=self.text(total), **order)

    @property
    def id(self):
        return self.ids[-1]

    def text(self, minor):
        return f"{Decimal(minor).scaleb(-PLACES[self.currency]):f}"

    def minor(self, text):
        return int(Decimal(text).scaleb(PLACES[self.currency]))

    def close_to(self, found, expected):
        """Each step may round each line by a unit, and a revision multiplies what was rounded."""
        slack = (2 + self.steps) * 2 * len(self.ids) ** 2
        assert abs(found - expected) <= slack, (self.id, found, float(expected))

    def tax_on(self, name, item):
        percent = self.rng.choice([0, 0, 5, 19, 20])
        item.tax = Fraction(round(item.amount() * percent / (100 + percent * self.included)))
        self.untaxed -= {name}
        self.untaxed |= set() if percent else {name}
        return {"tax": self.text(int(item.tax)), "tax_percent": percent}

    def new_item(self, units):
        price = self.rng.choice([0, 1, self.rng.randint(2, 99), *[self.rng.randint(100, 9999)] * 5])
        off = self.rng.choice([0, 0, self.rng.randint(0, price * max(units, 1) // 2)])
        stated = {"unit_price" if units else "amount": self.text(price), "discount": self.text(off)}
        return Item(units, price, Fraction(off), Fraction(0), Fraction(0)), stated

    def make_order(self):
        rng, items, stated = self.rng, {}, {}
        for sku in rng.sample(SKUS, rng.randint(1, 3)):
            items[sku], stated[sku] = self.new_item(rng.randint(1, 5))
            stated[sku] |= {"sku": sku, "quantity": items[sku].units}
        goods = dict(items)
        worth = sum(item.amount() for item in goods.values())
        discount = rng.choice([0, rng.randint(0, int(worth) // 2)])
        for item in goods.values() if discount else ():
            item.shared_off = item.amount() * discount / worth
        for kind in rng.sample(["shipping", "tip", "duty", "fee"], rng.randint(0, 2)):
            items[kind], stated[kind] = self.new_item(0)
            stated[kind]["kind"] = kind
        order = {"currency": self.currency, "taxes_included": self.included}
        if rng.random() < 0.25 and worth:  # a source that states nothing but totals
            tax = rng.randint(0, int(worth - discount) // 5)
            order["tax"] = self.text(tax)
            for item in goods.values():
                item.tax = item.amount() * tax / (worth - discount)
            self.untaxed = items.keys() - goods.keys()
        else:
            for name, item in items.items():
                stated[name] |= self.tax_on(name, item)
        if rng.random() < 0.2 and worth - discount > 2:
            items["rounding"] = Item(0, rng.choice([-2, -1, 1]), *[Fraction(0)] * 3)
            stated["rounding"] = {"kind": "rounding", "amount": self.text(items["rounding"].price)}
        order["lines"] = [stated[sku] for sku in goods]
        order["charges"] = [stated[name] for name in items if name not in goods]
        return order | {"discount": self.text(discount)}, items

    def step(self):
        model, self.steps = self.model, self.steps + 1
        goods = model.goods().values()
        untouched = not any(item.shipped for item in goods)
        unshipped = not model.rest_cancelled and any(item.shipped < item.units for item in goods)
        possible = {
            self.refund_amount: 2 * (model.held() > 0),
            self.refund_named: 2 * (model.held() > 0),
            self.refund_too_much: 0.5,
            self.ship: 2 * unshipped,
            self.take_return: 4 * any(item.returned < item.shipped for item in goods),
            self.cancel_rest: 2 * (unshipped and not untouched),
            self.revise: 4 * (untouched and len(self.ids) < 4),
            self.cancel: 0.4 * untouched,
        }
        if not model.cancelled:
            self.rng.choices(list(possible), list(possible.values()))[0]()
            self.check()

    def some(self, most):
        """A few units each of some of those SKUs that have any."""
        names = [name for name, count in most.items() if count > 0]
        chosen = self.rng.sample(names, self.rng.randint(1, len(names))) if names else []
        return {name: self.rng.randint(1, most[name]) for name in chosen}

    def credited(self, credit, expected):
        self.close_to(amount := self.minor(credit["amount"]), expected)
        self.model.paid_back(amount)

    def refund_amount(self, amount=None):
        amount = amount or self.rng.randint(
            1, self.rng.choice([1, 1, 4]) * self.model.held() // 4 or 1
        )
        credit = self.shop.client.refund(self.id, self.text(amount), id=f"step {self.steps}")
        assert self.minor(credit["amount"]) == amount
        self.credited(credit, self.model.credit_amount(amount))

    def refund_too_much(self):
        with refused("beyond_payment"):
            self.shop.client.refund(self.id, self.text(self.model.held() + 1), id="too much")

    def refund_named(self):
        model = self.model
        units = self.some(
            {sku: item.units - item.units_back for sku, item in model.goods().items()}
        )
        left = [
            name for name, item in model.items.items() if not item.units and model.left(item) > 50
        ]
        if not (units or (charges := left[:1])):
            return
        charges = left[: self.rng.randint(not units, 1)]
        credit = self.shop.client.refund(
            self.id, id=f"step {self.steps}", lines=lines(**units) or None, charges=charges or None
        )
        self.credited(credit, model.credit_units(units, charges))

    def ship(self):
        goods = self.model.goods()
        units = self.some({sku: item.units - item.shipped for sku, item in goods.items()})
        self.shop.client.ship(self.id, id=f"step {self.steps}", lines=lines(**units))
        for sku, count in units.items():
            goods[sku].shipped += count

    def take_return(self):
        goods = self.model.goods()
        units = self.some({sku: item.shipped - item.returned for sku, item in goods.items()})
        credit = self.shop.client.take_return(self.id, lines(**units), id=f"step {self.steps}")
        for sku, count in units.items():
            goods[sku].returned += count
        self.credited(credit, self.model.credit_units(units))

    def cancel_rest(self):
        units = {sku: item.units - item.shipped for sku, item in self.model.goods().items()}
        self.model.rest_cancelled = True
        self.credited(
            self.shop.client.cancel_rest(self.id, id="rest"), self.model.credit_units(units)
        )

    def cancel(self):
        self.shop.client.cancel(self.id)
        self.model.cancelled = True
        self.model.paid_back(self.model.held())

    def revise(self):
        model, rng, client = self.model, self.rng, self.shop.client
        units = self.some({sku: item.units + 1 for sku, item in model.goods().items()})
        wanted, added, untaxed = lines(**units), {}, set(self.untaxed)
        for sku in [sku for sku in SKUS if sku not in model.items][: rng.randint(0, 1)]:
            added[sku], stated = self.new_item(rng.randint(1, 3))
            wanted.append(
                stated | self.tax_on(sku, added[sku]) | lines(**{sku: added[sku].units})[0]
            )
        more = {"id": f"{self.id}r"}
        if self.method != "invoice":
            more["payment"] = {"method": self.method} | (
                {"token": "ok"} if self.method == "card" else {}
            )
        try:
            plan = client.preview_revision(self.id, wanted, **more)
        except Error as error:  # the rounding is now more than what is left of the order
            assert "rounding is more" in error.message
            self.untaxed = untaxed
            return
        client.revise(self.id, wanted, total=plan["total"], **more)
        self.ids.append(more["id"])
        self.close_to(difference := self.minor(plan["difference"]), model.revise(units, added))
        self.close_to(self.minor(plan["total"]), model.total())
        model.came_in += max(0, difference)
        model.went_back += max(0, -difference)
        if not model.held() and self.minor(plan["total"]):
            for item in model.items.values():
                item.back, item.units_back = model.cost(item), item.units

    def rows(self, kind):
        return [row for row in self.shop.export(kind) if row["order_id"] in self.ids]

    def check(self):
        model, order = self.model, self.shop.detail(self.id)
        assert order["status"] in ("waiting", "done") and not order["holds"], order
        assert order["waiting_on"] in ("shipment", None)
        assert 0 <= model.went_back <= model.came_in
        assert self.minor(order["money"]["refundable"]) == model.held()
        rows = self.rows("payments")
        sums = {name: sum(self.minor(row[name]) for row in rows) for name in COLUMNS}
        assert sums["total"] == model.held() == sum(sums[name] for name in COLUMNS[:7])
        assert 0 <= sums["gift_card"] <= self.gift
        self.close_to(sums["tax"], model.tax_left())
        by_method = model.held() - sums["gift_card"]
        if self.method == "card":
            charged, refunded = map(self.minor, self.shop.money(self.id))
            assert (charged, charged - refunded) == (model.came_in - self.gift, by_method)
        elif self.method == "invoice":
            assert self.minor(order["invoice"]["owed"]) == by_method

    def check_lines(self):
        rows, sums = self.rows("lines"), Counter()
        for row in rows:
            name = row["sku"] or row["item"]
            if row["order_id"] == self.id and name in self.untaxed:
                assert not self.minor(row["tax"]), row
            sums[row["order_id"], name, "quantity"] += int(row["quantity"] or 0)
            for column in ("net", "tax", "discount"):
                sums[row["order_id"], name, column] += self.minor(row[column])
        assert all(left >= 0 for (_, name, _), left in sums.items() if name != "rounding"), sums
        return {key: left for key, left in sums.items() if left}

    def credit_everything(self):
        self.check_lines()
        if self.model.held():
            self.steps += 1
            self.refund_amount(self.model.held())
            self.check()
        if self.minor(self.shop.detail(self.id)["total"]):  # or there was nothing to credit
            rows = self.rows("payments")
            assert not any(sum(self.minor(row[name]) for row in rows) for name in COLUMNS)
            assert self.check_lines() == {}


def closed_exports(shop, known):
    """Each export of the books, as its bytes, for the `known` months and all that are closed."""
    shop.board.settle()
    closed = {each["month"] for each in shop.client.months() if each["state"] == "closed"}
    found = {}
    for month in closed | {month for month, _ in known}:
        first = date.fromisoformat(f"{month}-01")
        days = {"since": first, "until": (first + timedelta(31)).replace(day=1) - timedelta(1)}
        for kind in ("payments", "lines", "tax"):
            found[month, kind] = b"".join(shop.client.export(kind, **days))
    return found


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", SEEDS)
def test_money_is_right_whatever_happens_to_an_order(open_shop, request, seed):
    url = request.getfixturevalue("postgres_url") if seed % 6 == 5 else None
    limits = ",".join(f"{currency}=9999999" for currency in PLACES)
    shop, rng = open_shop(url, now=START, approval_limits=limits), random.Random(seed)
    shop.stock_up(**dict.fromkeys(SKUS, 10_000))
    lives, closed = [], {}
    for number in range(10):
        lives.append(Life(shop, rng, f"order {number}"))
        for _ in range(6):
            rng.choice(lives[-3:]).step()
        shop.advance(days=rng.choice([0, 1, 12]))
        if rng.random() < 0.3:
            shop.client.close_month(rng.choice(shop.client.months()[1:])["month"])
        closed = closed_exports(shop, ()) | closed
    assert shop.client.reconcile() == []
    for life in lives:
        life.credit_everything()
    assert closed and closed.items() <= closed_exports(shop, closed).items()
