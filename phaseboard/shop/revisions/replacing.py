"""Accepts a revision. An order that is not yet sold is given up at once, and a sale is held."""

from contextlib import suppress

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import Case, Conflict, Invalid, client
from phaseboard.ext.cases import Engine, Outbox
from phaseboard.ext.sql import load
from phaseboard.ext.values import from_minor
from phaseboard.shop.books.account import Account, account_of
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.inventory.tools import units_of
from phaseboard.shop.orders.details import address_of, is_paid, lines_answer, sums_answer
from phaseboard.shop.orders.guards import mark_cancelled
from phaseboard.shop.orders.model import Address, Order, Payment
from phaseboard.shop.orders.money import describe_amount, exact_minor, format_minor
from phaseboard.shop.orders.parts import combined, encode_parts, negated, parts_of, total_of
from phaseboard.shop.orders.pricing import Priced
from phaseboard.shop.orders.register import find_order
from phaseboard.shop.orders.tables import POSSIBLY_SHIPPED, REVISING, OrderRow
from phaseboard.shop.orders.totals import charges_of
from phaseboard.shop.orders.workflow import GIVEN_UP, ORDER, priced
from phaseboard.shop.payment.ledger import Change, apply_changes, payments_of, undone
from phaseboard.shop.payment.providers.provider import is_saved
from phaseboard.shop.payment.sales import recording
from phaseboard.shop.payment.tables import PaymentRow, payment_id, payments
from phaseboard.shop.revisions.carrying import carry_credits
from phaseboard.shop.revisions.drafting import Revision, draft_order
from phaseboard.shop.settings import ShopSettings
from phaseboard.shop.validation.tools import price_orders


def replace_order(
    conn: sa.Connection,
    outbox: Outbox,
    engine: Engine,
    case: Case[Order],
    revision: Revision,
    actor: str,
) -> client.RevisionPlan | None:
    """What it comes to, or None if this revision was made before."""
    if revision.id == case.id:
        raise Invalid("invalid_id", "A revision is a new order, and needs an id of its own.")
    settings, skus = engine.use(ShopSettings), [line.sku for line in revision.lines]
    warehouse = Warehouse(conn, outbox, [case.id, revision.id], skus)
    old = warehouse.order(case.id, case.run)
    taken = Conflict("id_taken", f"There is already an order {revision.id!r}. Choose another id.")
    if old.replaced_by == revision.id:
        if not _is_as_asked(find_order(conn, revision.id)[1], revision):
            raise taken
        return None
    _require_revisable(case, old)

    def price(order: Order) -> Priced:
        [outcome] = price_orders(conn, [order], settings.volume_discount)
        if not isinstance(outcome, Priced):
            raise Conflict(outcome.code, outcome.message)
        return outcome

    agreed = _agreed(conn, case, settings)
    account = _sale(conn, outbox, case, agreed, settings)
    sold = account.sold if account else parts_of(case.input, agreed) if agreed else None
    order, groups, continued = draft_order(case.input, sold, revision, price)
    new = price(order)
    order.total = from_minor(new.total_minor, order.currency)
    order.ship_to = Address(**to) if (to := address_of(case.input, old)) else None
    parts = parts_of(order, new)
    carried, difference, gift_minor = [], None, 0
    if account:
        credited = combined(account.sold, negated(account.left))
        carried = carry_credits(account.sold, credited, groups, parts, continued)
        difference = _difference(account, new.total_minor - total_of(carried), revision)
        gift_minor = max(0, -difference - sum(account.room()[0].values()))
        if _changes_method(account, revision):
            gift_minor = account.gift_minor
    order.payment = _payment(conn, case, revision, new.total_minor, difference)

    stated = None if difference is None else from_minor(difference, order.currency)
    linked = {"replaces": case.id, "difference": stated}
    text = order.model_copy(update=linked).model_dump_json(exclude_defaults=True)
    if outbox.accept([engine.submission(ORDER, order.id, order, actor, text)]) != ["accepted"]:
        raise taken
    outbox.note(case.key, actor, {"type": "revised", "by": order.id})
    if account:
        _hold(warehouse, old, order.id)
    else:
        _give_up(conn, outbox, warehouse, case, order.id, actor, settings)

    # The revision takes over the place in the queue, and settles the holds.
    row = warehouse.order(order.id, 1)
    row.lifted = sorted({*(old.holds or ()), *(old.lifted or ())}) or None
    if account:
        row.takes_over, row.carried = case.id, encode_parts(carried)
    wanted = warehouse.lacking(row, units_of(order))
    if settings.short_stock == "refuse" and (shortage := warehouse.shortage(row, wanted)):
        raise Conflict("out_of_stock", f"{shortage} Order {case.id} stays as it is.")
    warehouse.queue(row, wanted, as_old_as=case.id)
    warehouse.save()
    return {
        "id": order.id,
        "currency": order.currency,
        "method": order.payment.method,
        "lines": lines_answer(conn, order, new, parts),
        **sums_answer(order, new),
        "was": format_minor(total_of(sold), order.currency) if sold else None,
        "credited": format_minor(total_of(carried), order.currency),
        "difference": None if difference is None else format_minor(difference, order.currency),
        "gift_card_back": format_minor(gift_minor, order.currency),
    }


