"""The order that a revision asks for: its own lines, at the prices and shares that were agreed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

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
    LineNumber,
    Order,
    Payment,
    name_custom_lines,
)
from phaseboard.shop.orders.money import Amount, allocate, exact_minor, price_of, scaled, to_minor
from phaseboard.shop.orders.parts import Part, tax_of, total_of
from phaseboard.shop.orders.pricing import Priced
from phaseboard.shop.storefronts.statuses import as_invalid_order

_INHERITED = {"unit_price", "name", "options", "tax_percent", "custom", "ships"}


class RevisedLine(Line):
    line: LineNumber | None = Field(None, description="The line that it continues, from 1.")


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


class _Kept(NamedTuple):
    """A new line or charge, with what was sold of those that it continues."""

    item: Line | Charge
    parts: list[Part]


def draft_order(
    old: Order, sold: list[Part] | None, revision: Revision, price: Callable[[Order], Priced]
) -> Order:
    """`sold` is None if `old` could never be priced. The draft is paid by invoice."""
    name_custom_lines([new for new in revision.lines if not new.sku], (n.sku for n in old.lines))
    lines, charges = _lines(old, sold, revision), _charges(old, sold, revision)
    discount = old.discount if revision.discount is None and not sold else revision.discount
    fields = dict(old) | {"id": revision.id, "payment": {"method": "invoice"}, "shipping": None}
    fields |= {"discount": discount} | dict.fromkeys(("tax", "total", "replaces", "difference"))

    def build(**leave_out: None) -> Order:
        given = {
            name: [each.item.model_dump() | leave_out for each in kept]
            for name, kept in (("lines", lines), ("charges", charges))
        }
        with as_invalid_order():
            return Order.model_validate(fields | given)

    priced = price(untaxed := build(tax=None, tax_percent=None))
    amounts = totals.add_up(untaxed, priced.lines_minor, priced.volume_discount_minor).amounts
    _keep_taxes(old, sold, revision, [*lines, *charges], amounts)
    fields |= {"tax": revision.tax, "total": revision.total}
    return build()


def _lines(old: Order, sold: list[Part] | None, revision: Revision) -> list[_Kept]:
    currency, pools = old.currency, _pools(old, revision)
    drawn = Counter[tuple[int, ...]]()
    for given, pool in zip(revision.lines, pools, strict=True):
        drawn[pool] += given.quantity
    kept = []
    for given, pool in zip(revision.lines, pools, strict=True):
        stated = given.model_dump(exclude={"line"}, include=given.model_fields_set | {"sku"})
        stated = {name: value for name, value in stated.items() if value is not None}
        earlier, parts = [old.lines[i] for i in pool], [sold[i] for i in pool] if sold else []
        inherited = earlier[0].model_dump(include=_INHERITED) if earlier else {}
        units = sum(each.quantity for each in earlier)
        own = sum(exact_minor(each.discount, currency) for each in earlier if each.discount)
        off = sum(part.discount_minor for part in parts)
        if parts and inherited["unit_price"] is None:
            gross = _amount(parts[:1], old) + parts[0].discount_minor
            inherited["unit_price"] = price_of(gross, earlier[0].quantity, currency)
        same_price = given.unit_price in (None, inherited.get("unit_price"))
        if own and same_price and "discount" not in given.model_fields_set:
            inherited["discount"] = from_minor(scaled(own, given.quantity, units), currency)
        with as_invalid_order():
            line = Line.model_validate(inherited | stated)
        if off > own and revision.discount is None and line.discount_share is None:
            # More units get no more of it, since it may be a voucher for a fixed sum.
            share = scaled(off - own, given.quantity, max(units, drawn[pool]))
            most = totals.line_minor(line, line.unit_price or Decimal(0), currency)
            line.discount_share = from_minor(min(share, most), currency)
        kept.append(_Kept(line, parts))
    return kept


def _pools(old: Order, revision: Revision) -> list[tuple[int, ...]]:
    """For each new line, the places of the old lines that it continues."""
    places, counts = defaultdict[str, list[int]](list), Counter(n.sku for n in revision.lines)
    for index, each in enumerate(old.lines):
        places[each.sku].append(index)
    pools, seen = list[tuple[int, ...]](), Counter[str]()
    for new in revision.lines:
        found, turn = places[new.sku], seen[new.sku]
        seen[new.sku] += 1
        if new.line:
            if new.line > len(old.lines) or old.lines[new.line - 1].sku != new.sku:
                raise Invalid(
                    "unknown_line", f"Order {old.id} has no {new.sku} on line {new.line}."
                )
            found = [new.line - 1]
        elif len(found) == counts[new.sku] and _fits(new, old.lines[found[turn]]):
            found = [found[turn]]
        else:
            found = [index for index in found if _fits(new, old.lines[index])] or found
        if len({_terms(old.lines[index]) for index in found}) > 1:
            if new.unit_price is None or _fits(new, old.lines[found[0]]):
                message = f"Order {old.id} has {new.sku} on lines that differ in price or options."
                raise Invalid("price_needed", f"{message} Say which `line` this one continues.")
            found = []
        pools.append(tuple(found))
    return pools


def _fits(new: Line, earlier: Line) -> bool:
    stated = ("unit_price", "name", "options")
    return all(getattr(new, name) in (None, getattr(earlier, name)) for name in stated)


def _terms(line: Line) -> tuple[object, ...]:
    return line.unit_price, line.name, str(line.options), line.tax_percent


def _charges(old: Order, sold: list[Part] | None, revision: Revision) -> list[_Kept]:
    shipping, given = revision.shipping, revision.charges
    kept = []
    for index, each in enumerate(totals.charges_of(old), len(old.lines)):
        charge = Charge.model_validate(each, from_attributes=True).model_copy()
        charge.tax = None if sold else charge.tax
        kept.append(_Kept(charge, [sold[index]] if sold else []))
    if given is not None:
        short = bool(old.shipping) and all(charge.kind != "shipping" for charge in given)
        kept = [*kept[:short], *(_Kept(charge.model_copy(), []) for charge in given)]
    if shipping is not None:
        gone = [each for each in kept if getattr(each.item, "kind", None) == "shipping"]
        same: dict[str, Any] = (
            gone[0].item.model_dump(include={"name", "tax_percent"}) if gone else {}
        )
        new = _Kept(
            Charge(kind="shipping", amount=shipping, **same),
            [part for each in gone for part in each.parts],
        )
        kept = [*([new] if shipping else []), *(each for each in kept if each not in gone)]
    return kept


def _keep_taxes(
    old: Order, sold: list[Part] | None, revision: Revision, kept: list[_Kept], amounts: list[int]
) -> None:
    """Each line and charge keeps its ratio of tax. A stated total of tax has the last word."""
    currency = old.currency
    taxed = tax_of(sold) if sold else old.tax or any(line.tax for line in old.lines)
    stated = sum(to_minor(each.item.tax, currency) for each in kept if each.item.tax)
    shares, unknown = {}, []
    for index, ((item, parts), amount) in enumerate(zip(kept, amounts, strict=True)):
        if item.tax is not None:
            continue
        if (before := _amount(parts, old)) > 0 and (taxed or item.tax_percent):
            shares[index] = scaled(tax_of(parts), amount, before)
        elif parts and amount <= 0 and taxed:
            shares[index] = tax_of(parts)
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
        kept[index].item.tax = from_minor(minor, currency)


def _amount(parts: Sequence[Part], order: Order) -> int:
    """As its prices are stated."""
    return total_of(parts) - (0 if order.taxes_included else tax_of(parts))
