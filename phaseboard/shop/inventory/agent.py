"""The inventory agent: reserves an order's stock, and gives it back if the order is undone."""

from phaseboard.agents.refusals import turned_down
from phaseboard.contracts.errors import Refused
from phaseboard.orders.model import Order
from phaseboard.phases.case import Case, Reason
from phaseboard.phases.order import Released, Reserved, gist
from phaseboard.tools.catalog import ThisOrder
from phaseboard.tools.runtime.executor import Tools
from phaseboard.tools.stock import Reservation, release_stock, reserve_stock, units_of


async def reserve(case: Case[Order], tools: Tools) -> Reserved:
    units = units_of(gist(case))
    try:
        await tools.call(reserve_stock, Reservation(units=units))
    except Refused as refusal:
        return Reserved(reason=turned_down(case.input, refusal))
    return Reserved(units=sum(units.values()))


async def release(case: Case[Order], tools: Tools) -> Released:
    freed = await tools.call(release_stock, ThisOrder())
    cancelled = Reason(code="cancelled", message="The order was cancelled.")
    return Released(units=sum(freed.units.values()), reason=cancelled if freed.cancelled else None)
