"""What people and programs do to change an order's lines."""

import sqlalchemy as sa

from phaseboard import Conflict, client
from phaseboard.ext.cases import SUBMIT, Caller, Engine, Outbox, operation
from phaseboard.shop.orders.details import readable_case
from phaseboard.shop.orders.operations import end_dismissed, get_order
from phaseboard.shop.revisions.drafting import Revision
from phaseboard.shop.revisions.replacing import replace_order


class _RollBack(Exception):
    def __init__(self, plan: client.RevisionPlan | None) -> None:
        self.plan = plan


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
    """The revision is made and rolled back, so this refuses whatever that would."""
    case = await readable_case(engine, order_id)

    def try_out(conn: sa.Connection, outbox: Outbox) -> None:
        raise _RollBack(replace_order(conn, outbox, engine, case, revision, caller.name))

    try:
        await engine.write(try_out)
    except _RollBack as tried:
        if tried.plan:
            return tried.plan
    raise Conflict("already_revised", f"Order {revision.id} already replaces {order_id}.")
