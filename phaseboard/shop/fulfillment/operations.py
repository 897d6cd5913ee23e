"""What the warehouse does with orders: pick them, ship them, and look into their holds."""

from phaseboard import client
from phaseboard.ext.cases import (
    MANAGE,
    READ,
    Caller,
    Engine,
    Status,
    oldest_first,
    operation,
    read_page,
)
from phaseboard.shop.access import HANDLE_GOODS, STAFF
from phaseboard.shop.fulfillment import picking
from phaseboard.shop.fulfillment.shipping import Notice, record_notice
from phaseboard.shop.orders.workflow import ORDER

_UNSHIPPED: list[tuple[str, Status]] = [
    ("fulfillment", "waiting"),
    ("fulfillment", "ready"),
    ("fulfillment", "parked"),
]


@operation(READ)
async def list_picks(
    engine: Engine, caller: Caller, cursor: str | None, limit: int
) -> client.Picks:
    """A page of the orders with goods left to ship, oldest first."""
    await engine.catch_up()
    ids = await engine.read(oldest_first, ORDER.name, _UNSHIPPED, cursor, limit)
    page = await read_page(engine, ORDER.name, ids)
    return await engine.read(picking.pick_list, page.items, page.next)


@operation(HANDLE_GOODS)
async def record_shipment(
    engine: Engine, caller: Caller, order_id: str, notice: Notice
) -> client.Shipment:
    """Once per notice's id."""
    case = await engine.case(ORDER.name, order_id)
    return await engine.write(record_notice, case, notice, caller.name)


@operation(READ)
async def list_holds(
    engine: Engine, caller: Caller, cursor: str | None, limit: int
) -> client.HeldOrders:
    return await engine.read(picking.list_holds, cursor, limit)


@operation(STAFF)
async def release_holds(engine: Engine, caller: Caller, order_id: str) -> list[client.Reason]:
    """The warehouse may release only the hold that a restore sets, which it alone can check."""
    any_kind = MANAGE.allows(caller)
    return await engine.write(picking.release_holds, order_id, caller.name, any_kind)
