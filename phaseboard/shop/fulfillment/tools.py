"""Tools that ship an order, or find out whether the warehouse has."""

from pydantic import BaseModel

from phaseboard.contracts.errors import Refused
from phaseboard.contracts.interrupts import Wait
from phaseboard.shop import tables
from phaseboard.shop.inventory.ledger import Warehouse, remaining, serve
from phaseboard.shop.policy import Policy
from phaseboard.shop.validation.tools import ThisOrder
from phaseboard.storage import rows
from phaseboard.storage.database import Database
from phaseboard.storage.rows import Row
from phaseboard.tools.call import Call
from phaseboard.tools.tool import batch_tool

AUTOMATIC = "(automatic)"


class Progress(BaseModel):
    units_shipped: int
    units_left: int
    cancelled: bool = False
    on_hold: bool = False

    @classmethod
    def of(cls, order: Row) -> "Progress":
        return cls(
            units_shipped=sum((order["shipped"] or {}).values()),
            units_left=sum(remaining(order).values()),
            cancelled=order["cancelled"],
            on_hold=bool(order["holds"]),
        )


@batch_tool(local=True)
async def ship_order(calls: list[Call[ThisOrder]]) -> list[Progress | BaseException]:
    """Record all that remains of the order as shipped. Only where shipping is automatic."""
    automatic = calls[0].use(Policy).shipping == "auto"

    def ship(warehouse: Warehouse, call: Call[ThisOrder]) -> Progress:
        if not automatic:
            raise Refused("warehouse_ships", "Only the warehouse can say that an order shipped.")
        order = warehouse.open_order(call.case.id, call.case.run)
        if remaining(order):
            if order["holds"]:
                raise Wait("hold")
            warehouse.ship(order, AUTOMATIC)
        return Progress.of(warehouse.order(call.case.id, call.case.run))

    return await serve(calls, ship)


@batch_tool(read_only=True)
async def get_order_status(calls: list[Call[ThisOrder]]) -> list[Progress | BaseException]:
    """How much of the order has shipped, and whether it was cancelled."""
    ids = [call.case.id for call in calls]
    found = await calls[0].use(Database).read(rows.fetch, tables.orders.c.id, ids)
    orders = {order["id"]: order for order in found}
    return [Progress.of(orders[order_id]) for order_id in ids]
