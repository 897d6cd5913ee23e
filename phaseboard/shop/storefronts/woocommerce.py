"""WooCommerce's orders, as its REST API and its webhooks send them."""

import html
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from phaseboard.ext.values import from_minor
from phaseboard.shop.orders.model import Id, Moment, Order, Quantity
from phaseboard.shop.orders.money import MAX_AMOUNT, Amount, Currency, allocate, to_minor
from phaseboard.shop.storefronts import stated, statuses
from phaseboard.shop.storefronts.stated import AnyText, Fields, Maybe, Rate, ShortText
from phaseboard.shop.storefronts.statuses import Typed

_ZERO = Decimal(0)
_Signed = Annotated[Decimal, Field(gt=-MAX_AMOUNT, lt=MAX_AMOUNT, decimal_places=8)]
# WordPress keeps text as HTML, and its times in GMT without saying so.
_Html = Annotated[AnyText, AfterValidator(lambda text: stated.short(html.unescape(text)))]
_Gmt = Annotated[Moment, BeforeValidator(lambda text: f"{text}".removesuffix("Z") + "Z")]


class _Meta(BaseModel):
    key: Maybe[_Html] = None
    value: Maybe[_Html] = None
    display_key: Maybe[_Html] = None
    display_value: Maybe[_Html] = None

    def shown(self) -> tuple[str | None, str | None]:
        name = self.key if (self.key or "").startswith("_") else self.display_key or self.key
        return name, self.display_value or self.value


class _Tax(BaseModel):
    id: int
    # Empty for a rate of the order's that is not this item's.
    total: Maybe[_Signed] = None


class _TaxRate(BaseModel):
    rate_id: int
    rate_percent: Rate
    compound: bool = False


class _Item(BaseModel):
    # After coupons. It leaves tax out, even where the shop's prices include it.
    total: _Signed
    total_tax: Maybe[_Signed] = None
    taxes: Maybe[list[_Tax]] = None

    def tax_percent(self, rates: Sequence[_TaxRate]) -> Decimal | None:
        ids = {each.id for each in self.taxes or () if each.total}
        mine = sorted((r for r in rates if r.rate_id in ids), key=lambda rate: rate.compound)
        percent = _ZERO
        for rate in mine:
            percent += rate.rate_percent * (1 + percent / 100 * rate.compound)
        return stated.percent(percent) if ids and len(mine) == len(ids) else None


class _Line(_Item):
    sku: Typed = None
    product_id: int = 0
    variation_id: int = 0
    name: Typed = None
    quantity: Quantity
    # Before coupons.
    subtotal: _Signed
    meta_data: Maybe[list[_Meta]] = None


class _Charge(_Item):
    name: Maybe[_Html] = None
    method_title: Maybe[_Html] = None


class _Refund(BaseModel):
    id: Id | None = None
    total: _Signed


class _Person(BaseModel):
    first_name: Typed = None
    last_name: Typed = None
    company: Maybe[ShortText] = None
    email: Typed = None
    phone: Maybe[ShortText] = None
    address_1: Typed = None
    address_2: Typed = None
    city: Typed = None
    state: Typed = None
    postcode: Typed = None
    country: Typed = None

    def name(self) -> str:
        return " ".join(filter(None, (self.first_name, self.last_name)))


class _Refunds(BaseModel):
    refunds: list[_Refund] = []


class _Order(_Refunds):
    number: Id
    status: str = Field(min_length=1)
    currency: Currency
    date_created_gmt: str | None = None
    date_paid_gmt: Maybe[_Gmt] = None
    customer_note: Maybe[AnyText] = None
    payment_method: str | None = None
    customer_id: int = 0
    billing: _Person = _Person()
    shipping: _Person = _Person()
    line_items: list[_Line]
    fee_lines: list[_Charge] = []
    shipping_lines: Maybe[list[_Charge]] = None
    tax_lines: Maybe[list[_TaxRate]] = None
    shipping_total: Amount = _ZERO
    total_tax: Amount = _ZERO
    total: Amount

    def rounded(self, amount: Decimal) -> Decimal:
        return from_minor(to_minor(amount, self.currency), self.currency)

    def is_rounding(self, amount: Decimal) -> bool:
        parts = len(self.line_items) + len(self.fee_lines) + 1
        return stated.is_rounding(amount, parts, self.currency)


