"""Opens refunds, returns and cancelled rests. Each claims its amount before it is answered."""

from collections import Counter
from contextlib import suppress
from typing import ClassVar, Self
from urllib.parse import quote

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import CaseKey, Submission
from phaseboard.contracts.errors import Conflict
from phaseboard.engine.engine import Engine, labels_of
from phaseboard.ext.values import from_minor
from phaseboard.phases.case import Case
from phaseboard.shop import tables
from phaseboard.shop.fulfillment.shipping import Parcels, units_in
from phaseboard.shop.inventory.ledger import POSSIBLY_SHIPPED, Units, Warehouse, remaining
from phaseboard.shop.orders.details import credit_view, readable, readable_case
from phaseboard.shop.orders.model import Id, Order, Text
from phaseboard.shop.orders.money import Amount, allocate, exact_minor, format_minor
from phaseboard.shop.orders.pricing import line_shares
from phaseboard.shop.orders.workflow import priced
from phaseboard.shop.payment.ledger import payment_id
from phaseboard.shop.refunds import tools as credits
from phaseboard.shop.refunds.workflows import WORKFLOWS, Credit
from phaseboard.storage import rows
from phaseboard.storage.rows import Row


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")
    kind: ClassVar[str]

    id: Id
    reason: Text | None = None


class Refund(_Request):
    kind = "refund"

    amount: Amount | None = None
    lines: Parcels | None = Field(None, description="Instead of an amount: what these cost.")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.amount is None) == (self.lines is None) or self.amount == 0:
            raise ValueError("a refund needs either an amount above zero or lines")
        return self


class Return(_Request):
    kind = "return"

    lines: Parcels | None = Field(None, description="All that has shipped, if left out.")
    restock: StrictBool = Field(False, description="The goods are fit to sell again.")
    refund: StrictBool = True


class Rest(_Request):
    kind = "rest"


Request = Refund | Return | Rest


async def open_credit(engine: Engine, order_id: str, request: Request, actor: str) -> Row:
    """Once per order and request's id."""
    case = await readable_case(engine, order_id)
    return credit_view(await engine.board.write(_open, case, request, actor), case.input.currency)


def book_refund(
    conn: sa.Connection, outbox: Outbox, case: Case[Order], id: str, refunded_minor: int, actor: str
) -> None:
    """Make a paid credit of whatever the provider has refunded beyond our own credits."""
    Warehouse(conn, outbox, [case.id])  # its lock keeps the credits still
    notes = credits.notes_of(conn, case.id)
    ours = sum(note["amount_minor"] for note in notes if note["state"] in credits.COMMITTED)
    if refunded_minor > ours and readable(case):
        refund = Refund(id=id, amount=from_minor(refunded_minor - ours, case.input.currency))
        with suppress(Conflict):  # the order is being undone, and its reversal books it all
            _open(conn, outbox, case, refund, actor, "paid")


def withdraw_unless_paying(conn: sa.Connection, outbox: Outbox, case: Case[Credit]) -> None:
    """The guard on cancelling a credit."""
    warehouse = Warehouse(conn, outbox, [case.input.order_id])
    [note] = rows.fetch(conn, tables.credit_notes.c.key, [case.key])
    if note["state"] in credits.COMMITTED:
        raise Conflict("already_paying", f"The refund of {case.id} can no longer be stopped.")
    credits.withdraw_note(conn, outbox, warehouse, note)
    warehouse.save()


def cancel_order(
    conn: sa.Connection, outbox: Outbox, warehouse: Warehouse, order: Row
) -> list[str]:
    """Mark an order as cancelled, and return the phases that it is known to have passed.

    A cancel gives all back, so refunds that are yet to be paid are called off.
    """
    warehouse.cancel(order["id"], order["run"])
    for note in credits.notes_of(conn, order["id"]):
        if note["state"] == "pending":
            credits.withdraw_note(conn, outbox, warehouse, note)
            outbox.cancel(note["key"], "payment")
    # An order that has reserved may have been charged too, whatever the board remembers.
    return [] if order["wanted"] is None else ["validating", "inventory_check"]


