"""Follows an edit that takes units off an order at its source, by revising the order here."""

from decimal import Decimal
from typing import NamedTuple

import sqlalchemy as sa

from phaseboard import Conflict, Invalid
from phaseboard.ext.cases import Caller, Engine
from phaseboard.ext.sql import load
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.register import find_order
from phaseboard.shop.orders.tables import OrderRow, orders
from phaseboard.shop.revisions.drafting import Revision
from phaseboard.shop.revisions.operations import revise_order
from phaseboard.shop.storefronts.statuses import as_invalid_order

# The start of the names of the holds that an edit sets. Shopify also lists it as a refund of 0.
EDIT, REFUND = "edit:", "refund:"


class Edit(NamedTuple):
    placed: Order
    quantities: list[int]  # of each of its lines, as they are now
    total: Decimal


async def follow_edit(engine: Engine, caller: Caller, edit: Edit) -> bool:
    """Only if it then comes to the source's own total. Otherwise the order stays on hold."""
    if not (chain := await engine.read(_to_revise, edit.placed.id, caller.name)):
        return False
    lines = [
        line.model_dump(include={"sku", "unit_price", "options"}) | {"quantity": quantity}
        for line, quantity in zip(edit.placed.lines, edit.quantities, strict=True)
        if quantity
    ]
    given = {"id": f"{chain[0]}-e{len(chain)}", "lines": lines, "total": edit.total}
    try:
        with as_invalid_order():
            revision = Revision.model_validate(given)
        await revise_order(engine, caller, chain[-1], revision)
    except (Conflict, Invalid):
        return False
    return True


def _to_revise(conn: sa.Connection, order_id: str, actor: str) -> list[str]:
    """The order and its revisions, unless a person made one or it is held for more than this."""
    [row], chain = load(conn, OrderRow, orders.c.id, [order_id]), [order_id]
    while row.replaced_by:
        case, _ = find_order(conn, row.replaced_by)
        if not case or case.submitted_by != actor:
            return []
        chain.append(row.replaced_by)
        [row] = load(conn, OrderRow, orders.c.id, [row.replaced_by])
    holds = row.holds or {}
    is_edited = any(name.startswith(EDIT) for name in holds)
    return chain if is_edited and all(name.startswith((EDIT, REFUND)) for name in holds) else []
