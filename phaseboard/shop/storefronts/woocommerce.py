"""WooCommerce's orders, as its REST API and its webhooks send them."""

import html
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, Field

from phaseboard.ext.values import from_minor
from phaseboard.shop.orders.model import Id, Order, Quantity
from phaseboard.shop.orders.money import MAX_AMOUNT, Amount, Currency, to_minor
from phaseboard.shop.storefronts import statuses
from phaseboard.shop.storefronts.statuses import Typed

_ZERO = Decimal(0)
_Signed = Annotated[Decimal, Field(gt=-MAX_AMOUNT, lt=MAX_AMOUNT, decimal_places=8)]


class _Line(BaseModel):
    sku: Typed = None
    product_id: int = 0
    variation_id: int = 0
    name: Typed = None
    quantity: Quantity
    # Before and after coupons. Both leave tax out, even where the shop's prices include it.
    subtotal: _Signed
    total: _Signed


class _Charge(BaseModel):
    id: Id | None = None
    total: _Signed


class _Person(BaseModel):
    first_name: Typed = None
    last_name: Typed = None
    email: Typed = None
    address_1: Typed = None
    address_2: Typed = None
    city: Typed = None
    state: Typed = None
    postcode: Typed = None
    country: Typed = None

    def name(self) -> str:
        return " ".join(filter(None, (self.first_name, self.last_name)))


class _Refunds(BaseModel):
    refunds: list[_Charge] = []


class _Order(_Refunds):
    number: Id
    status: str = Field(min_length=1)
    currency: Currency
    date_created_gmt: str | None = None
    payment_method: str | None = None
    customer_id: int = 0
    billing: _Person = _Person()
    shipping: _Person = _Person()
    line_items: list[_Line]
    fee_lines: list[_Charge] = []
    shipping_total: Amount = _ZERO
    total_tax: Amount = _ZERO
    total: Amount


def from_woocommerce(payload: Mapping[str, Any], shop: str) -> Order:
    """Raises `Invalid` if the order cannot be taken as it is."""
    with statuses.as_invalid_order():
        source = _Order.model_validate(payload)
    currency = source.currency

    def rounded(amount: Decimal) -> Decimal:
        return from_minor(to_minor(amount, currency), currency)

    status, paid, _ = statuses.standing(
        {"status": source.status}, {"partly refunded": bool(source.refunds)}
    )
    # Cash on delivery is "processing" before any money has come, and is meant to ship.
    on_delivery = source.payment_method == "cod" and paid is None
    to = source.shipping if source.shipping.address_1 else source.billing
    fees = [rounded(fee.total) for fee in source.fee_lines]
    discount = -sum(fee for fee in fees if fee < 0)
    shipping = source.shipping_total + sum(fee for fee in fees if fee > 0)
    # Each line is rounded for show, so the parts can miss the total by a unit apiece.
    tax = source.total - shipping + discount - sum(rounded(n.total) for n in source.line_items)
    slack = from_minor(len(source.line_items) + len(fees) + 1, currency)
    if not source.total_tax or abs(tax - source.total_tax) > slack:
        tax = source.total_tax
    order = {
        "id": statuses.order_id(shop, source.number),
        "currency": currency,
        "customer": {
            "id": source.customer_id or None,
            "name": source.billing.name(),
            "email": source.billing.email,
        },
        "lines": [
            {
                "sku": statuses.sku_or_id(line.name, line.sku, line.variation_id, line.product_id),
                "quantity": line.quantity,
                "unit_price": statuses.price_each(
                    rounded(max(line.subtotal, line.total)), line.quantity
                ),
                "discount": max(rounded(line.subtotal) - rounded(line.total), _ZERO),
                "name": statuses.one_line(html.unescape(line.name or "")),
            }
            for line in source.line_items
        ],
        "payment": (
            {"method": "invoice"}
            if on_delivery
            else {"method": "prepaid", "paid": paid is not False}
        ),
        "placed_at": source.date_created_gmt and source.date_created_gmt.removesuffix("Z") + "Z",
        "ship_to": {
            "name": to.name(),
            "line1": to.address_1,
            "line2": to.address_2,
            "city": to.city,
            "region": to.state,
            "postal_code": to.postcode,
            "country": to.country,
        },
        "discount": discount,
        "shipping": shipping,
        "tax": tax,
        "total": source.total,
        "source_status": status,
    }
    return statuses.first_that_adds_up(order, [{}])


def refunds_from_woocommerce(payload: Mapping[str, Any]) -> dict[str, Decimal]:
    """The amount of each refund on the order so far, by the refund's id."""
    with statuses.as_invalid_order():
        refunds = _Refunds.model_validate(payload).refunds
    return {refund.id: abs(refund.total) for refund in refunds if refund.id}
