"""What an order costs. Stated prices are kept, and the catalog supplies the rest."""

from collections.abc import Mapping

from pydantic import BaseModel

from phaseboard import Invalid
from phaseboard.shop.orders import totals
from phaseboard.shop.orders.model import Order, Product
from phaseboard.shop.orders.money import allocate
from phaseboard.shop.orders.rules import VolumeDiscount

_SKUS_NAMED = 5


class Priced(BaseModel):
    """An order's amounts in minor units. Each of `lines_minor` is net of its own discount."""

    currency: str
    lines_minor: list[int]
    subtotal_minor: int
    discount_minor: int = 0
    volume_discount_minor: int = 0
    shipping_minor: int = 0
    tax_minor: int = 0
    total_minor: int


def price(
    order: Order, catalog: Mapping[str, Product], volume_discount: VolumeDiscount | None = None
) -> Priced:
    currency = order.currency
    lines, at_catalog_prices = [], 0
    for line in order.lines:
        product = catalog.get(line.sku)
        if product is None:
            raise _unknown_skus(order, catalog)
        if line.unit_price is not None:
            lines.append(totals.line_minor(line, line.unit_price, currency))
        elif product.currency == currency:
            lines.append(totals.line_minor(line, product.price, currency))
            at_catalog_prices += lines[-1]
        else:
            raise Invalid(
                "currency_mismatch",
                f"{line.sku} is priced in {product.currency} and the order is in {currency}. "
                "State the line's unit_price.",
            )
    subtotal = sum(lines)
    discount, shipping, tax = totals.stated_minor(order)
    volume = 0
    if volume_discount and at_catalog_prices:
        earned = volume_discount.off_minor(at_catalog_prices, currency)
        volume = min(earned, max(subtotal - discount, 0))
    return Priced(
        currency=currency,
        lines_minor=lines,
        subtotal_minor=subtotal,
        discount_minor=discount,
        volume_discount_minor=volume,
        shipping_minor=shipping,
        tax_minor=tax,
        total_minor=totals.total_minor(order, subtotal - volume),
    )


def line_shares(priced: Priced, taxes_included: bool) -> list[int]:
    """What each line cost the customer. With shipping, the shares add up to the total."""
    offs = allocate(priced.discount_minor + priced.volume_discount_minor, priced.lines_minor)
    nets = [line - off for line, off in zip(priced.lines_minor, offs, strict=True)]
    taxes = allocate(0 if taxes_included else priced.tax_minor, nets)
    return [net + tax for net, tax in zip(nets, taxes, strict=True)]


def _unknown_skus(order: Order, catalog: Mapping[str, Product]) -> Invalid:
    skus = list(dict.fromkeys(line.sku for line in order.lines if line.sku not in catalog))
    more = f" and {len(skus) - _SKUS_NAMED} more" if len(skus) > _SKUS_NAMED else ""
    return Invalid("unknown_sku", f"The catalog has no {', '.join(skus[:_SKUS_NAMED])}{more}.")
