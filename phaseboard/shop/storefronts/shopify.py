"""Shopify's orders and refunds, as its REST API and its webhooks send them."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from phaseboard.shop.orders.model import Id, Order, Quantity, Sku
from phaseboard.shop.orders.money import Amount, Currency
from phaseboard.shop.storefronts import statuses
from phaseboard.shop.storefronts.statuses import Typed

_ZERO = Decimal(0)


class _Item(BaseModel):
    sku: Typed = None
    variant_id: Id | None = None
    product_id: Id | None = None
    name: Typed = None

    def stock_code(self) -> str:
        # The variant is what is stocked: one product id covers every size and colour.
        return statuses.sku_or_id(self.name, self.sku, self.variant_id, self.product_id)


class _Line(_Item):
    quantity: Quantity
    current_quantity: int | None = None
    price: Amount
    total_discount: Amount | None = None


class _Shipping(BaseModel):
    price: Amount
    discounted_price: Amount | None = None
    is_removed: bool = False


class _Person(BaseModel):
    id: Id | None = None
    name: Typed = None
    address1: Typed = None
    address2: Typed = None
    city: Typed = None
    province_code: Typed = None
    zip: Typed = None
    country_code: Typed = None


class _Order(BaseModel):
    name: Id
    currency: Currency
    email: Typed = None
    created_at: str | None = None
    cancelled_at: str | None = None
    test: bool = False
    financial_status: str | None = None
    fulfillment_status: str | None = None
    taxes_included: bool = False
    total_discounts: Amount = _ZERO
    total_tax: Amount = _ZERO
    total_price: Amount
    line_items: list[_Line]
    shipping_lines: list[_Shipping] = []
    customer: _Person | None = None
    billing_address: _Person | None = None
    shipping_address: _Person | None = None


def number(name: str) -> str:
    """The order's number, from its name: the export has no other field that a webhook has too."""
    return name.removeprefix("#")


def is_test_gateway(name: str) -> bool:
    """The export's only sign of a test order."""
    return "bogus" in name.lower()


def discounts(order: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The ways to read the order's discount, which may count its lines' and its shipping's too."""
    stated, shipping = order.get("discount") or _ZERO, order.get("shipping") or _ZERO
    rest = stated - sum(line.get("discount") or _ZERO for line in order["lines"])
    return [
        {"discount": max(rest, _ZERO)},
        {"discount": stated},
        # Free shipping can be worth more than the goods.
        {"discount": max(rest - shipping, _ZERO), "shipping": max(shipping - rest, _ZERO)},
    ]


def from_shopify(payload: Mapping[str, Any], shop: str) -> Order:
    """The order in the shop's own currency. Raises `Invalid` if it cannot be taken as it is."""
    with statuses.as_invalid_order():
        source = _Order.model_validate(payload)
    status, paid, _ = statuses.standing(
        {
            "financial_status": source.financial_status,
            "fulfillment_status": source.fulfillment_status,
        },
        {
            "test": source.test,
            "cancelled": bool(source.cancelled_at),
            "edited": any(
                line.current_quantity not in (None, line.quantity) for line in source.line_items
            ),
        },
    )
    to = source.shipping_address or _Person()
    shipping = [each for each in source.shipping_lines if not each.is_removed]
    order = {
        "id": statuses.order_id(shop, number(source.name)),
        "currency": source.currency,
        "customer": {
            "id": source.customer and source.customer.id,
            "name": source.billing_address and source.billing_address.name,
            "email": source.email,
        },
        "lines": [
            {
                "sku": line.stock_code(),
                "quantity": line.quantity,
                "unit_price": line.price,
                "discount": line.total_discount,
                "name": line.name,
            }
            for line in source.line_items
        ],
        "payment": {"method": "prepaid", "paid": bool(paid)},
        "placed_at": source.created_at,
        "ship_to": {
            "name": to.name,
            "line1": to.address1,
            "line2": to.address2,
            "city": to.city,
            "region": to.province_code,
            "postal_code": to.zip,
            "country": to.country_code,
        },
        "taxes_included": source.taxes_included and bool(source.total_tax),
        "discount": source.total_discounts,
        "shipping": sum(each.price for each in shipping),
        "tax": source.total_tax,
        "total": source.total_price,
        "source_status": status,
    }
    charged = sum(s.price if s.discounted_price is None else s.discounted_price for s in shipping)
    readings = discounts(order)
    return statuses.first_that_adds_up(order, [*readings, readings[0] | {"shipping": charged}])


class _RefundedLine(BaseModel):
    quantity: Quantity
    restock_type: str | None = None
    line_item: _Item


class _Transaction(BaseModel):
    kind: str
    status: str
    amount: Amount
    currency: Currency | None = None


class _Refund(BaseModel):
    id: Id
    order_id: Id
    note: Typed = None
    refund_line_items: list[_RefundedLine] = []
    transactions: list[_Transaction] = []


class RefundedLine(BaseModel):
    sku: Sku
    quantity: Quantity
    restocked: bool


class ShopifyRefund(BaseModel):
    """`order_id` is the `id` in the order's payload, not its number.

    `amount` is the money sent back, in the `currency` that the customer paid in. It is zero
    when lines were only taken off the order.
    """

    id: Id
    order_id: Id
    amount: Amount
    currency: Currency | None
    lines: list[RefundedLine]
    note: str | None


def refund_from_shopify(payload: Mapping[str, Any]) -> ShopifyRefund:
    with statuses.as_invalid_order():
        source = _Refund.model_validate(payload)
        sent = [
            each
            for each in source.transactions
            if each.kind == "refund" and each.status in ("success", "pending")
        ]
        return ShopifyRefund(
            id=source.id,
            order_id=source.order_id,
            amount=sum((each.amount for each in sent), _ZERO),
            currency=sent[0].currency if sent else None,
            lines=[
                RefundedLine(
                    sku=line.line_item.stock_code(),
                    quantity=line.quantity,
                    restocked=line.restock_type in ("return", "cancel", "legacy_restock"),
                )
                for line in source.refund_line_items
            ],
            note=source.note,
        )
