"""What people and programs do with orders. Cancelling and retrying one are the engine's own."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import Case, Conflict, Forbidden, Invalid, client
from phaseboard.ext.cases import (
    MANAGE,
    READ,
    SUBMIT,
    Caller,
    Engine,
    Outbox,
    Search,
    Status,
    Submission,
    cases_in_batches,
    list_cases,
    oldest_first,
    operation,
    retry_case,
    submit_case,
    submit_cases,
    summarize,
)
from phaseboard.ext.sql import Page
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.orders.details import as_ship_to, is_paid, order_detail, readable_case
from phaseboard.shop.orders.model import Address, Order
from phaseboard.shop.orders.register import find_order
from phaseboard.shop.orders.views import submission, view, views
from phaseboard.shop.orders.workflow import GIVEN_UP, ORDER

RETRY_PAGE = 200
ONE_BY_ONE = ("outcome_unknown", "diverged")
MAX_LOOKUP_BYTES = 8_000_000

_RETRIABLE: list[tuple[str, Status]] = [("failed", "done")]
_RETRIABLE += [(phase, "parked") for phase in ORDER.steps]


@operation(SUBMIT)
async def submit_order(
    engine: Engine, caller: Caller, order: Order, wait_seconds: float = 0
) -> tuple[client.Order, bool]:
    """The order, and whether it is new."""
    new = submission(engine, order, caller.name)
    case, is_new = await submit_case(engine, caller, new, wait_seconds)
    return await view(engine, case), is_new


@operation(SUBMIT)
async def submit_orders(
    engine: Engine, caller: Caller, given: Sequence[object]
) -> list[client.Outcome]:
    """An outcome for each of `given`. One that is invalid holds up none of the others."""

    def check(each: object) -> Submission:
        return submission(engine, Order.model_validate(each), caller.name)

    return await submit_cases(engine, caller, given, check)


@operation(READ)
async def get_order(
    engine: Engine, caller: Caller, order_id: str, wait_seconds: float = 0
) -> client.Order:
    return await view(engine, await engine.case(ORDER.name, order_id, wait_seconds))


@operation(READ)
async def get_order_detail(engine: Engine, caller: Caller, order_id: str) -> client.OrderDetail:
    return await order_detail(engine, order_id)


@operation(READ)
async def look_up_orders(
    engine: Engine, caller: Caller, ids: Sequence[str], wait_seconds: float = 0
) -> list[client.Order]:
    """Those that exist, or Invalid if several are together too large for one answer."""
    found: list[client.Order] = []
    size = 0
    async for some in cases_in_batches(engine, ORDER.name, ids, wait_seconds):
        found += (shown := await views(engine, some))
        if (size := size + len(msgspec.json.encode(shown))) > MAX_LOOKUP_BYTES and found[1:]:
            message = f"These orders take over {MAX_LOOKUP_BYTES:,} bytes. Ask for fewer at a time."
            raise Invalid("too_large", message)
    return found


@operation(READ)
async def list_orders(engine: Engine, caller: Caller, wanted: Search) -> Page[client.Order]:
    page = await list_cases(engine, caller, wanted)
    return Page(await views(engine, page.items), page.next)


@operation(READ)
async def summarize_orders(engine: Engine, caller: Caller) -> client.Summary:
    summary = await summarize(engine, caller, ORDER.name)
    return {**summary, "confirmed_totals": summary["amounts"].get("confirmation", {})}


@operation(MANAGE)
async def correct_address(
    engine: Engine, caller: Caller, order_id: str, address: Address
) -> client.ShipTo:
    """Replace the whole address, for whatever has yet to ship."""
    if not address.line1:
        raise Invalid("invalid_address", "An address needs at least its line1.")
    case, ship_to = await readable_case(engine, order_id), as_ship_to(address)

    def correct(conn: sa.Connection, outbox: Outbox) -> None:
        warehouse = Warehouse(conn, outbox, [case.id])
        order = warehouse.order(case.id, case.run)
        if order.cancelled or case.current_phase == "cancelled":
            raise Conflict("cancelled", f"Order {case.id} is cancelled.")
        if order.all_shipped() or case.input.source_status:
            raise Conflict("already_shipped", f"Order {case.id} has shipped.")
        if order.ship_to != ship_to:
            for each in filter(None, (order, warehouse.partner_of(order))):
                warehouse.orders.put(replace(each, ship_to=ship_to))
            warehouse.save()
            outbox.note(case.key, caller.name, {"type": "address_corrected"})

    await engine.write(correct)
    return ship_to


@operation(MANAGE)
async def mark_paid(engine: Engine, caller: Caller, order_id: str) -> client.Order:
    """Say that a prepaid order's money has come."""
    case = await readable_case(engine, order_id)
    if case.input.payment.method != "prepaid":
        message = f"Order {case.id} is paid by {case.input.payment.method}, and waits for no money."
        if case.input.payment.method == "invoice":
            message += " Record a payment on its invoice instead."
        raise Conflict("not_prepaid", message)
    if case.cancel_requested or case.current_phase == "cancelled":
        raise Conflict("already_ended", f"Order {case.id} will not ship. Send the money back.")
    if case.current_phase in GIVEN_UP:
        raise Conflict("already_ended", f"Order {case.id} has failed. Retry it first.")
    if not is_paid(case):
        await engine.write(lambda _, outbox: signal_paid(outbox, case.key, caller.name))
    return await get_order(engine, caller, order_id)