def _open(
    conn: sa.Connection,
    outbox: Outbox,
    case: Case[Order],
    request: Request,
    actor: str,
    state: str = "pending",
) -> Row:
    warehouse = Warehouse(conn, outbox, [case.id])
    row, notes = warehouse.order(case.id, case.run), credits.notes_of(conn, case.id)
    asked = request.model_dump(mode="json", exclude={"id", "reason"})
    for earlier in notes:
        if earlier["id"] == request.id:
            if earlier["request"] != asked:
                message = f"Order {case.id} already has another {earlier['kind']} {request.id!r}."
                raise Conflict("id_taken", message)
            return earlier
    if row["cancelled"]:
        raise Conflict("cancelled", f"Order {case.id} is cancelled, which gives everything back.")
    if case.current_phase not in ("fulfillment", "confirmation"):
        message = f"Order {case.id} is in '{case.current_phase}', with nothing paid or invoiced."
        raise Conflict("nothing_paid", message)

    order, live = case.input, credits.live(notes)
    [payment] = rows.fetch(conn, tables.payments.c.id, [payment_id(case.id, case.run)])
    # Money that has already gone back is a fact, whatever others have claimed.
    left_minor = (
        payment["charged_minor"] if state == "paid" else credits.refundable_minor(payment, notes)
    )
    before = credits.added(note["credited"] for note in live)
    uncredited = credits.ordered(order) - before
    lines = _lines(request, order, row, notes, uncredited)
    credited = Counter(lines) & uncredited if asked.get("refund", True) else Counter()
    amount_minor = _worth_minor(case, before, credited)
    if isinstance(request, Refund):
        if request.amount:
            amount_minor = exact_minor(request.amount, order.currency)
        if amount_minor > left_minor:
            left = f"{format_minor(left_minor, order.currency)} {order.currency}"
            message = f"Order {case.id} has {left} left to refund, counting refunds under way."
            raise Conflict("beyond_payment", message)
    elif isinstance(request, Rest):
        message = "Its unshipped rest is being cancelled."
        warehouse.hold(row, credits.CANCELLING, credits.CANCELLING, message)
        warehouse.save()

    credit = Credit(
        order_id=case.id,
        order_run=case.run,
        method=order.payment.method,
        currency=order.currency,
        amount_minor=min(amount_minor, left_minor),
        earlier_minor=sum(note["amount_minor"] for note in live),
        lines=lines,
        restock=asked.get("restock", False),
        reason=request.reason,
    )
    workflow, case_id = WORKFLOWS[request.kind], f"{case.id}/{quote(request.id, safe='')}"
    text, labels = credit.model_dump_json(), labels_of(workflow, credit)
    outbox.accept([Submission(workflow.name, workflow.table, case_id, text, labels, actor)])
    note = {
        "key": CaseKey(workflow.name, case_id).text,
        "order_id": case.id,
        "id": request.id,
        "kind": request.kind,
        "request": asked,
        "state": state,
        "at_ms": outbox.now_ms,
        "lines": lines,
        "credited": dict(credited),
    } | _split(case, credit, live)
    rows.insert(conn, tables.credit_notes, [note])
    amount = format_minor(credit.amount_minor, credit.currency)
    event = {"type": f"{request.kind}_requested", "id": request.id, "amount": amount}
    outbox.note(case.key, actor, event)
    return note


def _lines(request: Request, order: Order, row: Row, notes: list[Row], uncredited: Units) -> Units:
    if isinstance(request, Rest):
        if row["shipped"] is None:
            raise Conflict("not_shipped", f"None of order {order.id} has shipped. Cancel it whole.")
        if credits.CANCELLING in (row["holds"] or ()) or not remaining(row):
            raise Conflict("nothing_left", f"Order {order.id} has nothing left to cancel.")
        if POSSIBLY_SHIPPED in (row["holds"] or ()):
            raise Conflict(POSSIBLY_SHIPPED, f"The rest of order {order.id} may have shipped.")
        return remaining(row)
    returning = isinstance(request, Return)
    possible = dict(credits.returnable(order, row, notes) if returning else uncredited)
    lines = units_in(request.lines) or (possible if returning else {})
    if returning and not lines:
        raise Conflict("beyond_order", f"Order {order.id} has nothing out that could come back.")
    for sku, units in lines.items():
        if units > possible.get(sku, 0):
            message = (
                f"Order {order.id} has {possible.get(sku, 0)} of {sku} left to {request.kind}."
            )
            raise Conflict("beyond_order", message)
    return lines


def _worth_minor(case: Case[Order], before: Counter[str], units: Units) -> int:
    """Each credit takes the next slice of its SKU's share, so that the slices add up to it."""
    order = case.input
    shares = line_shares(priced(case), order.taxes_included)
    cost = credits.added({line.sku: n} for line, n in zip(order.lines, shares, strict=True))
    ordered = credits.ordered(order)
    return sum(
        cost[sku] * (before[sku] + n) // ordered[sku] - cost[sku] * before[sku] // ordered[sku]
        for sku, n in units.items()
    )


def _split(case: Case[Order], credit: Credit, live: list[Row]) -> dict[str, int]:
    """In proportion to what is still uncredited, so that a full refund undoes the sale exactly."""
    sale, amount_minor = priced(case), credit.amount_minor
    total, tax, shipping = (
        max(0, minor - sum(note[name] for note in live))
        for name, minor in (
            ("amount_minor", sale.total_minor),
            ("tax_minor", sale.tax_minor),
            ("shipping_minor", sale.shipping_minor),
        )
    )
    if credit.lines and amount_minor <= total - shipping:
        total, shipping = total - shipping, 0
    _, tax, shipping = allocate(amount_minor, [max(0, total - tax - shipping), tax, shipping])
    return {"amount_minor": amount_minor, "tax_minor": tax, "shipping_minor": shipping}
