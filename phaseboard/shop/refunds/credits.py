"""Opens refunds, returns and cancelled rests. Each claims its amount before it is answered."""

from collections import Counter
from contextlib import suppress
from typing import ClassVar, Self
from urllib.parse import quote

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from phaseboard import Case, Conflict, Invalid
from phaseboard.ext.cases import CaseKey, Outbox, unchecked_submission
from phaseboard.ext.sql import insert
from phaseboard.ext.values import from_minor
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.inventory.units import Parcels, Units, add_up, units_in
from phaseboard.shop.orders.details import readable
from phaseboard.shop.orders.model import Id, Order, Text
from phaseboard.shop.orders.money import Amount, allocate, exact_minor, format_minor
from phaseboard.shop.orders.pricing import line_shares
from phaseboard.shop.orders.tables import CANCELLING, POSSIBLY_SHIPPED, OrderRow
from phaseboard.shop.orders.workflow import priced
from phaseboard.shop.payment.ledger import find_payment
from phaseboard.shop.refunds.notes import (
    committed_minor,
    not_withdrawn,
    note_of,
    notes_of,
    ordered,
    refundable_minor,
    returnable,
    withdraw_note,
)
from phaseboard.shop.refunds.tables import CreditKind, CreditNoteRow, CreditState, credit_notes
from phaseboard.shop.refunds.workflows import WORKFLOWS, Credit


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")
    kind: ClassVar[CreditKind]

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


def book_refund(
    conn: sa.Connection, outbox: Outbox, case: Case[Order], id: str, refunded_minor: int, actor: str
) -> None:
    """Make a paid credit of whatever the provider has refunded beyond our own credits."""
    Warehouse(conn, outbox, [case.id])  # the order's lock guards its credit notes
    ours = committed_minor(notes_of(conn, case.id))
    if refunded_minor > ours and readable(case):
        refund = Refund(id=id, amount=from_minor(refunded_minor - ours, case.input.currency))
        with suppress(Conflict):  # the order is being undone, and its reversal books it all
            open_credit(conn, outbox, case, refund, actor, "paid")


def withdraw_unless_paying(conn: sa.Connection, outbox: Outbox, case: Case[Credit]) -> list[str]:
    """The guard on cancelling a credit. Goods that have come back are taken in all the same."""
    warehouse = Warehouse(conn, outbox, [case.input.order_id])
    note = note_of(conn, case.key)
    if note.committed:
        raise Conflict("already_paying", f"The refund of {case.id} can no longer be stopped.")
    withdraw_note(conn, outbox, warehouse, note)
    warehouse.save()
    return ["receiving", "withdrawing"]


def refuse_direct_submission(case_id: str, credit: Credit) -> None:
    """The guard on submitting a credit as one would any other case."""
    message = "Post to the order's /refunds, /returns or /cancel-rest, which check what is left."
    raise Invalid("use_order_route", message)


def open_credit(
    conn: sa.Connection,
    outbox: Outbox,
    case: Case[Order],
    request: Request,
    actor: str,
    state: CreditState = "pending",
) -> CreditNoteRow:
    """Once per order and request's id."""
    warehouse = Warehouse(conn, outbox, [case.id])
    row, notes = warehouse.order(case.id, case.run), notes_of(conn, case.id)
    asked = request.model_dump(mode="json", exclude={"id", "reason"})
    for earlier in notes:
        if earlier.id == request.id:
            if earlier.request != asked:
                message = f"Order {case.id} already has another {earlier.kind} {request.id!r}."
                raise Conflict("id_taken", message)
            return earlier
    if row.cancelled:
        raise Conflict("cancelled", f"Order {case.id} is cancelled, which gives everything back.")
    if case.current_phase not in ("fulfillment", "confirmation"):
        message = f"Order {case.id} is in '{case.current_phase}', with nothing paid or invoiced."
        raise Conflict("nothing_paid", message)

    order, live = case.input, not_withdrawn(notes)
    payment = find_payment(conn, case.id, case.run)
    assert payment, "an order passes payment_processing only with one"
    # Money that has already gone back is a fact, whatever others have claimed.
    left_minor = payment.charged_minor if state == "paid" else refundable_minor(payment, notes)
    before = add_up(note.credited for note in live)
    uncredited = ordered(order) - before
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
        warehouse.hold(row, CANCELLING, CANCELLING, message)
        warehouse.save()

    credit = Credit(
        order_id=case.id,
        order_run=case.run,
        method=order.payment.method,
        currency=order.currency,
        amount_minor=min(amount_minor, left_minor),
        earlier_minor=sum(note.amount_minor for note in live),
        lines=lines,
        restock=asked.get("restock", False),
        reason=request.reason,
    )
    workflow, case_id = WORKFLOWS[request.kind], f"{case.id}/{quote(request.id, safe='')}"
    outbox.accept([unchecked_submission(workflow, case_id, credit, actor)])
    tax_minor, shipping_minor = _tax_and_shipping(case, credit, live)
    note = CreditNoteRow(
        key=CaseKey(workflow.name, case_id).text,
        order_id=case.id,
        id=request.id,
        kind=request.kind,
        request=asked,
        state=state,
        at_ms=outbox.now_ms,
        lines=lines,
        credited=dict(credited),
        amount_minor=credit.amount_minor,
        tax_minor=tax_minor,
        shipping_minor=shipping_minor,
    )
    insert(conn, credit_notes, [note])
    amount = format_minor(credit.amount_minor, credit.currency)
    event = {"type": f"{request.kind}_requested", "id": request.id, "amount": amount}
    outbox.note(case.key, actor, event)
    return note


def _lines(
    request: Request, order: Order, row: OrderRow, notes: list[CreditNoteRow], uncredited: Units
) -> Units:
    if isinstance(request, Rest):
        if row.shipped is None:
            raise Conflict("not_shipped", f"None of order {order.id} has shipped. Cancel it whole.")
        if row.has_hold(CANCELLING) or not row.remaining():
            raise Conflict("nothing_left", f"Order {order.id} has nothing left to cancel.")
        if row.has_hold(POSSIBLY_SHIPPED):
            raise Conflict(POSSIBLY_SHIPPED, f"The rest of order {order.id} may have shipped.")
        return row.remaining()
    returning = isinstance(request, Return)
    possible = dict(returnable(order, row, notes) if returning else uncredited)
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
    cost = add_up({line.sku: n} for line, n in zip(order.lines, shares, strict=True))
    bought = ordered(order)
    return sum(
        cost[sku] * (before[sku] + n) // bought[sku] - cost[sku] * before[sku] // bought[sku]
        for sku, n in units.items()
    )


def _tax_and_shipping(
    case: Case[Order], credit: Credit, live: list[CreditNoteRow]
) -> tuple[int, int]:
    """In proportion to what is still uncredited, so that a full refund undoes the sale exactly."""
    sale, amount_minor = priced(case), credit.amount_minor
    total = max(0, sale.total_minor - sum(note.amount_minor for note in live))
    tax = max(0, sale.tax_minor - sum(note.tax_minor for note in live))
    shipping = max(0, sale.shipping_minor - sum(note.shipping_minor for note in live))
    if credit.lines and amount_minor <= total - shipping:
        total, shipping = total - shipping, 0
    _, tax, shipping = allocate(amount_minor, [max(0, total - tax - shipping), tax, shipping])
    return tax, shipping
