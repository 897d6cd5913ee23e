"""Tools that ship an order, or find out whether the warehouse has."""

from pydantic import BaseModel

from phaseboard import Call, Case, Refused, Wait, batch_tool
from phaseboard.ext.cases import Engine
from phaseboard.ext.sql import load
from phaseboard.shop.inventory.ledger import Warehouse, in_one_transaction
from phaseboard.shop.orders.tables import OrderRow, orders
from phaseboard.shop.orders.workflow import ThisOrder, order_brief
from phaseboard.shop.settings import ShopSettings

AUTOMATIC = "(automatic)"


class Progress(BaseModel):
    units_shipped: int
    units_left: int
    cancelled: bool = False
    on_hold: bool = False

    @classmethod
    def of(cls, order: OrderRow) -> "Progress":
        return cls(
            units_shipped=sum((order.shipped or {}).values()),
            units_left=sum(order.remaining().values()),
            cancelled=order.cancelled,
            on_hold=bool(order.holds),
        )


def ships_itself(case: Case, settings: ShopSettings) -> bool:
    return settings.shipping == "auto" or not any(line.ships for line in order_brief(case).lines)


@batch_tool(local=True)
async def ship_order(calls: list[Call[ThisOrder]]) -> list[Progress | BaseException]:
    """Record all that remains of the order as shipped. Only where no warehouse is needed."""
    settings = calls[0].use(ShopSettings)

    def ship(warehouse: Warehouse, call: Call[ThisOrder]) -> Progress:
        if not ships_itself(call.case, settings):
            raise Refused("warehouse_ships", "Only the warehouse can say that an order shipped.")
        order = warehouse.open_order(call.case.id, call.case.run)
        if order.remaining():
            if order.holds:
                raise Wait("hold")
            warehouse.ship(order, AUTOMATIC)
        return Progress.of(warehouse.order(call.case.id, call.case.run))

    return await in_one_transaction(calls, ship)


@batch_tool(read_only=True)
async def get_order_status(calls: list[Call[ThisOrder]]) -> list[Progress | BaseException]:
    """How much of the order has shipped, and whether it was cancelled."""
    ids = [call.case.id for call in calls]
    found = await calls[0].use(Engine).read(load, OrderRow, orders.c.id, ids)
    by_id = {order.id: order for order in found}
    return [Progress.of(by_id[order_id]) for order_id in ids]


FULFILLMENT_TOOLS = (ship_order, get_order_status)
