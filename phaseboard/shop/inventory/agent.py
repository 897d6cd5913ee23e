"""The inventory agent: reserves an order's stock, and gives it back if the order is undone."""

from phaseboard import Case, Reason, Refused, Tools
from phaseboard.shop.inventory.tools import Reservation, release_stock, reserve_stock, units_of
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.refusals import turned_down
from phaseboard.shop.orders.workflow import Released, Reserved, ThisOrder, order_brief


async def reserve(case: Case[Order], tools: Tools) -> Reserved:
    units = units_of(order_brief(case))
    try:
        await tools.call(reserve_stock, Reservation(units=units))
    except Refused as refusal:
        return Reserved(reason=turned_down(case.input, refusal))
    return Reserved(units=sum(units.values()))


async def release(case: Case[Order], tools: Tools) -> Released:
    freed = await tools.call(release_stock, ThisOrder())
    cancelled = Reason(code="cancelled", message="The order was cancelled.")
    return Released(units=sum(freed.units.values()), reason=cancelled if freed.cancelled else None)
