"""Putting an order right before it ships: its address, its lines, its payment, or a failure."""

from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from phaseboard.blackboard.outbox import Outbox
from phaseboard.contracts.errors import Conflict, Invalid, Refused
from phaseboard.engine.access import Caller
from phaseboard.engine.cases import retry_case
from phaseboard.engine.engine import Engine
from phaseboard.ext.values import from_minor
from phaseboard.phases.case import Case
from phaseboard.shop.inventory.ledger import Warehouse, all_gone
from phaseboard.shop.inventory.tools import units_of
from phaseboard.shop.orders.details import address_of, is_paid, readable_case
from phaseboard.shop.orders.model import MAX_LINES, Address, Id, Line, Order, Payment
from phaseboard.shop.orders.money import Amount, to_minor
from phaseboard.shop.orders.views import oldest_first
from phaseboard.shop.orders.workflow import ORDER, priced
from phaseboard.shop.policy import Policy
from phaseboard.shop.refunds import credits
from phaseboard.shop.storefronts.statuses import as_invalid
from phaseboard.shop.validation.tools import price_orders
from phaseboard.storage.rows import Row

RETRY_PAGE = 200
GIVEN_UP = ("payment_reversal", "stock_release", "failed")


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


async def correct_address(engine: Engine, order_id: str, address: Address, actor: str) -> Row:
    """Replace the whole address, for whatever has yet to ship."""
    if not address.line1:
        raise Invalid("invalid_address", "An address needs at least its line1.")
    case, fields = await readable_case(engine, order_id), address.model_dump(exclude_none=True)

    def correct(conn: sa.Connection, outbox: Outbox) -> None:
        warehouse = Warehouse(conn, outbox, [case.id])
        order = warehouse.order(case.id, case.run)
        if order["cancelled"] or case.current_phase == "cancelled":
            raise Conflict("cancelled", f"Order {case.id} is cancelled.")
        if all_gone(order) or case.input.source_status:
            raise Conflict("already_shipped", f"Order {case.id} has shipped.")
        if order["ship_to"] != fields:
            warehouse.orders.put(order | {"ship_to": fields})
            warehouse.save()
            outbox.note(case.key, actor, {"type": "address_corrected"})

    await engine.board.write(correct)
    return fields


async def mark_paid(engine: Engine, order_id: str, actor: str) -> None:
    case = await readable_case(engine, order_id)
    if case.input.payment.method != "prepaid":
        message = f"Order {case.id} is paid by {case.input.payment.method}, and waits for no money."
        raise Conflict("not_prepaid", message)
    if case.cancel_requested or case.current_phase == "cancelled":
        raise Conflict("already_ended", f"Order {case.id} will not ship. Send the money back.")
    if case.current_phase in GIVEN_UP:
        raise Conflict("already_ended", f"Order {case.id} has failed. Retry it first.")
    if not is_paid(case):
        await engine.board.write(lambda _, outbox: say_paid(outbox, case.key, actor))


def say_paid(outbox: Outbox, key: str, actor: str) -> None:
    outbox.wake(key, actor, {"type": "marked_paid"}, name="paid", payload=True)


async def revise(engine: Engine, order_id: str, revision: Revision, actor: str) -> Case:
    """Cancel an order and accept its revision, both or neither. Returns the new order."""
    await engine.board.write(
        _revise, engine, await readable_case(engine, order_id), revision, actor
    )
    return await engine.case(ORDER.name, revision.id)


async def retry_all(engine: Engine, reason: str, actor: str, cursor: str | None = None) -> Row:
    """Retry a page of the orders that failed or parked with that code, oldest first."""
    groups = [("failed", "done"), *((phase, "parked") for phase in ORDER.steps)]
    await engine.catch_up()
    ids, cursor = await engine.database.read(oldest_first, groups, cursor, RETRY_PAGE, reason)
    retried = []
    for order_id in ids:
        try:
            await retry_case(engine, Caller(actor, "submitter"), ORDER.name, order_id)
        except Conflict:  # someone else has just retried or cancelled it
            continue
        retried.append(order_id)
    return {"retried": retried, "next": cursor}


def _revise(
    conn: sa.Connection, outbox: Outbox, engine: Engine, case: Case, revision: Revision, actor: str
) -> None:
    if revision.id == case.id:
        raise Invalid("invalid_id", "A revision is a new order, and needs an id of its own.")
    policy, skus = engine.resources.use(Policy), [line.sku for line in revision.lines]
    warehouse = Warehouse(conn, outbox, [case.id, revision.id], skus)
    old = warehouse.order(case.id, case.run)
    again = old["replaced_by"] == revision.id
    if not again and (old["cancelled"] or case.current_phase == "cancelled"):
        how = f"replaced by {old['replaced_by']}" if old["replaced_by"] else "cancelled"
        raise Conflict("cancelled", f"Order {case.id} is already {how}.")
    if case.input.source_status:
        raise Conflict("already_ended", f"Order {case.id} has ended at its source.")
    order = _revised(case.input, revision, address_of(case.input, old))
    prices = price_orders(conn, [order, case.input], policy.volume_discount)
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
    if case.current_phase == "failed" or old["released"]:
        warehouse.orders.put(old | {"cancelled": True, "holds": None})  # so no retry revives it
    else:
        outbox.cancel(case.key, actor, credits.cancel_order(conn, outbox, warehouse, old))
    warehouse.free(warehouse.orders.rows[case.id] | {"replaced_by": order.id})
    outbox.note(case.key, actor, {"type": "revised", "by": order.id})

    # The revision takes over the freed stock and the place in the queue, and settles the holds.
    lifted = sorted({*(old["holds"] or ()), *(old["lifted"] or ())})
    row = warehouse.order(order.id, 1) | {"lifted": lifted or None}
    wanted = warehouse.tracked(units_of(order))
    if policy.short_stock == "refuse" and (shortage := warehouse.shortage(row, wanted)):
        raise Conflict("out_of_stock", f"{shortage} Order {case.id} stays as it is.")
    warehouse.queue(row, wanted, as_old_as=case.id)
    warehouse.save()


def _revised(old: Order, revision: Revision, address: Row | None) -> Order:
    if old.tax and revision.tax is None:
        raise Invalid("tax_needed", f"Order {old.id} has tax, so its revision must state the tax.")
    earlier: dict[str, list[Line]] = {}
    for line in old.lines:
        earlier.setdefault(line.sku, []).append(line)
    lines = [_at_old_price(line, earlier.get(line.sku), old.currency) for line in revision.lines]
    changes: dict[str, Any] = {name: value for name, value in revision if value is not None}
    fixed = {"lines": lines, "ship_to": address, "replaces": None, "total": revision.total}
    with as_invalid():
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
