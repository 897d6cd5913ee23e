"""All that is known of one order: its lines, address, money, shipments and credits."""

from decimal import Decimal
from typing import cast

import sqlalchemy as sa

from phaseboard import Case, Conflict, Park, client
from phaseboard.ext.cases import Engine, timestamp
from phaseboard.ext.sql import load
from phaseboard.shop.books.account import Account, account_of
from phaseboard.shop.fulfillment.shipping import shipment_answer, shipments_of
from phaseboard.shop.inventory.catalog import product_names
from phaseboard.shop.inventory.units import Units, add_up
from phaseboard.shop.invoices.receivables import invoice_answer
from phaseboard.shop.orders.model import Address, Order
from phaseboard.shop.orders.money import format_minor, format_price, to_minor
from phaseboard.shop.orders.parts import Part, parts_of
from phaseboard.shop.orders.pricing import Priced
from phaseboard.shop.orders.tables import OrderRow, orders
from phaseboard.shop.orders.totals import charges_of
from phaseboard.shop.orders.views import view
from phaseboard.shop.orders.workflow import ORDER, Validated
from phaseboard.shop.refunds.notes import credit_answer, notes_of, returnable, returned, shipped
from phaseboard.shop.refunds.tables import CreditNoteRow


async def order_detail(engine: Engine, order_id: str) -> client.OrderDetail:
    case = await engine.case(ORDER.name, order_id)
    return await engine.read(_detail, case, await view(engine, case))


def readable(case: Case[Order]) -> Order | None:
    """None if the order is damaged or erased. It must still be seen."""
    try:
        return case.input
    except Park:
        return None


async def readable_case(engine: Engine, order_id: str) -> Case[Order]:
    case = await engine.case(ORDER.name, order_id)
    if not readable(case):
        raise Conflict("unreadable", f"The stored order {order_id} cannot be read.")
    return case


def as_ship_to(address: Address) -> client.ShipTo:
    return cast(client.ShipTo, address.model_dump(exclude_none=True))


def address_of(order: Order | None, row: OrderRow) -> client.ShipTo | None:
    """The corrected address, or else the one that the order states."""
    return row.ship_to or (as_ship_to(order.ship_to) if order and order.ship_to else None)


def is_paid(case: Case[Order]) -> bool:
    """False while a prepaid order's money is awaited."""
    return bool(case.input.payment.paid or case.input.source_status or case.signal("paid"))


def lines_answer(
    conn: sa.Connection, order: Order, priced: Priced | None, parts: list[Part]
) -> list[client.OrderLine]:
    currency, names = order.currency, product_names(conn, {line.sku for line in order.lines})

    def stated(amount: Decimal | None) -> str | None:
        return None if amount is None else format_price(amount, currency)

    return [
        {
            "sku": line.sku,
            "name": line.name or names.get(line.sku),
            "options": line.options or {},
            "quantity": line.quantity,
            "ships": line.ships,
            "amount": format_minor(priced.lines_minor[index], currency) if priced else None,
            "unit_price": stated(line.unit_price),
            "discount": stated(line.discount),
            "tax": format_minor(parts[index].tax_minor, currency) if parts else stated(line.tax),
            "tax_percent": None if line.tax_percent is None else str(line.tax_percent),
        }
        for index, line in enumerate(order.lines)
    ]


def sums_answer(order: Order, priced: Priced) -> client.OrderSums:
    currency = priced.currency
    return {
        "subtotal": format_minor(priced.subtotal_minor, currency),
        "discount": format_minor(priced.discount_minor + priced.volume_discount_minor, currency),
        "shipping": format_minor(priced.shipping_minor, currency),
        "other_charges": format_minor(priced.other_charges_minor, currency),
        "tax": format_minor(priced.tax_minor, currency),
        "total": format_minor(priced.total_minor, currency),
        "taxes_included": order.taxes_included,
    }


