"""What "Needs a person" shows of the warehouse."""

from phaseboard.client import HeldOrder
from phaseboard.ext.pages import Visit
from phaseboard.shop.fulfillment import holds


async def held_orders(visit: Visit) -> list[HeldOrder]:
    return (await visit.engine.read(holds.list_holds))["orders"]
