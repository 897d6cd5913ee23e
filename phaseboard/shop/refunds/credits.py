"""Opens refunds, returns and cancelled rests. Each claims its amount before it is answered."""

from collections import Counter, defaultdict
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import Case, Conflict, Invalid
from phaseboard.ext.cases import CaseKey, Outbox, unchecked_submission
from phaseboard.ext.sql import insert
from phaseboard.shop.books.account import Account, account_of
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.inventory.units import Units, units_in
from phaseboard.shop.orders.money import describe_amount, exact_minor, format_minor
from phaseboard.shop.orders.parts import (
    Part,
    combined,
    encode_parts,
    negated,
    take_amount,
    take_units,
    total_of,
    units_in_parts,
)
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.orders.tables import CANCELLING, POSSIBLY_SHIPPED, REVISING, OrderRow
from phaseboard.shop.refunds.notes import note_of, returnable, withdraw_note
from phaseboard.shop.refunds.requests import CreditLine, Difference, Refund, Request, Rest, Return
from phaseboard.shop.refunds.tables import CreditNoteRow, credit_notes
from phaseboard.shop.refunds.workflows import REFUND, WORKFLOWS, Credit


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
    conn: sa.Connection, outbox: Outbox, order_id: str, run: int, request: Request, actor: str
) -> CreditNoteRow:
    """Once per order and request's id."""
    warehouse = Warehouse(conn, outbox, [order_id])
    row, account = warehouse.order(order_id, run), account_of(conn, order_id, run)
    for earlier in account.notes if account else ():
        if (earlier.order_id, earlier.id) == (order_id, request.id):
            if _stated(earlier.request) != _asked(request):
                message = f"Order {order_id} already has another {earlier.kind} {request.id!r}."
                raise Conflict("id_taken", message)
            return earlier
    account = _require_sold(row, account, request)

    left, currency = account.unclaimed(), account.payment.currency
    lines = _lines(request, account, row, left)
    parts = _within_payment(request, _parts(request, lines, left, account), left, account)
    if isinstance(request, Rest):
        warehouse.hold(row, CANCELLING, CANCELLING, "Its unshipped rest is being cancelled.")
        warehouse.save()

    payouts, owed = {}, total_of(parts)
    for payment_id, room in account.room()[0].items():
        if share := min(room, owed):
            payouts[payment_id], owed = share, owed - share
    note = add_note(conn, outbox, account, request, actor, parts, payouts, lines)
    event = {"type": f"{request.kind}_requested", "id": request.id}
    outbox.note(
        order_key(order_id), actor, event | {"amount": format_minor(note.amount_minor, currency)}
    )
    return note


def add_note(
    conn: sa.Connection,
    outbox: Outbox,
    account: Account,
    request: Request,
    actor: str,
    parts: list[Part],
    payouts: dict[str, int],
    lines: Units,
) -> CreditNoteRow:
    """With its case. What the `payouts` do not cover goes back to gift cards."""
    payment, asked = account.payment, _asked(request)
    credit = Credit(
        order_id=payment.order_id,
        order_run=account.entries[0].run,
        method=payment.method,
        currency=payment.currency,
        amount_minor=total_of(parts),
        earlier_minor=sum(n.amount_minor for n in account.notes if n.state != "withdrawn"),
        lines=lines,
        restock=asked.get("restock", False),
        reason=request.reason,
    )
    workflow = WORKFLOWS.get(request.kind, REFUND)
    case_id = f"{payment.order_id}/{quote(request.id, safe='')}"
    outbox.accept([unchecked_submission(workflow, case_id, credit, actor)])
    note = CreditNoteRow(
        key=CaseKey(workflow.name, case_id).text,
        order_id=payment.order_id,
        id=request.id,
        kind=request.kind,
        request=asked,
        state="pending",
        at_ms=outbox.now_ms,
        lines=lines,
        amount_minor=credit.amount_minor,
        parts=encode_parts(parts),
        gift_minor=credit.amount_minor - sum(payouts.values()),
        payouts=payouts,
    )
    insert(conn, credit_notes, [note])
    return note


def _asked(request: Request) -> dict[str, Any]:
    return request.model_dump(mode="json", exclude={"id", "reason"}, exclude_none=True)


def _stated(asked: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in asked.items() if value is not None}


def _require_sold(row: OrderRow, account: Account | None, request: Request) -> Account:
    if row.cancelled and row.replaced_by and account and account.payment.passed_to:
        message = f"Order {row.id} is replaced by {account.payment.passed_to}, which has its money."
        raise Conflict("cancelled", message)
    # A dispute may have kept a cancelled order's money from going back.
    if account and row.released and isinstance(request, Refund) and account.refundable_minor():
        return account
    if row.cancelled:
        raise Conflict("cancelled", f"Order {row.id} is cancelled, which gives everything back.")
    if not account or account.payment.reversed:
        raise Conflict("nothing_paid", f"Order {row.id} has nothing paid or invoiced.")
    if row.has_hold(REVISING) and not isinstance(request, Difference):
        raise Conflict(REVISING, f"Order {row.replaced_by} is about to replace order {row.id}.")
    return account


