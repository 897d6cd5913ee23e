"""What the warehouse should pick, and what it must leave alone."""

from collections import Counter

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import Case, Conflict, Forbidden
from phaseboard.client import HeldOrders, NamedGoods, Pick, Picks, Reason, ShipTo
from phaseboard.ext.cases import Outbox, cases
from phaseboard.ext.sql import existing, load, page_by_key
from phaseboard.shop.inventory.catalog import product_names
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.inventory.units import Units
from phaseboard.shop.orders.details import address_of, readable
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.orders.tables import CANCELLING, POSSIBLY_SHIPPED, OrderRow, orders
from phaseboard.shop.orders.workflow import Validated


class _Held(msgspec.Struct):
    id: str
    holds: dict[str, Reason]


def pick_list(conn: sa.Connection, found: list[Case[Order]], next_cursor: str | None) -> Picks:
    """Those of the orders that have goods left to ship, and the sum of those not on hold."""
    rows = {row.id: row for row in load(conn, OrderRow, orders.c.id, [case.id for case in found])}
    names = product_names(conn, {sku for row in rows.values() for sku in row.remaining()})
    picks: list[Pick] = []
    totals = Counter[str]()
    for case in found:
        row = rows[case.id]
        if case.current_phase != "fulfillment" or row.cancelled or not (left := row.remaining()):
            continue
        address = address_of(readable(case), row)
        picks.append(
            {
                "id": case.id,
                "dispatch_date": str(case.result(Validated).dispatch_date),
                "lines": _named(left, names),
                "ship_to": address,
                "missing_address": not (address and _is_complete(address)),
                "partly_shipped": row.shipped is not None,
                "possibly_shipped": row.has_hold(POSSIBLY_SHIPPED),
                "holds": row.hold_reasons(),
            }
        )
        if not row.holds:
            totals.update(left)
    return {"orders": picks, "totals": _named(totals, names), "next": next_cursor}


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
    warehouse, key = Warehouse(conn, outbox, [order_id]), order_key(order_id)
    order = warehouse.orders.get(order_id)
    if not (order and order.holds):
        raise Conflict("not_on_hold", f"Order {order_id} is not on hold.")
    if not any_kind and order.holds.keys() != {POSSIBLY_SHIPPED}:
        raise Forbidden("forbidden", "Releasing this hold needs the role submitter or approver.")
    if CANCELLING in order.holds:
        raise Conflict(CANCELLING, f"The rest of order {order_id} is being cancelled.")
    lifted = {*order.holds, *(order.lifted or ())} - {POSSIBLY_SHIPPED}
    warehouse.lift(replace(order, lifted=sorted(lifted)), order.holds)
    warehouse.save()
    event = {"type": "holds_released", "order": order_id, "holds": order.hold_reasons()}
    outbox.wake(key if existing(conn, cases.c.key, [key]) else "", actor, event)
    return order.hold_reasons()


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


def _is_complete(address: ShipTo) -> bool:
    return bool(address.get("line1") and (address.get("city") or address.get("postal_code")))


def _named(units: Units, names: dict[str, str]) -> list[NamedGoods]:
    return [{"sku": sku, "name": names[sku], "quantity": units[sku]} for sku in sorted(units)]
