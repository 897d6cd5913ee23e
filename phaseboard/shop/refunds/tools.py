"""Tools that give money back after a sale, and take goods back or let them go."""

from collections import Counter
from collections.abc import Iterable

import sqlalchemy as sa
from pydantic import BaseModel

from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import CaseKey
from phaseboard.contracts.errors import Refused
from phaseboard.contracts.interrupts import Park, Undo
from phaseboard.contracts.rules import Verdict
from phaseboard.phases.case import Case
from phaseboard.shop import tables
from phaseboard.shop.inventory.ledger import Units, Warehouse
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.rules import needs_approval
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.payment.ledger import PaymentLedger, payment_id
from phaseboard.shop.payment.providers.provider import Provider
from phaseboard.shop.payment.tools import PROVIDER_TIMEOUT
from phaseboard.shop.policy import Policy
from phaseboard.shop.refunds.workflows import Credit, Refunded, Restocked
from phaseboard.shop.validation.tools import ThisOrder
from phaseboard.storage import rows
from phaseboard.storage.database import Database
from phaseboard.storage.rows import Row
from phaseboard.tools.call import Call
from phaseboard.tools.tool import tool

# The hold that keeps an order's rest from shipping while it is being cancelled.
CANCELLING = "rest_cancelling"
# From here on the provider may have acted, so the credit can no longer be withdrawn.
COMMITTED = ("paying", "paid")


class Repayment(BaseModel):
    order_id: str
    amount_minor: int
    currency: str


@tool(idempotent=True, timeout=PROVIDER_TIMEOUT)
async def pay_credit(repayment: Repayment, call: Call[Repayment]) -> Refunded:
    """Refund a card, or record a credit for an order that was invoiced or paid elsewhere."""
    board, case = call.use(Blackboard), call.case
    if provider_id := await board.write(_begin, case):
        try:
            intent = await call.use(Provider).refund(provider_id, repayment.amount_minor, call.key)
        except Refused as refusal:
            await board.write(_advance, case, "paying", "pending")
            raise Park(refusal.code, f"The provider refused: {refusal.message}") from None
        fields = CaseHash.ready("", "", "", case.input.order_run)
        order: Case = Case(ORDER, CaseKey(ORDER.name, repayment.order_id).text, fields, case.now_ms)
        await call.use(PaymentLedger).follow(order, intent)
        await board.write(_advance, case, "paying", "paid")
    return Refunded(amount_minor=repayment.amount_minor)


@pay_credit.check_gate
async def matches_the_credit(_: Repayment, call: Call[Repayment]) -> dict[str, object]:
    return {name: getattr(call.case.input, name) for name in Repayment.model_fields}


@pay_credit.authority_gate
async def credits_within_the_limit(_: Repayment, call: Call[Repayment]) -> Verdict:
    credit: Credit = call.case.input
    if credit.method == "prepaid" or not credit.amount_minor:
        return True
    in_all = credit.earlier_minor + credit.amount_minor
    if not (reason := needs_approval(in_all, credit.currency, call.use(Policy).approval_limits)):
        return True
    # A case that is played again must not ask about money that has already gone.
    note = await call.use(Database).read(_note, call.case)
    return note["state"] in COMMITTED or f"Credits on order {credit.order_id}: {reason}"


@tool(local=True)
async def withdraw_credit(_: ThisOrder, call: Call[ThisOrder]) -> None:
    """Free the amount for other credits, and let a rest that was to be cancelled ship."""

    def withdraw(conn: sa.Connection, outbox: Outbox) -> None:
        warehouse = Warehouse(conn, outbox, [call.case.input.order_id])
        note = _note(conn, call.case)
        if note["state"] in COMMITTED:
            raise Park("already_paying", "The refund has gone to the provider.")
        withdraw_note(conn, outbox, warehouse, note)
        warehouse.save()

    await call.use(Blackboard).write(withdraw)


@tool(local=True)
async def receive_return(_: ThisOrder, call: Call[ThisOrder]) -> Restocked:
    """Put the returned goods back on hand, if they are fit to sell."""
    credit: Credit = call.case.input

    def restock(conn: sa.Connection, outbox: Outbox) -> int:
        warehouse = Warehouse(conn, outbox, (), credit.lines)
        units = warehouse.tracked(credit.lines)
        if not rows.fetch(conn, tables.movements.c.id, [f"return/{call.case.id}"], "id"):
            lines = {sku: (quantity, 0) for sku, quantity in units.items()}
            warehouse.move("return", call.case.id, lines, credit.order_id)
            warehouse.save()
        return sum(units.values())

    return Restocked(units=await call.use(Blackboard).write(restock) if credit.restock else 0)


