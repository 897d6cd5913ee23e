"""Shopify's orders and refunds, as its REST API and its webhooks send them."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from phaseboard.ext.values import from_minor
from phaseboard.shop.orders.model import Id, Order, Quantity, Sku
from phaseboard.shop.orders.money import Amount, Currency, to_minor
from phaseboard.shop.storefronts import shopify_payload, stated, statuses
from phaseboard.shop.storefronts.stated import Fields, refined
from phaseboard.shop.storefronts.statuses import Typed

_ZERO = Decimal(0)


def number(name: str) -> str:
    """The order's number, from its name: the export has no other field that a webhook has too."""
    return name.removeprefix("#")


def is_test_gateway(name: str) -> bool:
    """The export's only sign of a test order."""
    return "bogus" in name.lower()


def discounts(order: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The ways to read the order's discount, which may count its lines' and its shipping's too."""
    whole, shipping = order.get("discount") or _ZERO, order.get("shipping") or _ZERO
    rest = whole - sum(line.get("discount") or _ZERO for line in order["lines"])
    return [
        {"discount": max(rest, _ZERO)},
        {"discount": whole},
        # Free shipping can be worth more than the goods.
        {"discount": max(rest - shipping, _ZERO), "shipping": max(shipping - rest, _ZERO)},
    ]


def from_shopify(payload: Mapping[str, Any], shop: str) -> Order:
    """The order in the shop's own currency. Raises `Invalid` if it cannot be taken as it is."""
    with statuses.as_invalid_order():
        source = shopify_payload.Order.model_validate(payload)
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
    billed = source.billing_address
    order = {
        "id": statuses.order_id(shop, number(source.name)),
        "currency": source.currency,
        "customer": {
            "id": source.customer and source.customer.id,
            "name": billed and billed.name,
            "email": source.email,
            "country": billed.country_code if billed and not source.shipping_address else None,
        },
        "lines": [_line(line) for line in source.goods()],
        "payment": {"method": "prepaid", "paid": bool(paid)} | (_paid(source) if paid else {}),
        "placed_at": source.created_at,
        "ship_to": _address(source),
        "shipping_method": stated.joined(each.title for each in source.shipping()),
        "note": source.note,
        "reference": source.po_number,
        "taxes_included": source.taxes_included and bool(source.total_tax),
        "discount": source.total_discounts,
        "shipping": sum(each.price for each in source.shipping()),
        "tax": source.total_tax,
        "total": source.total_price,
        "source_status": status,
    }
    return _itemised(statuses.first_that_adds_up(order, _readings(source, order)), source)


def as_edited(payload: Mapping[str, Any]) -> tuple[list[int], Decimal] | None:
    """Of an order that `from_shopify` can read: each line's quantity now, and the total now."""
    source = shopify_payload.Order.model_validate(payload)
    if source.current_total_price is None:
        return None
    now = [n.quantity if n.current_quantity is None else n.current_quantity for n in source.goods()]
    return now, source.current_total_price


def _line(line: shopify_payload.Line) -> Fields:
    ships = line.requires_shipping is not False
    return ({"sku": code} if (code := line.stock_code()) else {}) | {
        "quantity": line.quantity,
        "unit_price": line.price,
        "discount": line.total_discount,
        "name": line.name,
        "options": stated.options((each.name, each.value) for each in line.properties or ()),
        "custom": not code or bool(line.gift_card and not ships),
        "ships": ships,
    }


def _address(source: shopify_payload.Order) -> Fields | None:
    if not (to := source.shipping_address):
        return None
    return {
        "name": to.name,
        "company": to.company,
        "line1": to.address1,
        "line2": to.address2,
        "city": to.city,
        "region": to.province_code,
        "postal_code": to.zip,
        "country": to.country_code,
        "phone": to.phone or source.phone,
    }


def _paid(source: shopify_payload.Order) -> Fields:
    """The payload has no transactions, so a gift card's part is known only if it paid alone."""
    schedules = source.payment_terms.payment_schedules if source.payment_terms else ()
    completed = [each.completed_at for each in schedules if each.completed_at]
    by_gift_card = set(source.payment_gateway_names or ()) == {"gift_card"}
    return {
        "paid_at": max(completed, default=source.processed_at),
        "gift_card": source.total_price if by_gift_card else None,
    }


def _readings(source: shopify_payload.Order, order: Fields) -> list[Fields]:
    """The ways in which the totals may add up, the likeliest first."""
    ways = discounts(order)
    ways.append(ways[0] | {"shipping": sum(each.charged() for each in source.shipping())})
    tips = [tip(line.price * line.quantity) for line in source.tips()]
    # The total decides on these, since prices may include them.
    others = [] if tips or not source.total_tip_received else [tip(source.total_tip_received)]
    if (duties := source.original_total_duties_set) and not source.duties_included:
        taxes = (
            tax for n in source.line_items for duty in n.duties or () for tax in duty.tax_lines
        )
        duty_tax = sum(tax.price for tax in taxes)
        others.append({"kind": "duty", "amount": duties.shop_money.amount, "tax": duty_tax})
    if fees := source.original_total_additional_fees_set:
        others.append({"kind": "fee", "amount": fees.shop_money.amount})
    charges = tips + [each for each in others if each["amount"]]
    readings = [way | {"charges": each} for way in ways for each in (charges, tips)]
    if source.presentment_currency not in (None, source.currency):
        readings += [_with_rounding(order | way, charges) for way in ways]
    return readings


def _with_rounding(order: Fields, charges: list[Fields]) -> Fields:
    """For a buyer in another currency, each amount is converted and rounded by itself."""
    currency, lines = order["currency"], order["lines"]
    goods = sum(to_minor(line["unit_price"], currency, line["quantity"]) for line in lines)
    off = order["discount"] + sum(line["discount"] or 0 for line in lines)
    added = order["shipping"] + sum(each["amount"] for each in charges)
    added += 0 if order["taxes_included"] else order["tax"]
    gap = order["total"] - from_minor(goods, currency) + off - added
    parts = sum(line["quantity"] for line in lines) + len(charges) + 1
    if gap and stated.is_rounding(gap, parts, currency):
        charges = [*charges, {"kind": "rounding", "amount": gap, "tax": 0}]
    return order | {"charges": charges}


def _itemised(order: Order, source: shopify_payload.Order) -> Order:
    """Each step is kept only if it adds up to the totals."""
    shipping = [each for each in source.shipping() if each.price]
    charges = [
        {"kind": "shipping", "amount": each.price, "discount": each.price - each.charged()}
        | {"name": each.title}
        | (each.tax() if order.tax else {})
        for each in shipping
    ]
    # What comes off the shipping no longer comes off the goods.
    off_goods = (order.discount or 0) + sum(s.charged() for s in shipping) - (order.shipping or 0)
    itemised = refined(order, discount=off_goods, shipping=None, charges=charges + order.charges)
    order = itemised or order
    if order.discount:
        order = refined(order, [{"discount_share": n.share()} for n in source.goods()]) or order
    if order.tax:
        order = refined(order, [line.tax() for line in source.goods()]) or order
    return order


def tip(amount: Decimal) -> Fields:
    return {"kind": "tip", "amount": amount, "tax": 0}


class _RefundedLine(BaseModel):
    quantity: Quantity
    restock_type: str | None = None
    line_item: shopify_payload.Item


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
    sku: Sku | None  # A tip and a custom item have none.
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
