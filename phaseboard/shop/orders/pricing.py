"""What an order costs. Stated prices are kept, and the catalog supplies the rest."""

from collections.abc import Mapping

from pydantic import BaseModel

from phaseboard import Invalid
from phaseboard.shop.orders import totals
from phaseboard.shop.orders.model import Order, Product
from phaseboard.shop.orders.money import exact_minor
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
    other_charges_minor: int = 0
    tax_minor: int = 0
    total_minor: int


def price(
    order: Order, catalog: Mapping[str, Product], volume_discount: VolumeDiscount | None = None
) -> Priced:
    currency = order.currency
    lines, at_catalog_prices = [], 0
    for line in order.lines:
        product = catalog.get(line.sku)
        if line.unit_price is not None and (product or line.custom):
            lines.append(totals.line_minor(line, line.unit_price, currency))
        elif product is None:
            raise _unknown_skus(order, catalog)
        elif product.currency == currency:
            lines.append(totals.line_minor(line, product.price, currency))
            at_catalog_prices += lines[-1]
        else:
            raise Invalid(
                "currency_mismatch",
                f"{line.sku} is priced in {product.currency} and the order is in {currency}. "
                "State the line's unit_price.",
            )
    subtotal, volume = sum(lines), 0
    if volume_discount and at_catalog_prices:
        room = subtotal - exact_minor(order.discount, currency)
        volume = min(volume_discount.off_minor(at_catalog_prices, currency), max(room, 0))
    amounts, taxes, total = totals.add_up(order, lines, volume)
    charges = list(zip(totals.charges_of(order), amounts[len(lines) :], strict=True))
    return Priced(
        currency=currency,
        lines_minor=lines,
        subtotal_minor=subtotal,
        discount_minor=subtotal - volume - sum(amounts[: len(lines)]),
        volume_discount_minor=volume,
        shipping_minor=sum(minor for each, minor in charges if each.kind == "shipping"),
        other_charges_minor=sum(minor for each, minor in charges if each.kind != "shipping"),
        tax_minor=sum(taxes),
        total_minor=total,
    )


def _unknown_skus(order: Order, catalog: Mapping[str, Product]) -> Invalid:
    named = (line.sku for line in order.lines if not line.custom)
    skus = list(dict.fromkeys(sku for sku in named if sku not in catalog))
    more = f" and {len(skus) - _SKUS_NAMED} more" if len(skus) > _SKUS_NAMED else ""
    return Invalid("unknown_sku", f"The catalog has no {', '.join(skus[:_SKUS_NAMED])}{more}.")