@tool(local=True)
async def release_rest(_: ThisOrder, call: Call[ThisOrder]) -> Restocked:
    """Free the stock of what has not shipped, so that the order can end."""
    credit: Credit = call.case.input

    def release(conn: sa.Connection, outbox: Outbox) -> None:
        warehouse = Warehouse(conn, outbox, [credit.order_id])
        if not (order := warehouse.orders.rows[credit.order_id])["dropped"]:
            warehouse.drop_rest(order)
            warehouse.save()
            outbox.wake(
                CaseKey(ORDER.name, order["id"]).text, "inventory", {"type": "rest_cancelled"}
            )

    await call.use(Blackboard).write(release)
    return Restocked(units=sum(credit.lines.values()))


@tool(read_only=True)
async def count_refunds_in_flight(_: ThisOrder, call: Call[ThisOrder]) -> int:
    """How many of the order's refunds are with the provider and not yet answered."""
    notes = await call.use(Database).read(notes_of, call.case.id)
    return sum(note["state"] == "paying" for note in notes)


def withdraw_note(conn: sa.Connection, outbox: Outbox, warehouse: Warehouse, note: Row) -> None:
    if note["state"] == "pending":
        _set_state(conn, outbox, note, "withdrawn")
        if note["kind"] == "rest":
            warehouse.lift(warehouse.orders.rows[note["order_id"]], [CANCELLING])
            outbox.wake(
                CaseKey(ORDER.name, note["order_id"]).text, "payment", {"type": "rest_kept"}
            )


def notes_of(conn: sa.Connection, order_id: str) -> list[Row]:
    found = rows.fetch(conn, tables.credit_notes.c.order_id, [order_id])
    return sorted(found, key=lambda note: note["at_ms"])


def live(notes: list[Row]) -> list[Row]:
    return [note for note in notes if note["state"] != "withdrawn"]


def refundable_minor(payment: Row, notes: list[Row]) -> int:
    """What is left, counting credits under way and refunds made directly at the provider."""
    taken = payment["charged_minor" if payment["method"] == "card" else "amount_minor"]
    gone = sum(note["amount_minor"] for note in notes if note["state"] in COMMITTED)
    pending = sum(note["amount_minor"] for note in notes if note["state"] == "pending")
    left = taken - max(gone, payment["refunded_minor"]) - pending
    return 0 if payment["reversed"] else max(0, int(left))


def added(parts: Iterable[Units]) -> Counter[str]:
    units = Counter[str]()
    for part in parts:
        units.update(part)
    return units


def ordered(order: Order) -> Counter[str]:
    return added({line.sku: line.quantity} for line in order.lines)


def shipped(order: Order, row: Row | None) -> Counter[str]:
    """One that its source shipped never wanted anything of the warehouse."""
    return ordered(order) if row and row["wanted"] == {} else Counter(row and row["shipped"])


def returned(notes: list[Row]) -> Counter[str]:
    return added(note["lines"] for note in notes if note["kind"] == "return")


def returnable(order: Order, row: Row | None, notes: list[Row]) -> Counter[str]:
    return shipped(order, row) - returned(notes)


def _begin(conn: sa.Connection, outbox: Outbox, case: Case[Credit]) -> str | None:
    """Decide between this and a cancel. Returns the provider's payment, if money must move."""
    credit = case.input
    [order] = rows.fetch(conn, tables.orders.c.id, [credit.order_id], "cancelled", lock=True)
    note = _note(conn, case)
    if note["state"] == "withdrawn" or (note["state"] == "pending" and order["cancelled"]):
        raise Undo("cancelled", "The credit, or its whole order, was cancelled.")
    moves_money = credit.method == "card" and credit.amount_minor
    if note["state"] == "pending":
        _set_state(conn, outbox, note, "paying" if moves_money else "paid")
    if note["state"] == "paid" or not moves_money:
        return None
    key = payment_id(credit.order_id, credit.order_run)
    return str(rows.fetch(conn, tables.payments.c.id, [key])[0]["provider_id"])


def _advance(conn: sa.Connection, outbox: Outbox, case: Case, old: str, new: str) -> None:
    rows.fetch(conn, tables.orders.c.id, [case.input.order_id], "id", lock=True)
    if (note := _note(conn, case))["state"] == old:
        _set_state(conn, outbox, note, new)


def _set_state(conn: sa.Connection, outbox: Outbox, note: Row, state: str) -> None:
    rows.upsert(conn, tables.credit_notes, [note | {"state": state, "at_ms": outbox.now_ms}])


def _note(conn: sa.Connection, case: Case) -> Row:
    return rows.fetch(conn, tables.credit_notes.c.key, [case.key])[0]
