"""Tools that check an order against the catalog and the customer list, and price it."""

from decimal import Decimal

import msgspec
import sqlalchemy as sa

from phaseboard import Call, Invalid, Park, Refused, Undo, batch_tool
from phaseboard.ext.cases import Engine
from phaseboard.ext.sql import load
from phaseboard.shop.inventory.tables import CustomerRow, customers, products
from phaseboard.shop.orders import tables
from phaseboard.shop.orders.model import Order, Product
from phaseboard.shop.orders.pricing import Priced, price
from phaseboard.shop.orders.rules import VolumeDiscount
from phaseboard.shop.orders.workflow import ThisOrder
from phaseboard.shop.settings import ShopSettings


class _Price(msgspec.Struct, gc=False):
    sku: str
    price: str
    currency: str


@batch_tool(read_only=True)
async def check_order(calls: list[Call[ThisOrder]]) -> list[Priced | BaseException]:
    """Price the order. Refuses an unknown SKU, a blocked customer or a total that is wrong."""
    return await _check(calls, None)


@batch_tool(read_only=True)
async def apply_discount(calls: list[Call[ThisOrder]]) -> list[Priced | BaseException]:
    """Price the order with the shop's volume discount, which no caller can choose."""
    return await _check(calls, calls[0].use(ShopSettings).volume_discount)


VALIDATION_TOOLS = (check_order, apply_discount)


async def _check(
    calls: list[Call[ThisOrder]], discount: VolumeDiscount | None
) -> list[Priced | BaseException]:
    cases = [call.case for call in calls]
    orders = [case.input for case in cases]

    def check(conn: sa.Connection) -> list[Priced | BaseException]:
        outcomes: list[Priced | BaseException] = [*price_orders(conn, orders, discount)]
        refused = {cases[i].id: i for i, each in enumerate(outcomes) if isinstance(each, Refused)}
        # One that has reserved passed this check before the board lost track of it. It may have
        # been charged or shipped, so it must not simply fail.
        for row in load(conn, tables.OrderRow, tables.orders.c.id, refused):
            index = refused[row.id]
            if row.cancelled:  # it was dismissed
                outcomes[index] = Undo("cancelled", "The order was cancelled.")
            elif row.run == cases[index].run and row.wanted is not None:
                [again] = price_orders(conn, [orders[index]], discount, check_customers=False)
                parks = isinstance(again, Refused) and Park(again.code, again.message)
                outcomes[index] = parks or again
        return outcomes

    return await calls[0].use(Engine).read(check)


def price_orders(
    conn: sa.Connection,
    orders: list[Order],
    discount: VolumeDiscount | None,
    check_customers: bool = True,
) -> list[Priced | Refused]:
    skus = {line.sku for order in orders for line in order.lines}
    catalog = {
        row.sku: Product.model_construct(price=Decimal(row.price), currency=row.currency)  # type: ignore[call-arg]
        for row in load(conn, _Price, products.c.sku, skus)
    }
    names = {name for order in orders for name in _names(order) if check_customers}
    blocked = {row.id for row in load(conn, CustomerRow, customers.c.id, names) if row.blocked}

    def outcome(order: Order) -> Priced | Refused:
        if blocked and not blocked.isdisjoint(_names(order)):
            return Refused("blocked_customer", "The customer is blocked.")
        try:
            return price(order, catalog, discount)
        except Invalid as error:
            return Refused(error.code, error.message)

    return [outcome(order) for order in orders]


def _names(order: Order) -> list[str]:
    customer = order.customer
    return [name for name in (customer.id, customer.email) if name] if customer else []
