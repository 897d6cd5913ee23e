"""The orders that must not ship until a person has looked, and letting them go."""

from collections.abc import Sequence

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import Conflict, Forbidden
from phaseboard.client import HeldOrders, Reason, ReleaseOutcome
from phaseboard.ext.cases import Outbox, cases, reason_answer
from phaseboard.ext.sql import existing, page_by_key
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.orders.guards import call_off_revision
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.orders.tables import CANCELLING, POSSIBLY_SHIPPED, REVISING, orders


class _Held(msgspec.Struct):
    id: str
    holds: dict[str, Reason]


def list_holds(conn: sa.Connection, cursor: str | None = None, limit: int = 100) -> HeldOrders:
    """Every order on hold by id, in whatever phase, and those that could not be taken in."""
    query = sa.select(orders).where(orders.c.holds.is_not(None))
    page = page_by_key(conn, _Held, query, orders.c.id, cursor, limit)
    return {
        "orders": [{"id": row.id, "holds": list(row.holds.values())} for row in page.items],
        "next": page.next,
    }


def release_holds(
    conn: sa.Connection, outbox: Outbox, order_id: str, actor: str, any_kind: bool = True
) -> list[Reason]:
    """Let the order ship as it stands. The same news from its source will not hold it again."""
    warehouse = Warehouse(conn, outbox, [order_id])
    order = warehouse.order(order_id, 1)
    if any_kind and order.has_hold(REVISING):  # any other hold is for a second look
        call_off_revision(conn, outbox, warehouse, order, actor)
        released = [(order.holds or {})[REVISING]]
    else:
        released = _release(warehouse, order_id, any_kind)
    _save_releases(conn, outbox, warehouse, {order_id: released}, actor)
    return released


def release_many(
    conn: sa.Connection,
    outbox: Outbox,
    order_ids: Sequence[str],
    code: str | None,
    actor: str,
    any_kind: bool,
) -> list[ReleaseOutcome]:
    """With a `code`, only such holds are taken off. One refusal holds up no other order."""
    warehouse = Warehouse(conn, outbox, order_ids)
    outcomes: dict[str, ReleaseOutcome] = {}
    for order_id in dict.fromkeys(order_ids):
        outcome = outcomes[order_id] = ReleaseOutcome(id=order_id, released=[])
        try:
            outcome["released"] = _release(warehouse, order_id, any_kind, code)
        except (Conflict, Forbidden) as refusal:
            outcome["error"] = reason_answer(refusal)
    released = {id: each["released"] for id, each in outcomes.items() if each["released"]}
    _save_releases(conn, outbox, warehouse, released, actor)
    return [outcomes[order_id] for order_id in order_ids]


def _release(
    warehouse: Warehouse,
    order_id: str,
    any_kind: bool,
    code: str | None = None,
) -> list[Reason]:
    order = warehouse.order(order_id, 1)
    holds = {name: why for name, why in (order.holds or {}).items() if code in (None, why["code"])}
    if not holds:
        how = f" as {code}" if code else ""
        raise Conflict("not_on_hold", f"Order {order_id} is not on hold{how}.")
    if not any_kind and holds.keys() != {POSSIBLY_SHIPPED}:
        raise Forbidden("forbidden", "Releasing this hold needs the role submitter or approver.")
    if CANCELLING in holds:
        raise Conflict(CANCELLING, f"The rest of order {order_id} is being cancelled.")
    if REVISING in holds:
        message = f"Order {order_id} is being revised. To call that off, release it by itself."
        raise Conflict(REVISING, message)
    lifted = {*holds, *(order.lifted or ())} - {POSSIBLY_SHIPPED}
    warehouse.lift(replace(order, lifted=sorted(lifted)), holds)
    return list(holds.values())


def _save_releases(
    conn: sa.Connection,
    outbox: Outbox,
    warehouse: Warehouse,
    released: dict[str, list[Reason]],
    actor: str,
) -> None:
    warehouse.save()
    # An order that could not be taken in is held, and has no case.
    known = existing(conn, cases.c.key, map(order_key, released))
    for order_id, holds in released.items():
        key, event = order_key(order_id), {"type": "holds_released", "order": order_id}
        outbox.wake(key if key in known else "", actor, {**event, "holds": holds})


def mark_possibly_shipped(conn: sa.Connection, outbox: Outbox, order_ids: list[str]) -> int:
    """For a restore: these orders may have left after the backup was taken."""
    message = "It may have shipped since the backup was taken. Check before you pick it."
    warehouse = Warehouse(conn, outbox, order_ids)
    marked = sum(
        warehouse.hold(order, POSSIBLY_SHIPPED, POSSIBLY_SHIPPED, message)
        for order in (warehouse.order(order_id, 1) for order_id in order_ids)
        if not order.released
    )
    warehouse.save()
    return marked
