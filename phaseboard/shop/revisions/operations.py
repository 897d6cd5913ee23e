"""What people and programs do to change an order's lines."""

from phaseboard import Conflict, client
from phaseboard.ext.cases import SUBMIT, Caller, Engine, operation
from phaseboard.shop.orders.details import readable_case
from phaseboard.shop.orders.operations import end_dismissed, get_order
from phaseboard.shop.rehearsing import rehearse
from phaseboard.shop.revisions.drafting import Revision
from phaseboard.shop.revisions.replacing import replace_order


@operation(SUBMIT)
async def revise_order(
    engine: Engine, caller: Caller, order_id: str, revision: Revision, wait_seconds: float = 0
) -> client.Order:
    """Returns the new order."""
    case = await readable_case(engine, order_id)
    await engine.write(replace_order, engine, case, revision, caller.name)
    await end_dismissed(engine, caller, case)
    return await get_order(engine, caller, revision.id, wait_seconds)


@operation(SUBMIT)
async def preview_revision(
    engine: Engine, caller: Caller, order_id: str, revision: Revision
) -> client.RevisionPlan:
    """It refuses whatever the revision would."""
    case = await readable_case(engine, order_id)
    if plan := await rehearse(engine, replace_order, engine, case, revision, caller.name):
        return plan
    raise Conflict("already_revised", f"Order {revision.id} is already the revision of {order_id}.")
