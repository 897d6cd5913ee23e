"""What the warehouse should pick, and what it must leave alone."""

from collections import Counter
from typing import Any

import sqlalchemy as sa

from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import CaseKey
from phaseboard.blackboard.tables import cases
from phaseboard.contracts.errors import Conflict, Forbidden
from phaseboard.engine.engine import Engine
from phaseboard.shop import tables
from phaseboard.shop.inventory.ledger import POSSIBLY_SHIPPED, Warehouse, remaining
from phaseboard.shop.orders.details import address_of, holds_of, readable
from phaseboard.shop.orders.views import oldest_first
from phaseboard.shop.orders.workflow import ORDER, Validated
from phaseboard.shop.refunds.tools import CANCELLING
from phaseboard.storage import rows
from phaseboard.storage.rows import Row

_UNSHIPPED = [("fulfillment", status) for status in ("waiting", "ready", "parked")]


async def pick_list(engine: Engine, cursor: str | None = None, limit: int = 100) -> Row:
    """A page of orders with goods left to ship, oldest first, and the sum of those not on hold."""
    await engine.catch_up()
    ids, cursor = await engine.database.read(oldest_first, _UNSHIPPED, cursor, limit)
    found = await engine.cases(ORDER.name, ids)
    ledger, names = await engine.database.read(_ledger_and_names, ids)
    picks, totals = [], Counter[str]()
    for case in found:
        row, order = ledger[case.id], readable(case)
        if case.current_phase != "fulfillment" or row["cancelled"] or not (left := remaining(row)):
            continue
        address = address_of(order, row)
        picks.append(
            {
                "id": case.id,
                "dispatch_date": str(case.result(Validated).dispatch_date),
                "lines": _named(left, names),
                "ship_to": address,
                "missing_address": not (address and address.get("line1") and _has_place(address)),
                "partly_shipped": row["shipped"] is not None,
                "possibly_shipped": POSSIBLY_SHIPPED in (row["holds"] or ()),
                "holds": holds_of(row),
            }
        )
        if not row["holds"]:
            totals.update(left)
    return {"orders": picks, "totals": _named(totals, names), "next": cursor}


def list_holds(conn: sa.Connection, cursor: str | None = None, limit: int = 100) -> Row:
    """Every order on hold by id, in whatever phase, and those that could not be taken in."""
    table = tables.orders.c
    query = sa.select(table.id, table.holds).where(table.holds.is_not(None))
    page = query.where(table.id > (cursor or "")).order_by(table.id).limit(limit + 1)
    found = [{"id": row.id, "holds": list(row.holds.values())} for row in conn.execute(page)]
    return {"orders": found[:limit], "next": found[limit - 1]["id"] if found[limit:] else None}


def release_holds(
    conn: sa.Connection, outbox: Outbox, order_id: str, actor: str, any_kind: bool = True
) -> list[Row]:
    """Let the order ship as it stands. The same news from its source will not hold it again."""
    warehouse, key = Warehouse(conn, outbox, [order_id]), CaseKey(ORDER.name, order_id).text
    order = warehouse.orders.get(order_id)
    if not (order and order["holds"]):
        raise Conflict("not_on_hold", f"Order {order_id} is not on hold.")
    if not any_kind and order["holds"].keys() != {POSSIBLY_SHIPPED}:
        raise Forbidden("forbidden", "Releasing this hold needs the role submitter or approver.")
    if CANCELLING in order["holds"]:
        raise Conflict(CANCELLING, f"The rest of order {order_id} is being cancelled.")
    lifted = {*order["holds"], *(order["lifted"] or ())} - {POSSIBLY_SHIPPED}
    warehouse.lift(order | {"lifted": sorted(lifted)}, order["holds"])
    warehouse.save()
    event = {"type": "holds_released", "order": order_id, "holds": holds_of(order)}
    outbox.wake(key if rows.fetch(conn, cases.c.key, [key], "key") else "", actor, event)
    return holds_of(order)


def mark_possibly_shipped(conn: sa.Connection, outbox: Outbox, order_ids: list[str]) -> int:
    """For a restore: these orders may have left after the backup was taken."""
    message = "It may have shipped since the backup was taken. Check before you pick it."
    warehouse = Warehouse(conn, outbox, order_ids)
    marked = sum(
        warehouse.hold(order, POSSIBLY_SHIPPED, POSSIBLY_SHIPPED, message)
        for order in (warehouse.order(order_id, 1) for order_id in order_ids)
        if not order["released"]
    )
    warehouse.save()
    return marked


def _has_place(address: Row) -> bool:
    return bool(address.get("city") or address.get("postal_code"))


def _ledger_and_names(conn: sa.Connection, ids: list[str]) -> tuple[dict[str, Row], dict[str, str]]:
    ledger = {row["id"]: row for row in rows.fetch(conn, tables.orders.c.id, ids)}
    skus = {sku for row in ledger.values() for sku in remaining(row)}
    products = rows.fetch(conn, tables.products.c.sku, skus, "sku", "name")
    return ledger, {product["sku"]: product["name"] for product in products}


def _named(units: dict[str, int], names: dict[str, str]) -> list[dict[str, Any]]:
    return [{"sku": sku, "name": names[sku], "quantity": units[sku]} for sku in sorted(units)]
