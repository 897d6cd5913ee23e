"""Acts on what a file or a webhook says of an order that is already here.

Paid, cancelled and shipped are obeyed. Any other change holds the order for a person.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import Conflict
from phaseboard.client import Reason, ReportOutcome
from phaseboard.ext.cases import INITIAL, CaseRow, Engine, Outbox
from phaseboard.shop.fulfillment.shipping import shipment_answer
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.orders.details import as_ship_to
from phaseboard.shop.orders.guards import mark_cancelled
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.operations import signal_paid
from phaseboard.shop.orders.register import find_order
from phaseboard.shop.orders.tables import CANCELLING, OrderRow
from phaseboard.shop.orders.workflow import GIVEN_UP
from phaseboard.shop.storefronts.comparing import only_moved_on, sale_names, sale_of

AT_SOURCE = "(at source)"
CHANGED = "changed_at_source"
UNREADABLE = "unreadable"
PARTLY_SHIPPED = "partly_shipped"

# What news did to its order. A "duplicate" told nothing new.
Effect = Literal["duplicate", "updated", "held"]

_BEFORE_PAYMENT = (INITIAL, "validating", "inventory_check", "payment_processing")


@dataclass
class News:
    order_id: str
    # The order as the source has it now, if it sent one that can be read.
    order: Order | None = None
    # Why a person must look, by a name that is the same each time the source repeats itself.
    holds: dict[str, str] = field(default_factory=dict)
    deleted: bool = False
    new_address: bool = False
    # It is known to be later than all that came before, so it may also take things back.
    latest: bool = False


async def report(
    engine: Engine,
    orders: Sequence[Order],
    source: bool,
    actor: str,
    changed: Sequence[str] = (),
) -> list[ReportOutcome]:
    """What became of each of a file's orders. `changed` are ids that it could not take as they are.

    With no named `source`, an id may be anyone's, so only the standing of its order may differ.
    """

    def judge(conn: sa.Connection, outbox: Outbox, order: Order) -> ReportOutcome:
        case, known = find_order(conn, order.id)
        if not case:
            return {"id": order.id, "outcome": "unknown"}
        message = "There is already an order of this id, with other content."
        if known and (source or only_moved_on(known, order)):
            effect = apply_news(conn, outbox, News(order.id, order), actor)
            if effect == "updated" or (effect == "duplicate" and sale_of(known) == sale_of(order)):
                return {"id": order.id, "outcome": effect}
            message = "Its lines, money or payment differ from those first given."
            message += " It is on hold." if effect == "held" else ""
        error: Reason = {"code": "id_taken", "message": message}
        return {"id": order.id, "outcome": "conflict", "error": error}

    def judge_all(conn: sa.Connection, outbox: Outbox) -> list[ReportOutcome]:
        holds = {CHANGED: "A file shows it as partly shipped, partly refunded or edited."}
        for order_id in changed if source else ():
            if find_order(conn, order_id)[0]:
                apply_news(conn, outbox, News(order_id, holds=holds), actor)
        return [judge(conn, outbox, order) for order in orders]

    await engine.catch_up()
    return await engine.write(judge_all)


def apply_news(conn: sa.Connection, outbox: Outbox, news: News, actor: str) -> Effect:
    """News of an order that has been revised concerns its revision."""
    order_id, sales, said = news.order_id, [], news.order
    while True:
        case, known = find_order(conn, order_id)
        sales.append(known and sale_of(known))
        warehouse = Warehouse(conn, outbox, [order_id])
        row = warehouse.order(order_id, case.run if case else 1)
        if not row.replaced_by:
            break
        order_id = row.replaced_by
    if row.cancelled or row.all_shipped() or (known and known.source_status):
        if row.holds:  # placed before the order itself came
            warehouse.lift(row, row.holds)
            warehouse.save()
        return "duplicate"

    holds, updated = dict(news.holds), False
    ending = "cancelled" if news.deleted else said and said.source_status
    if case and ending:
        try:
            _end(conn, outbox, warehouse, row, case, known, ending, actor)
        except Conflict as conflict:
            holds[ending] = f"It is marked {ending} at its source. {conflict.message}"
        else:
            warehouse.save()
            return "updated"
    elif case and known and said:
        if sale_of(said) not in sales:
            names, heard = sale_names(said), {*(row.holds or ()), *(row.lifted or ())}
            name = next((each for each in names if each in heard), names[0])
            holds[name] = "Its lines or money changed at its source."
        is_ahead = case.phase not in _BEFORE_PAYMENT
        awaits_money = not (known.payment.paid or is_ahead or case.status == "done")
        # The source's word is for its own amount, and a revision may come to more.
        owed = Decimal((case.amount or str(known.total or "Infinity")).partition(" ")[0])
        if said.payment.paid and awaits_money and (len(sales) == 1 or owed <= (said.total or 0)):
            signal_paid(outbox, case.key, actor, said.payment.paid_at)
            updated = True
        if said.payment.paid and not known.payment.paid and case.phase in GIVEN_UP:
            holds["paid_late"] = "It was paid after it had expired. Retry it, or refund it."
        if news.latest and not said.payment.paid and (known.payment.paid or is_ahead):
            holds["unpaid"] = "It is no longer marked as paid at its source."
        if news.new_address and said.ship_to:
            warehouse.orders.put(row := replace(row, ship_to=as_ship_to(said.ship_to)))
            outbox.note(case.key, actor, {"type": "address_corrected"})
            updated = True
        unreadable = [name for name in row.holds or () if name.startswith(UNREADABLE)]
        if news.latest and unreadable:
            row = warehouse.lift(row, unreadable)
            outbox.wake(case.key, actor, {"type": "holds_released", "order": order_id})
            updated = True
    if row.shipped is not None:  # the source is repeating what our own tracking told it
        holds.pop(PARTLY_SHIPPED, None)

    held = False
    for name, message in holds.items():
        code = UNREADABLE if name.startswith(UNREADABLE) else CHANGED
        if warehouse.hold(warehouse.order(order_id, row.run), name, code, message):
            event = {"type": "held", "order": order_id, "code": code, "message": message}
            outbox.wake(case.key if case else "", actor, event)
            held = True
    warehouse.save()
    return "held" if held else "updated" if updated else "duplicate"


def _end(
    conn: sa.Connection,
    outbox: Outbox,
    warehouse: Warehouse,
    row: OrderRow,
    case: CaseRow,
    known: Order | None,
    ending: str,
    actor: str,
) -> None:
    key = case.key
    if ending != "shipped":
        mark_cancelled(conn, outbox, warehouse, row, actor)
        outbox.cancel(key, actor)
        return
    if row.released or case.status == "done":
        raise Conflict("already_ended", "Here it has failed.")
    if row.has_hold(CANCELLING):
        raise Conflict(CANCELLING, "Here its rest is being cancelled.")
    if not known or (known.payment.method != "prepaid" and case.phase != "fulfillment"):
        raise Conflict("not_ready", "Here its payment is not settled.")
    # What is reserved has left the shelves. One that has reserved nothing now never will.
    shipment = warehouse.ship(replace(warehouse.unqueue(row), wanted=row.wanted or {}), AT_SOURCE)
    event = {"type": "shipment", **shipment_answer(shipment)}
    outbox.wake(key, actor, event, name="paid", payload=True)
    if case.status == "parked":
        outbox.resume(key, actor)