def _require_revisable(case: Case[Order], old: OrderRow) -> None:
    if old.cancelled or case.current_phase == "cancelled":
        how = f"replaced by {old.replaced_by}" if old.replaced_by else "cancelled"
        raise Conflict("cancelled", f"Order {case.id} is already {how}.")
    if case.input.source_status:
        raise Conflict("already_ended", f"Order {case.id} has ended at its source.")
    if old.shipped is not None:
        raise Conflict("already_shipped", f"Order {case.id} has shipped, whole or in part.")
    if old.has_hold(POSSIBLY_SHIPPED):
        message = f"Order {case.id} may have shipped. Find out, then release it or ship it."
        raise Conflict(POSSIBLY_SHIPPED, message)
    if old.partner:
        sale, new = (old.takes_over, case.id) if old.takes_over else (case.id, old.replaced_by)
        advice = f"Wait for it, or release {sale} and revise that."
        if old.released:
            advice = f"It has failed, so revise {sale} again."
        raise Conflict(REVISING, f"Order {new} has yet to replace {sale}. {advice}")


def _is_as_asked(stored: Order | None, revision: Revision) -> bool:
    if not stored or len(stored.lines) != len(revision.lines):
        return False
    charges, shares = charges_of(stored), (line.discount_share or 0 for line in stored.lines)
    has = {
        "payment": stored.payment,
        "discount": stored.discount or sum(shares),
        "shipping": sum(charge.amount for charge in charges if charge.kind == "shipping"),
        "tax": stored.tax or 0,
        "total": stored.total,
    }
    return (
        all(getattr(revision, name) in (None, value) for name, value in has.items())
        and all(charge in stored.charges for charge in revision.charges or ())
        and all(
            asked.model_dump(exclude={"line"}, exclude_defaults=True).items() <= dict(line).items()
            for asked, line in zip(revision.lines, stored.lines, strict=True)
        )
    )


def _agreed(conn: sa.Connection, case: Case[Order], settings: ShopSettings) -> Priced | None:
    """An order that failed its check may still state every price."""
    with suppress(LookupError, AssertionError):
        return priced(case)
    order = case.input
    lines = [line.model_copy(update={"custom": True}) for line in order.lines]
    lenient = order.model_copy(update={"lines": lines})
    [outcome] = price_orders(conn, [lenient], settings.volume_discount, check_customers=False)
    return outcome if isinstance(outcome, Priced) else None