def _detail(conn: sa.Connection, case: Case[Order], shown: client.Order) -> client.OrderDetail:
    order, account = readable(case), account_of(conn, case.id, case.run)
    [row] = load(conn, OrderRow, orders.c.id, [case.id]) or [OrderRow(case.id, case.run)]
    notes = account.notes if account else notes_of(conn, case.id)
    priced = case.result(Validated).priced if case.result_json("validating") else None
    parts = account.sold if account else parts_of(order, priced) if order and priced else []
    ordered = add_up({line.sku: line.quantity} for line in order.lines) if order else {}
    customer = order.customer.model_dump(exclude_none=True) if order and order.customer else None
    return {
        **shown,
        "customer": cast(client.Buyer | None, customer),
        "placed_at": order.placed_at.isoformat() if order and order.placed_at else None,
        "ship_to": address_of(order, row),
        "address_corrected": bool(row.ship_to),
        "shipping_method": order.shipping_method if order else None,
        "note": order.note if order else None,
        "reference": order.reference if order else None,
        "lines": lines_answer(conn, order, priced, parts) if order else [],
        "charges": _charges(order, parts, account) if order else [],
        "units": _units(ordered, row, notes),
        "money": _money(order, priced, row, account) if order and priced else None,
        "invoice": invoice_answer(account) if account and account.is_invoice else None,
        "holds": row.hold_reasons(),
        "source_status": order.source_status if order else None,
        "replaces": order.replaces if order else None,
        "replaced_by": row.replaced_by,
        "shipments": [
            {**shipment_answer(each), "at": timestamp(each.at_ms)}
            for each in shipments_of(conn, case.id)
        ],
        "credits": [credit_answer(note, shown["currency"] or "") for note in notes if order],
        "actions": _actions(case, row, account, bool(returnable(ordered, row, notes))),
    }


def _actions(case: Case[Order], row: OrderRow, account: Account | None, out: bool) -> list[str]:
    is_open = case.status != "done" and not row.cancelled
    untouched = row.shipped is None and not row.cancelled
    stands = account and not (row.cancelled or row.partner or account.payment.reversed)
    free = not (row.partner or (account and account.disputes() - {"won"}))
    possible = {
        "ship": is_open and case.current_phase == "fulfillment" and not row.partner,
        "cancel": is_open and untouched,
        "dismiss": case.current_phase == "failed" and not row.cancelled,
        "correct_address": is_open and not row.all_shipped(),
        "revise": untouched and free and (is_open or case.current_phase == "failed"),
        "mark_paid": is_open and readable(case) and not is_paid(case),
        "release": row.holds,
        "refund": account and (stands or row.released) and account.refundable_minor(),
        "return": out and stands,
        "cancel_rest": row.shipped is not None and not row.all_shipped(),
        "receive_payment": account and account.is_invoice and account.unsettled_minor,
    }
    return [action for action in possible if possible[action]]


def _charges(order: Order, parts: list[Part], account: Account | None) -> list[client.OrderCharge]:
    currency, left = order.currency, {p.number: p for p in account.unclaimed()} if account else {}
    return [
        {
            "kind": charge.kind,
            "name": getattr(charge, "name", None),
            "amount": format_price(charge.amount - (charge.discount or 0), currency),
            "tax": format_minor(parts[number - 1].tax_minor, currency) if parts else None,
            "left": format_minor(left[number].total_minor, currency) if number in left else None,
        }
        for number, charge in enumerate(charges_of(order), len(order.lines) + 1)
    ]


def _units(ordered: Units, row: OrderRow, notes: list[CreditNoteRow]) -> list[client.OrderUnits]:
    sent, back = shipped(ordered, row), returned(notes)
    return [
        {
            "sku": sku,
            "ordered": units,
            "reserved": row.held.get(sku, 0),
            "awaited": (row.awaits or {}).get(sku, 0),
            "shipped": sent[sku],
            "cancelled": (row.dropped or {}).get(sku, 0),
            "returned": back[sku],
        }
        for sku, units in ordered.items()
    ]


def _money(
    order: Order, priced: Priced, row: OrderRow, account: Account | None
) -> client.OrderMoney:
    currency, booked = priced.currency, account.entries if account else []
    if booked:
        gift_minor = booked[0].gift_minor
        back_minor = -sum(entry.gift_minor for entry in booked[1:] if entry.kind != "revised")
    else:
        gift_minor = to_minor(order.payment.gift_card or Decimal(0), currency)
        back_minor = gift_minor if row.cancelled and not row.replaced_by else 0
    return {
        **sums_answer(order, priced),
        "gift_card": format_minor(gift_minor, currency),
        "gift_card_back": format_minor(back_minor, currency),
        "credited": format_minor(account.credited_minor if account else 0, currency),
        "refundable": format_minor(account.refundable_minor() if account else 0, currency),
    }