def _within_payment(
    request: Request, parts: list[Part], left: list[Part], account: Account
) -> list[Part]:
    """A refund beyond what can go back is refused. Goods that are given up get what there is."""
    worth, most = total_of(parts), account.refundable_minor()
    is_refund = isinstance(request, Refund | Difference)
    by_amount = isinstance(request, Refund | Difference) and request.amount
    unrefunded = isinstance(request, Return) and not request.refund
    # What a line is worth is not known until the bank has decided.
    if "open" in account.disputes() and not by_amount and not unrefunded:
        raise _beyond_payment(account)
    # Goods may cost a little more than is left of their order, if that was rounded down.
    if 0 < most == total_of(left) <= worth and (worth == most or not by_amount):
        return left
    if worth > most and is_refund:
        raise _beyond_payment(account)
    return parts if 0 <= worth <= most else take_amount(parts, max(0, min(worth, most)))


def _beyond_payment(account: Account) -> Conflict:
    payment = account.payment
    if "open" in account.disputes():
        message = f"The payment of order {payment.order_id} is disputed. Wait for the outcome."
        return Conflict("disputed", message)
    left = describe_amount(account.refundable_minor(), payment.currency)
    message = f"Order {payment.order_id} has {left} left to refund, counting refunds under way."
    return Conflict("beyond_payment", message)


def _lines(request: Request, account: Account, row: OrderRow, left: list[Part]) -> Units:
    if isinstance(request, Difference):
        return {}
    if isinstance(request, Rest):
        if row.shipped is None:
            raise Conflict("not_shipped", f"None of order {row.id} has shipped. Cancel it whole.")
        if row.has_hold(CANCELLING) or not row.remaining():
            raise Conflict("nothing_left", f"Order {row.id} has nothing left to cancel.")
        if row.has_hold(POSSIBLY_SHIPPED):
            raise Conflict(POSSIBLY_SHIPPED, f"The rest of order {row.id} may have shipped.")
        return row.remaining()
    possible, lines = units_in_parts(left), units_in(request.lines)
    if isinstance(request, Return):
        possible = returnable(units_in_parts(account.sold), row, account.notes)
        if not (lines := lines or dict(possible)):
            raise Conflict("beyond_order", f"Order {row.id} has nothing out that could come back.")
    elif not left and not any(note.lines for note in account.notes):  # it all went by amount
        raise _beyond_payment(account)
    for sku, units in lines.items():
        if units > possible.get(sku, 0):
            message = f"Order {row.id} has {possible.get(sku, 0)} of {sku} left to {request.kind}."
            raise Conflict("beyond_order", message)
    return lines


def _parts(request: Request, lines: Units, left: list[Part], account: Account) -> list[Part]:
    """What is left of what it names, whether or not that much can go back."""
    order_id, currency = account.payment.order_id, account.payment.currency
    if isinstance(request, Difference):
        return take_amount(left, exact_minor(request.amount, currency))
    if isinstance(request, Return) and not request.refund:
        return []
    named, kinds = ([], []) if isinstance(request, Rest) else (request.lines, request.charges)
    charges = [part for part in left if part.kind in (kinds or ())]
    if missing := set(kinds or ()) - {part.kind for part in charges}:
        raise Conflict("beyond_order", f"Order {order_id} has no {min(missing)} left to refund.")
    if isinstance(request, Refund) and request.amount:
        amount = exact_minor(request.amount, currency)
        if kinds and amount > total_of(charges):
            most = describe_amount(total_of(charges), currency)
            raise Conflict("beyond_order", f"Order {order_id} has {most} of those charges left.")
        return take_amount(charges or left, amount)
    return combined(_goods(named or [], Counter(lines), left, order_id), charges)


def _goods(
    named: list[CreditLine], units: Counter[str], left: list[Part], order_id: str
) -> list[Part]:
    by_number, taken = {part.number: part for part in left}, list[Part]()
    for line in (each for each in named if each.line):
        part = by_number.get(line.line or 0)
        has = part.quantity if part and part.sku == line.sku else 0
        if not part or line.quantity > has:
            message = (
                f"Line {line.line} of order {order_id} has {has} of {line.sku} left to credit."
            )
            raise Conflict("beyond_order", message)
        taken += (some := take_units([part], line.quantity))
        by_number[part.number] = next(
            iter(combined([part], negated(some))), replace(part, quantity=0)
        )
        units[line.sku] -= line.quantity
    by_sku = defaultdict[str, list[Part]](list)
    for part in combined(left, negated(taken)):
        by_sku[part.sku].append(part)
    # With no units left, this takes along what an average has left on the SKU's other lines.
    return combined(taken, *(take_units(by_sku[sku], count) for sku, count in units.items()))