def _sale(
    conn: sa.Connection,
    outbox: Outbox,
    case: Case[Order],
    agreed: Priced | None,
    settings: ShopSettings,
) -> Account | None:
    """Its account, if it is sold. One that is paid and still waits for stock is booked now."""
    load(conn, PaymentRow, payments.c.id, [payment_id(case.id, case.run)], lock=True)
    account = account_of(conn, case.id, case.run)
    prepaid = case.input.payment.method == "prepaid" and is_paid(case)
    if prepaid and agreed and not account and case.current_phase not in GIVEN_UP:
        apply_changes(conn, [recording(case, agreed, settings)], outbox.now_ms, settings.timezone)
        account = account_of(conn, case.id, case.run)
    if not account or account.payment.reversed:
        return None
    if account.under_way:
        message = f"A credit of order {case.id} is under way. Let it end, or cancel it, first."
        raise Conflict("credit_under_way", message)
    if account.disputes() - {"won"}:
        raise Conflict("disputed", f"The payment of order {case.id} is disputed.")
    return account


def _changes_method(account: Account, revision: Revision) -> bool:
    return bool(revision.payment and revision.payment.method != account.payment.method)


def _difference(account: Account, due_minor: int, revision: Revision) -> int:
    """What is to be paid on top or, below zero, goes back."""
    if _changes_method(account, revision):
        return due_minor
    if (back_minor := total_of(account.left) - due_minor) > account.refundable_minor():
        left = format_minor(account.refundable_minor(), account.payment.currency)
        raise Conflict("beyond_payment", f"It would give back more than the {left} that is left.")
    return -back_minor


def _payment(
    conn: sa.Connection, case: Case[Order], revision: Revision, total: int, difference: int | None
) -> Payment:
    old, currency = case.input.payment, case.input.currency
    due = total if difference is None else max(0, difference)
    if given := revision.payment:
        if given.gift_card and exact_minor(given.gift_card, currency) > due:
            message = f"The gift card pays {given.gift_card}, of {format_minor(due, currency)} due."
            raise Invalid("gift_card_too_large", message)
        return given
    # A sale's gift card has paid already, and passes on with its other money.
    unspent = old.gift_card if difference is None else None
    gift = min(due, exact_minor(unspent, currency))
    spent = any(payment.provider_id for payment in payments_of(conn, case))
    if (
        old.method == "card"
        and due > gift
        and (spent or difference)
        and not is_saved(old.token or "")
    ):
        raise Conflict(
            "token_needed",
            f"The revision charges {describe_amount(due - gift, currency)}, and the card's "
            "token has been used. Give a new token, or that of a saved card.",
        )
    kept = old.model_dump(include={"method", "token", "terms_days", "due_on"})
    unpaid = old.method == "prepaid" and (due > gift or difference is None)
    return Payment(**kept, paid=not unpaid, gift_card=from_minor(gift, currency))


def _hold(warehouse: Warehouse, old: OrderRow, new_id: str) -> None:
    message = f"Order {new_id} is about to replace it. Releasing it calls that revision off."
    warehouse.hold(replace(warehouse.unqueue(old), replaced_by=new_id), REVISING, REVISING, message)


def _give_up(
    conn: sa.Connection,
    outbox: Outbox,
    warehouse: Warehouse,
    case: Case[Order],
    new_id: str,
    actor: str,
    settings: ShopSettings,
) -> None:
    old = warehouse.order(case.id, case.run)
    if case.current_phase == "failed" or old.released:
        warehouse.orders.put(replace(old, cancelled=True, holds=None))  # so no retry revives it
    else:
        # Before it hears of the cancel, it must not spend the token that the revision now has.
        apply_changes(conn, [Change.of(case, undone)], outbox.now_ms, settings.timezone)
        mark_cancelled(conn, outbox, warehouse, old, actor)
        outbox.cancel(case.key, actor, GIVEN_UP)
    warehouse.free(replace(warehouse.orders.rows[case.id], replaced_by=new_id))