def from_woocommerce(payload: Mapping[str, Any], shop: str) -> Order:
    """Raises `Invalid` if the order cannot be taken as it is."""
    with statuses.as_invalid_order():
        source = _Order.model_validate(payload)
    status, paid, _ = statuses.standing(
        {"status": source.status}, {"partly refunded": bool(source.refunds)}
    )
    # Cash on delivery is "processing" before any money has come, and is meant to ship.
    on_delivery = source.payment_method == "cod" and paid is None
    prepaid: Fields = {"method": "prepaid", "paid": paid is not False}
    if prepaid["paid"]:
        prepaid["paid_at"] = source.date_paid_gmt
    to = source.shipping if source.shipping.address_1 else source.billing
    fees = [source.rounded(fee.total) for fee in source.fee_lines]
    charges = [_charge(source, "fee", fee) for fee in source.fee_lines if fee.total > 0]
    tax = source.rounded(source.total_tax)
    goods = sum(source.rounded(line.total) for line in source.line_items)
    gap = source.total - goods - sum(fees) - source.shipping_total - tax
    rounding = []
    if gap and source.is_rounding(gap):
        rounding.append({"kind": "rounding", "amount": gap, "tax": 0})
    order = {
        "id": statuses.order_id(shop, source.number),
        "currency": source.currency,
        "customer": {
            "id": source.customer_id or None,
            "name": source.billing.name(),
            "email": source.billing.email,
        },
        "lines": [_line(source, line) for line in source.line_items],
        "payment": {"method": "invoice"} if on_delivery else prepaid,
        "placed_at": source.date_created_gmt and source.date_created_gmt.removesuffix("Z") + "Z",
        "ship_to": {
            "name": to.name(),
            "company": to.company,
            "line1": to.address_1,
            "line2": to.address_2,
            "city": to.city,
            "region": to.state,
            "postal_code": to.postcode,
            "country": to.country,
            "phone": to.phone or source.billing.phone,
        },
        "shipping_method": stated.joined(each.method_title for each in source.shipping_lines or ()),
        "note": stated.note(html.unescape(source.customer_note or "")),
        "discount": -sum(fee for fee in fees if fee < 0),
        "shipping": source.shipping_total,
        "charges": charges + rounding,
        "tax": tax,
        "total": source.total,
        "source_status": status,
    }
    by_totals = statuses.first_that_adds_up(order, [{}])
    return _itemised(by_totals, source, rounding) or by_totals


def _line(source: _Order, line: _Line) -> Fields:
    code = statuses.sku_or_id(line.sku, line.variation_id, line.product_id)
    before, after = source.rounded(line.subtotal), source.rounded(line.total)
    return ({"sku": code} if code else {"custom": True}) | {
        "quantity": line.quantity,
        "unit_price": statuses.price_each(max(before, after), line.quantity),
        "discount": max(before - after, _ZERO),
        "name": statuses.one_line(html.unescape(line.name or "")),
        "options": stated.options(each.shown() for each in line.meta_data or ()),
    }


def _charge(source: _Order, kind: str, charge: _Charge) -> Fields:
    name = charge.name or charge.method_title
    return {"kind": kind, "amount": source.rounded(charge.total), "name": name}


def _itemised(order: Order, source: _Order, rounding: list[Fields]) -> Order | None:
    """With the tax of each line and charge, if all state theirs and it adds up."""
    shipping = [each for each in source.shipping_lines or () if each.total > 0]
    fees = [each for each in source.fee_lines if each.total > 0]
    items: list[_Item] = [*source.line_items, *shipping, *fees]
    if not order.tax or any(each.total_tax is None or each.total_tax < 0 for each in items):
        return None
    count, currency = len(source.line_items), order.currency
    taxes = [to_minor(each.total_tax or _ZERO, currency) for each in items]
    # The lines bear what is left: the tax that negative fees take off, and any lost in rounding.
    left = to_minor(order.tax, currency) - sum(taxes)
    taken_off = sum(each.total_tax or 0 for each in source.fee_lines if each.total < 0)
    if not source.is_rounding(from_minor(left, currency) - taken_off):
        return None
    bearers = count if any(taxes[:count]) else len(taxes)
    taxes[:bearers] = allocate(sum(taxes[:bearers]) + left, taxes[:bearers])
    taxed = [
        {"tax": from_minor(tax, currency), "tax_percent": each.tax_percent(source.tax_lines or ())}
        for each, tax in zip(items, taxes, strict=True)
    ]
    charges = [_charge(source, "shipping", each) for each in shipping]
    charges += [_charge(source, "fee", each) for each in fees]
    charges = [charge | tax for charge, tax in zip(charges, taxed[count:], strict=True)]
    unlisted = None if shipping else order.shipping
    return stated.refined(order, taxed[:count], shipping=unlisted, charges=charges + rounding)


def refunds_from_woocommerce(payload: Mapping[str, Any]) -> dict[str, Decimal]:
    """The amount of each refund on the order so far, by the refund's id."""
    with statuses.as_invalid_order():
        refunds = _Refunds.model_validate(payload).refunds
    return {refund.id: abs(refund.total) for refund in refunds if refund.id}
