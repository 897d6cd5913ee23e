"""What the warehouse does with orders: pick them, ship them, and look into their holds."""

from collections.abc import Sequence

from phaseboard import Invalid, client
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
from phaseboard.shop.fulfillment import holds, picking
from phaseboard.shop.fulfillment.labels import record_labels
from phaseboard.shop.fulfillment.shipping import Notice, record_notice
from phaseboard.shop.fulfillment.tracking import Correction, correct_shipment
from phaseboard.shop.orders.workflow import ORDER

RELEASE_PAGE = 1000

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
    """Once per notice's id, or else per tracking number."""
    case = await engine.case(ORDER.name, order_id)
    return await engine.write(record_notice, case, notice, caller.name)


@operation(HANDLE_GOODS)
async def record_shipments(
    engine: Engine, caller: Caller, labels: Sequence[object], dry_run: bool = False
) -> list[client.ShipmentOutcome]:
    """An outcome for each of a carrier's labels. One that is refused holds up no other."""
    return await record_labels(engine, labels, caller.name, dry_run)


@operation(HANDLE_GOODS)
async def correct_tracking(
    engine: Engine, caller: Caller, order_id: str, correction: Correction
) -> client.Shipment:
    case = await engine.case(ORDER.name, order_id)
    return await engine.write(correct_shipment, case, correction, caller.name)


@operation(READ)
async def list_holds(
    engine: Engine, caller: Caller, cursor: str | None, limit: int
) -> client.HeldOrders:
    return await engine.read(holds.list_holds, cursor, limit)


@operation(STAFF)
async def release_holds(engine: Engine, caller: Caller, order_id: str) -> list[client.Reason]:
    """The warehouse may release only the hold that a restore sets, which it alone can check."""
    any_kind = MANAGE.allows(caller)
    return await engine.write(holds.release_holds, order_id, caller.name, any_kind)


@operation(STAFF)
async def release_orders(
    engine: Engine, caller: Caller, order_ids: Sequence[str] | None, code: str | None = None
) -> list[client.ReleaseOutcome]:
    """These orders, or else all that have a hold with that `code`. It takes off only such holds."""

    async def release(ids: Sequence[str]) -> list[client.ReleaseOutcome]:
        any_kind = MANAGE.allows(caller)
        return await engine.write(holds.release_many, ids, code, caller.name, any_kind)

    if order_ids is not None:
        return await release(order_ids)
    if not code:
        raise Invalid("nothing_chosen", "Name the orders to release, or the code of a hold.")
    outcomes: list[client.ReleaseOutcome] = []
    cursor = None
    while True:
        page = await engine.read(holds.list_holds, cursor, RELEASE_PAGE)
        held = (each for each in page["orders"] if any(h["code"] == code for h in each["holds"]))
        outcomes += await release([each["id"] for each in held])
        if not (cursor := page["next"]):
            return outcomes
