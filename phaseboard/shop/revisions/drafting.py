"""The order that a revision asks for: its own lines, at the prices and shares that were agreed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from phaseboard import Invalid
from phaseboard.ext.values import from_minor
from phaseboard.shop.orders import totals
from phaseboard.shop.orders.model import (
    MAX_LINES,
    Charge,
    Charges,
    Id,
    Line,
    Order,
    Payment,
    name_custom_lines,
)
from phaseboard.shop.orders.money import Amount, allocate, exact_minor, price_of, scaled, to_minor
from phaseboard.shop.orders.parts import Part, tax_of
from phaseboard.shop.orders.pricing import Priced
from phaseboard.shop.revisions.matching import RevisedLine, match_lines
from phaseboard.shop.storefronts.statuses import as_invalid_order

_INHERITED = {"unit_price", "name", "options", "tax_percent", "custom", "ships"}


class Revision(BaseModel):
    """What is left out stays as it was, apart from the total."""

    model_config = ConfigDict(extra="forbid")

    id: Id = Field(description="The new order's id.")
    lines: list[RevisedLine] = Field(min_length=1, max_length=MAX_LINES, fail_fast=True)
    payment: Payment | None = None
    discount: Amount | None = None
    shipping: Amount | None = None
    charges: Charges | None = None
    tax: Amount | None = None
    total: Amount | None = Field(None, description="If stated, any other total is refused.")


class Draft(NamedTuple):
    """The order states every price and share, so that no later change can alter its total."""

    order: Order
    groups: list[int]
    continued: list[int | None]


@dataclass
class _Sold:
    """Some old lines or charges, in sum. `amount_minor` is as their prices were stated."""

    units: int = 0
    # For how many units a share of the order's discount was agreed, and how many still have it.
    agreed_units: int = 0
    sharing_units: int = 0
    own_off_minor: int = 0
    off_minor: int = 0
    amount_minor: int = 0
    tax_minor: int = 0

    def add(self, part: Part, order: Order) -> "_Sold":
        self.off_minor += part.discount_minor
        self.amount_minor += _amount(part, order)
        self.tax_minor += part.tax_minor
        return self


def draft_order(
    old: Order, sold: list[Part] | None, revision: Revision, price: Callable[[Order], Priced]
) -> Draft:
    """`sold` is None if `old` could never be priced. The draft is paid by invoice."""
    name_custom_lines([new for new in revision.lines if not new.sku], (n.sku for n in old.lines))
    groups, continued = match_lines(old, revision.lines)
    lines = _lines(old, sold, revision, groups, continued)
    charges = _charges(old, sold, revision)
    discount = old.discount if revision.discount is None and not sold else revision.discount
    fields = dict(old) | {"id": revision.id, "payment": {"method": "invoice"}, "shipping": None}
    fields |= {"discount": discount} | dict.fromkeys(("tax", "total", "replaces", "difference"))

    def build(**leave_out: None) -> Order:
        given = {
            "lines": [line.model_dump() | leave_out for line, _ in lines],
            "charges": [charge.model_dump() | leave_out for charge, _ in charges],
        }
        with as_invalid_order():
            return Order.model_validate(fields | given)

    priced = price(untaxed := build(tax=None, tax_percent=None))
    amounts = totals.add_up(untaxed, priced.lines_minor, priced.volume_discount_minor).amounts
    for (line, _), listed, amount in zip(lines, priced.lines_minor, amounts, strict=False):
        line.discount_share = from_minor(listed - amount, old.currency) or None
        if line.unit_price is None:
            gross = listed + exact_minor(line.discount, old.currency)
            line.unit_price = price_of(gross, line.quantity, old.currency)
    _keep_taxes(old, sold, revision, [*lines, *charges], amounts)
    fields |= {"discount": None, "tax": revision.tax, "total": revision.total}
    return Draft(build(), groups, continued)


def _lines(
    old: Order,
    sold: list[Part] | None,
    revision: Revision,
    groups: list[int],
    continued: list[int | None],
) -> list[tuple[Line, _Sold]]:
    currency, sums, drawn = old.currency, defaultdict[int | None, _Sold](_Sold), Counter[object]()
    for index, (each, group) in enumerate(zip(old.lines, groups, strict=True)):
        sums[group].units += each.quantity
        sums[group].agreed_units += each.share_units or each.quantity
        sums[group].sharing_units += min(each.quantity, each.share_units or each.quantity)
        sums[group].own_off_minor += exact_minor(each.discount, currency)
        if sold:
            sums[group].add(sold[index], old)
    for given, first in zip(revision.lines, continued, strict=True):
        drawn[first] += given.quantity
    kept = []
    for given, first in zip(revision.lines, continued, strict=True):
        was, named = sums[first], given.model_fields_set | {"sku"}
        stated = given.model_dump(exclude={"line"}, include=named, exclude_none=True)
        inherited = {} if first is None else old.lines[first].model_dump(include=_INHERITED)
        if sold and first is not None and inherited["unit_price"] is None:
            gross = _amount(sold[first], old) + sold[first].discount_minor
            inherited["unit_price"] = price_of(gross, sold[first].quantity, currency)
        same_price = given.unit_price in (None, inherited.get("unit_price"))
        if was.own_off_minor and same_price and "discount" not in named:
            own = scaled(was.own_off_minor, given.quantity, was.units)
            inherited["discount"] = from_minor(own, currency)
        with as_invalid_order():
            line = Line.model_validate(inherited | stated)
        shared = was.off_minor - was.own_off_minor
        if shared > 0 and revision.discount is None and line.discount_share is None:
            # More units get no more of it, since it may be a voucher for a fixed sum.
            sharing = min(drawn[first], was.agreed_units)
            share = scaled(shared, given.quantity * sharing, drawn[first] * was.sharing_units)
            if drawn[first] == given.quantity != was.agreed_units:
                line.share_units = was.agreed_units
            most = totals.line_minor(line, line.unit_price or Decimal(0), currency)
            line.discount_share = from_minor(min(share, most), currency)
        kept.append((line, was))
    return kept


def _charges(old: Order, sold: list[Part] | None, revision: Revision) -> list[tuple[Charge, _Sold]]:
    """New `charges` replace the old ones, but for the shipping if they name none."""
    kept = []
    for index, each in enumerate(totals.charges_of(old), len(old.lines)):
        charge = Charge.model_validate(each, from_attributes=True).model_copy()
        charge.tax = None if sold else charge.tax
        kept.append((charge, _Sold().add(sold[index], old) if sold else _Sold()))
    if revision.charges is not None:
        given = [(charge.model_copy(), _Sold()) for charge in revision.charges]
        kept = given if _shipping(given) else _shipping(kept) + given
    if revision.shipping is None:
        return kept
    others = [each for each in kept if each[0].kind != "shipping"]
    if not revision.shipping:
        return others
    new, was = Charge(kind="shipping", amount=revision.shipping), _Sold()
    for charge, part in _shipping(kept):
        new.name, new.tax_percent = charge.name, charge.tax_percent
        was.amount_minor += part.amount_minor
        was.tax_minor += part.tax_minor
    return [(new, was), *others]


def _shipping(charges: list[tuple[Charge, _Sold]]) -> list[tuple[Charge, _Sold]]:
    return [each for each in charges if each[0].kind == "shipping"]


def _keep_taxes(
    old: Order,
    sold: list[Part] | None,
    revision: Revision,
    kept: Sequence[tuple[Line | Charge, _Sold]],
    amounts: list[int],
) -> None:
    """Each line and charge keeps its ratio of tax. A stated total of tax has the last word."""
    currency = old.currency
    taxed = tax_of(sold) if sold else old.tax or any(line.tax for line in old.lines)
    stated = sum(to_minor(item.tax, currency) for item, _ in kept if item.tax)
    shares, unknown = {}, []
    for index, ((item, was), amount) in enumerate(zip(kept, amounts, strict=True)):
        if item.tax is not None:
            continue
        if was.amount_minor > 0 and (taxed or item.tax_percent):
            shares[index] = scaled(was.tax_minor, amount, was.amount_minor)
        elif amount <= 0 and was.tax_minor:
            shares[index] = was.tax_minor
        elif isinstance(item, Line) and amount and item.tax_percent != 0:
            unknown.append(item.sku)
    if revision.tax is None and taxed and unknown:
        message = f"Order {old.id} has tax, so state the tax on {unknown[0]}, or the tax in all."
        raise Invalid("tax_needed", message)
    if revision.tax is not None:
        rest = max(0, exact_minor(revision.tax, currency) - stated)
        if rest < sum(shares.values()) or (not unknown and any(shares.values())):
            shares = dict(zip(shares, allocate(rest, list(shares.values())), strict=True))
        elif rest and not unknown:
            shares = {}
    for index, minor in shares.items():
        kept[index][0].tax = from_minor(minor, currency)


def _amount(part: Part, order: Order) -> int:
    return part.total_minor if order.taxes_included else part.net_minor
