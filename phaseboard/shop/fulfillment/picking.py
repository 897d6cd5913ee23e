"""What the warehouse should pick."""

import sqlalchemy as sa

from phaseboard import Case
from phaseboard.client import Pick, PickLine, Picks, ShipTo
from phaseboard.ext.sql import load
from phaseboard.shop.fulfillment.pick_lines import lines_left, totals_of
from phaseboard.shop.inventory.catalog import product_names
from phaseboard.shop.orders.details import address_of, readable
from phaseboard.shop.orders.model import Line, Order
from phaseboard.shop.orders.tables import POSSIBLY_SHIPPED, OrderRow, orders
from phaseboard.shop.orders.workflow import Validated


def pick_list(conn: sa.Connection, found: list[Case[Order]], next_cursor: str | None) -> Picks:
    """Those of the orders that have goods left to ship, and the sum of those not on hold."""
    rows = {row.id: row for row in load(conn, OrderRow, orders.c.id, [case.id for case in found])}
    names = product_names(conn, {sku for row in rows.values() for sku in row.remaining()})
    picks: list[Pick] = []
    for case in found:
        row = rows[case.id]
        if case.current_phase != "fulfillment" or row.cancelled or not row.remaining():
            continue
        order = readable(case)
        if not (lines := _lines(order, row, names)):
            continue
        address = address_of(order, row)
        picks.append(
            {
                "id": case.id,
                "dispatch_date": str(case.result(Validated).dispatch_date),
                "lines": lines,
                "ship_to": address,
                "shipping_method": order.shipping_method if order else None,
                "note": order.note if order else None,
                "reference": order.reference if order else None,
                "missing_address": not (address and _is_complete(address)),
                "partly_shipped": row.shipped is not None,
                "possibly_shipped": row.has_hold(POSSIBLY_SHIPPED),
                "holds": row.hold_reasons(),
            }
        )
    return {"orders": picks, "totals": totals_of(picks), "next": next_cursor}


def _is_complete(address: ShipTo) -> bool:
    return bool(address.get("line1") and (address.get("city") or address.get("postal_code")))


def _lines(order: Order | None, row: OrderRow, names: dict[str, str]) -> list[PickLine]:
    """Of an order that cannot be read, the ledger still knows the SKUs."""
    if order:
        return lines_left(order.lines, row.shipped or {}, names)
    left = [Line.model_construct(sku=sku, quantity=n) for sku, n in row.remaining().items()]
    return lines_left(left, {}, names)
