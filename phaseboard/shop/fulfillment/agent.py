"""The fulfillment agent: ships an order, or waits until the warehouse has."""

from phaseboard import Case, Tools, Undo, Wait
from phaseboard.shop.fulfillment.tools import get_order_status, ship_order, ships_itself
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.workflow import Fulfilled, ThisOrder
from phaseboard.shop.settings import ShopSettings


async def fulfill(case: Case[Order], tools: Tools) -> Fulfilled:
    automatic = ships_itself(case, tools.use(ShopSettings))
    progress = await tools.call(ship_order if automatic else get_order_status, ThisOrder())
    if progress.cancelled:
        raise Undo("cancelled", "The order was cancelled.")
    if progress.units_left:
        raise Wait("hold" if progress.on_hold else "shipment")
    return Fulfilled(units=progress.units_shipped)
