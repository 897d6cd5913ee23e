"""The fields that are read of a Shopify order. Amounts are in the shop's own currency."""

from decimal import Decimal

from pydantic import BaseModel

from phaseboard.shop.orders.model import Id, Moment, Quantity
from phaseboard.shop.orders.money import Amount, Currency
from phaseboard.shop.storefronts import stated, statuses
from phaseboard.shop.storefronts.stated import Fields, Maybe, NoteText, Rate, ShortText
from phaseboard.shop.storefronts.statuses import Typed

# The name that checkout gives to the line of a tip.
TIP = "Tip"

_ZERO = Decimal(0)


class _Money(BaseModel):
    amount: Amount


class _MoneySet(BaseModel):
    shop_money: _Money


class _Tax(BaseModel):
    price: Amount
    rate: Maybe[Rate] = None


class _Duty(BaseModel):
    tax_lines: list[_Tax] = []


class _Property(BaseModel):
    name: Maybe[ShortText] = None
    value: Maybe[ShortText] = None


class _Priced(BaseModel):
    price: Amount
    tax_lines: Maybe[list[_Tax]] = None
    discount_allocations: Maybe[list[_Money]] = None

    def tax(self) -> Fields:
        if self.tax_lines is None:
            return {}
        tax = sum(each.price for each in self.tax_lines)
        rates = [each.rate for each in self.tax_lines if each.rate is not None]
        is_rated = tax and len(rates) == len(self.tax_lines)
        percent = stated.percent(sum(rates, _ZERO) * 100) if is_rated else None
        return {"tax": tax, "tax_percent": percent}

    def allocated(self) -> Decimal:
        return sum((each.amount for each in self.discount_allocations or ()), _ZERO)


class Item(BaseModel):
    sku: Typed = None
    variant_id: Id | None = None
    product_id: Id | None = None
    name: Typed = None

    def stock_code(self) -> str | None:
        # The variant is what is stocked: one product id covers every size and colour.
        return statuses.sku_or_id(self.sku, self.variant_id, self.product_id)


class Line(Item, _Priced):
    quantity: Quantity
    current_quantity: int | None = None
    total_discount: Amount | None = None
    requires_shipping: Maybe[bool] = None
    gift_card: Maybe[bool] = None
    properties: Maybe[list[_Property]] = None
    duties: Maybe[list[_Duty]] = None
    # Only a tip has this, though it may be null.
    tip_payment_gateway: Maybe[str] = None

    def is_tip(self) -> bool:
        is_marked = self.name == TIP or "tip_payment_gateway" in self.model_fields_set
        return is_marked and not (self.stock_code() or self.requires_shipping)

    def share(self) -> Decimal | None:
        """Its part of the order's discount. The allocations count its own discount too."""
        if self.discount_allocations is None:
            return None
        return max(self.allocated() - (self.total_discount or 0), _ZERO)


class _Shipping(_Priced):
    title: Maybe[ShortText] = None
    discounted_price: Amount | None = None
    is_removed: bool = False

    def charged(self) -> Decimal:
        """`discounted_price` can leave out a discount on the whole order."""
        if self.allocated() or self.discounted_price is None:
            return self.price - self.allocated()
        return self.discounted_price


class _Person(BaseModel):
    id: Id | None = None
    name: Typed = None
    company: Maybe[ShortText] = None
    address1: Typed = None
    address2: Typed = None
    city: Typed = None
    province_code: Typed = None
    zip: Typed = None
    country_code: Typed = None
    phone: Maybe[ShortText] = None


class _Schedule(BaseModel):
    completed_at: Moment | None = None


class _Terms(BaseModel):
    payment_schedules: list[_Schedule] = []


class Order(BaseModel):
    name: Id
    currency: Currency
    presentment_currency: Maybe[Currency] = None
    email: Typed = None
    phone: Maybe[ShortText] = None
    note: Maybe[NoteText] = None
    po_number: Maybe[ShortText] = None
    created_at: str | None = None
    processed_at: Maybe[Moment] = None
    cancelled_at: str | None = None
    test: bool = False
    financial_status: str | None = None
    fulfillment_status: str | None = None
    payment_gateway_names: Maybe[list[str]] = None
    payment_terms: Maybe[_Terms] = None
    taxes_included: bool = False
    duties_included: Maybe[bool] = None
    total_discounts: Amount = _ZERO
    total_tax: Amount = _ZERO
    total_tip_received: Maybe[Amount] = None
    original_total_duties_set: Maybe[_MoneySet] = None
    original_total_additional_fees_set: Maybe[_MoneySet] = None
    total_price: Amount
    current_total_price: Maybe[Amount] = None
    line_items: list[Line]
    shipping_lines: list[_Shipping] = []
    customer: _Person | None = None
    billing_address: _Person | None = None
    shipping_address: _Person | None = None

    def goods(self) -> list[Line]:
        return [line for line in self.line_items if not line.is_tip()]

    def tips(self) -> list[Line]:
        return [line for line in self.line_items if line.is_tip()]

    def shipping(self) -> list[_Shipping]:
        return [each for each in self.shipping_lines if not each.is_removed]