@operation(MANAGE)
async def dismiss_order(engine: Engine, caller: Caller, order_id: str) -> client.Order:
    """End a failed order as cancelled, so that no retry takes it."""
    case = await engine.case(ORDER.name, order_id)

    def dismiss(conn: sa.Connection, outbox: Outbox) -> None:
        warehouse = Warehouse(conn, outbox, [case.id])
        if (order := warehouse.order(case.id, case.run)).cancelled:
            return
        stored, _ = find_order(conn, case.id)
        if case.current_phase != "failed" or not stored or stored.run != case.run:
            raise Conflict("not_failed", f"Order {case.id} has not failed. Cancel it instead.")
        warehouse.orders.put(replace(warehouse.unqueue(order), cancelled=True, holds=None))
        warehouse.save()
        outbox.note(case.key, caller.name, {"type": "dismissed"})

    if case.current_phase != "cancelled":
        await engine.write(dismiss)
        await end_dismissed(engine, caller, case)
    return await get_order(engine, caller, order_id)


async def end_dismissed(engine: Engine, caller: Caller, case: Case) -> None:
    """A failed order that is marked as cancelled runs once more, straight to that end."""
    if case.current_phase == "failed":
        with suppress(Conflict):  # someone else has started that run, or it is erased
            await retry_case(engine, Caller(caller.name, "submitter"), ORDER.name, case.id)


@operation(MANAGE)
async def retry_orders(
    engine: Engine, caller: Caller, reason: str, cursor: str | None = None
) -> Page[str]:
    """Retry a page of the orders that failed or parked with that code, oldest first."""
    if reason in ONE_BY_ONE:
        message = f"An approver decides each order that is parked as {reason} by itself."
        raise Conflict("one_by_one", message)
    # With no more than a submitter's rights, it cannot say that a call did not happen.
    caller = Caller(caller.name, "submitter")
    await engine.catch_up()
    page = await engine.read(oldest_first, ORDER.name, _RETRIABLE, cursor, RETRY_PAGE, reason)
    retried = []
    for order_id in page.items:
        try:
            await retry_case(engine, caller, ORDER.name, order_id)
        except (Conflict, Forbidden):  # it has moved on, or needs an approver
            continue
        retried.append(order_id)
    return Page(retried, page.next)


def signal_paid(outbox: Outbox, key: str, actor: str, at: datetime | None = None) -> None:
    payload = at.isoformat() if at else True
    outbox.wake(key, actor, {"type": "marked_paid"}, name="paid", payload=payload)
