"""Changing the lines of an order that has not shipped, by replacing it with a new order."""

from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field

from phaseboard import Case, Conflict, Invalid, Refused
from phaseboard.client import ShipTo
from phaseboard.ext.cases import Engine, Outbox
from phaseboard.ext.values import from_minor
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.inventory.tools import units_of
from phaseboard.shop.orders.details import address_of, is_paid
from phaseboard.shop.orders.guards import mark_cancelled
from phaseboard.shop.orders.model import MAX_LINES, Id, Line, Order, Payment
from phaseboard.shop.orders.money import Amount, to_minor
from phaseboard.shop.orders.workflow import ORDER, priced
from phaseboard.shop.settings import ShopSettings
from phaseboard.shop.storefronts.statuses import as_invalid_order
from phaseboard.shop.validation.tools import price_orders


class Revision(BaseModel):
    """What is left out stays as it was, apart from the total."""

    model_config = ConfigDict(extra="forbid")

    id: Id = Field(description="The new order's id.")
    lines: list[Line] = Field(min_length=1, max_length=MAX_LINES, fail_fast=True)
    payment: Payment | None = None
    discount: Amount | None = None
    shipping: Amount | None = None
    tax: Amount | None = None
    total: Amount | None = None


def replace_order(
    conn: sa.Connection, outbox: Outbox, engine: Engine, case: Case, revision: Revision, actor: str
) -> None:
    if revision.id == case.id:
        raise Invalid("invalid_id", "A revision is a new order, and needs an id of its own.")
    settings, skus = engine.use(ShopSettings), [line.sku for line in revision.lines]
    warehouse = Warehouse(conn, outbox, [case.id, revision.id], skus)
    old = warehouse.order(case.id, case.run)
    again = old.replaced_by == revision.id
    if not again and (old.cancelled or case.current_phase == "cancelled"):
        how = f"replaced by {old.replaced_by}" if old.replaced_by else "cancelled"
        raise Conflict("cancelled", f"Order {case.id} is already {how}.")
    if case.input.source_status:
        raise Conflict("already_ended", f"Order {case.id} has ended at its source.")
    order = _revised(case.input, revision, address_of(case.input, old))
    prices = price_orders(conn, [order, case.input], settings.volume_discount)
    if isinstance(prices[0], Refused):
        raise Conflict(prices[0].code, prices[0].message)
    if order.payment.method == "prepaid" and not revision.payment:
        new, was = (getattr(each, "total_minor", 0) for each in prices)
        was = priced(case).total_minor if case.amount else was
        order.payment = Payment(method="prepaid", paid=is_paid(case) and new <= was)

    text = order.model_copy(update={"replaces": case.id}).model_dump_json(exclude_defaults=True)
    [outcome] = outbox.accept([engine.submission(ORDER, order.id, order, actor, text)])
    if outcome != ("duplicate" if again else "accepted"):
        raise Conflict("id_taken", f"There is already an order {order.id!r}, with other content.")
    if again:
        return
    if case.current_phase == "failed" or old.released:
        warehouse.orders.put(replace(old, cancelled=True, holds=None))  # so no retry revives it
    else:
        mark_cancelled(conn, outbox, warehouse, old)
        outbox.cancel(case.key, actor)
    warehouse.free(replace(warehouse.orders.rows[case.id], replaced_by=order.id))
    outbox.note(case.key, actor, {"type": "revised", "by": order.id})

    # The revision takes over the freed stock and the place in the queue, and settles the holds.
    lifted = sorted({*(old.holds or ()), *(old.lifted or ())})
    row = replace(warehouse.order(order.id, 1), lifted=lifted or None)
    wanted = warehouse.tracked(units_of(order))
    if settings.short_stock == "refuse" and (shortage := warehouse.shortage(row, wanted)):
        raise Conflict("out_of_stock", f"{shortage} Order {case.id} stays as it is.")
    warehouse.queue(row, wanted, as_old_as=case.id)
    warehouse.save()


def _revised(old: Order, revision: Revision, address: ShipTo | None) -> Order:
    if old.tax and revision.tax is None:
        raise Invalid("tax_needed", f"Order {old.id} has tax, so its revision must state the tax.")
    earlier: dict[str, list[Line]] = {}
    for line in old.lines:
        earlier.setdefault(line.sku, []).append(line)
    lines = [_at_old_price(line, earlier.get(line.sku), old.currency) for line in revision.lines]
    changes: dict[str, Any] = {name: value for name, value in revision if value is not None}
    fixed = {"lines": lines, "ship_to": address, "replaces": None, "total": revision.total}
    with as_invalid_order():
        return Order.model_validate(dict(old) | changes | fixed)


def _at_old_price(line: Line, earlier: list[Line] | None, currency: str) -> Line:
    """A line that states no price keeps the one agreed, and its part of the line's discount."""
    if line.unit_price is not None or not earlier:
        return line
    if len({each.unit_price for each in earlier}) > 1:
        raise Invalid("price_needed", f"{line.sku} had several prices, so state its unit_price.")
    off_minor = sum(to_minor(each.discount, currency) for each in earlier if each.discount)
    off_minor = off_minor * line.quantity // sum(each.quantity for each in earlier)
    kept = {"discount": from_minor(off_minor, currency)} | earlier[0].model_dump(
        include={"unit_price", "name"}
    )
    return Line.model_validate(kept | line.model_dump(exclude_none=True))
