"""All that is known of one order: its lines, address, money, shipments and credits."""

from decimal import Decimal
from typing import cast

import sqlalchemy as sa

from phaseboard import Case, Conflict, Park, client
from phaseboard.ext.cases import Engine, timestamp
from phaseboard.ext.sql import load
from phaseboard.shop.fulfillment.shipping import shipment_answer, shipments_of
from phaseboard.shop.inventory.catalog import product_names
from phaseboard.shop.orders.model import Address, Order
from phaseboard.shop.orders.money import format_minor, format_price
from phaseboard.shop.orders.pricing import Priced
from phaseboard.shop.orders.tables import OrderRow, orders
from phaseboard.shop.orders.views import view
from phaseboard.shop.orders.workflow import ORDER, Validated
from phaseboard.shop.payment.ledger import find_payment
from phaseboard.shop.refunds.notes import (
    credit_answer,
    notes_of,
    ordered,
    refundable_minor,
    returnable,
    returned,
    shipped,
)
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


def _detail(conn: sa.Connection, case: Case[Order], shown: client.Order) -> client.OrderDetail:
    order = readable(case)
    [row] = load(conn, OrderRow, orders.c.id, [case.id]) or [OrderRow(case.id, case.run)]
    notes = notes_of(conn, case.id)
    payment = find_payment(conn, case.id, case.run)
    priced = case.result(Validated).priced if case.result_json("validating") else None
    left_minor = refundable_minor(payment, notes) if payment else 0
    customer = order.customer.model_dump(exclude_none=True) if order and order.customer else None
    return {
        **shown,
        "customer": cast(client.Buyer | None, customer),
        "placed_at": order.placed_at.isoformat() if order and order.placed_at else None,
        "ship_to": address_of(order, row),
        "address_corrected": bool(row.ship_to),
        "lines": _lines(conn, order, priced) if order else [],
        "units": _units(order, row, notes) if order else [],
        "money": _money(order, priced, notes, left_minor) if order and priced else None,
        "holds": row.hold_reasons(),
        "source_status": order.source_status if order else None,
        "replaces": order.replaces if order else None,
        "replaced_by": row.replaced_by,
        "shipments": [
            {**shipment_answer(each), "at": timestamp(each.at_ms)}
            for each in shipments_of(conn, case.id)
        ],
        "credits": [credit_answer(note, priced.currency) for note in notes] if priced else [],
        "actions": _actions(case, order, row, notes, left_minor),
    }


def _actions(
    case: Case[Order],
    order: Order | None,
    row: OrderRow,
    notes: list[CreditNoteRow],
    left_minor: int,
) -> list[str]:
    is_open = case.status != "done" and not row.cancelled
    untouched = row.shipped is None and not row.cancelled
    possible = {
        "ship": is_open and case.current_phase == "fulfillment",
        "cancel": is_open and untouched,
        "correct_address": is_open and not row.all_shipped(),
        "revise": untouched and (is_open or case.current_phase == "failed"),
        "mark_paid": is_open and order and not is_paid(case),
        "release": row.holds,
        "refund": left_minor and not row.cancelled,
        "return": order and returnable(order, row, notes),
        "cancel_rest": row.shipped is not None and not row.all_shipped(),
    }
    return [action for action in possible if possible[action]]


def _lines(conn: sa.Connection, order: Order, priced: Priced | None) -> list[client.OrderLine]:
    def stated(amount: Decimal | None) -> str | None:
        return None if amount is None else format_price(amount, order.currency)

    names = product_names(conn, {line.sku for line in order.lines})
    return [
        {
            "sku": line.sku,
            "name": line.name or names.get(line.sku),
            "quantity": line.quantity,
            "amount": format_minor(priced.lines_minor[index], order.currency) if priced else None,
            "unit_price": stated(line.unit_price),
            "discount": stated(line.discount),
        }
        for index, line in enumerate(order.lines)
    ]


def _units(order: Order, row: OrderRow, notes: list[CreditNoteRow]) -> list[client.OrderUnits]:
    sent, back = shipped(order, row), returned(notes)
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
        for sku, units in ordered(order).items()
    ]


def _money(
    order: Order, priced: Priced, notes: list[CreditNoteRow], left_minor: int
) -> client.OrderMoney:
    currency = priced.currency
    credited_minor = sum(note.amount_minor for note in notes if note.state == "paid")
    return {
        "subtotal": format_minor(priced.subtotal_minor, currency),
        "discount": format_minor(priced.discount_minor + priced.volume_discount_minor, currency),
        "shipping": format_minor(priced.shipping_minor, currency),
        "tax": format_minor(priced.tax_minor, currency),
        "total": format_minor(priced.total_minor, currency),
        "credited": format_minor(credited_minor, currency),
        "refundable": format_minor(left_minor, currency),
        "taxes_included": order.taxes_included,
    }
