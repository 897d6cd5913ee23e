"""All that is known of one order: its lines, address, money, shipments and credits."""

from collections import Counter

import sqlalchemy as sa

from phaseboard.blackboard.records import timestamp
from phaseboard.contracts.errors import Conflict
from phaseboard.contracts.interrupts import Park
from phaseboard.engine.engine import Engine
from phaseboard.ext.values import decimals
from phaseboard.phases.case import Case
from phaseboard.shop import tables
from phaseboard.shop.fulfillment import shipping
from phaseboard.shop.inventory.ledger import all_gone
from phaseboard.shop.orders import views as orders
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.money import format_minor
from phaseboard.shop.orders.pricing import Priced
from phaseboard.shop.orders.workflow import ORDER, Validated
from phaseboard.shop.payment.ledger import payment_id
from phaseboard.shop.refunds import tools as credits
from phaseboard.storage import rows
from phaseboard.storage.rows import Row


async def order_detail(engine: Engine, order_id: str) -> Row:
    case = await engine.case(ORDER.name, order_id)
    [shown] = await orders.views(engine, [case])
    return shown | await engine.database.read(_detail, case)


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


def address_of(order: Order | None, row: Row | None) -> Row | None:
    stated = order.ship_to.model_dump(exclude_none=True) if order and order.ship_to else None
    return (row and row["ship_to"]) or stated


def holds_of(row: Row | None) -> list[Row]:
    return list(row["holds"].values()) if row and row["holds"] else []


def is_paid(case: Case[Order]) -> bool:
    """False while a prepaid order's money is awaited."""
    return bool(case.input.payment.paid or case.input.source_status or case.signal("paid"))


def credit_view(note: Row, currency: str) -> Row:
    workflow, _, case_id = note["key"].partition("/")
    return {name: note[name] for name in ("id", "order_id", "kind", "state")} | {
        "workflow": workflow,
        "case_id": case_id,
        "at": timestamp(note["at_ms"]),
        "amount": format_minor(note["amount_minor"], currency),
        "currency": currency,
        "lines": shipping.as_lines(note["lines"]),
        "restock": note["request"].get("restock"),
    }


def _detail(conn: sa.Connection, case: Case[Order]) -> Row:
    order = readable(case)
    row = next(iter(rows.fetch(conn, tables.orders.c.id, [case.id])), None)
    notes = credits.notes_of(conn, case.id)
    paid = rows.fetch(conn, tables.payments.c.id, [payment_id(case.id, case.run)])
    priced = case.result(Validated).priced if case.result_json("validating") else None
    left_minor = credits.refundable_minor(paid[0], notes) if paid else 0
    is_open = case.status != "done" and not (row and row["cancelled"])
    untouched = not (row and (row["shipped"] is not None or row["cancelled"]))
    partly_shipped = bool(row and row["shipped"] is not None and not all_gone(row))
    return {
        "customer": order and order.customer and order.customer.model_dump(exclude_none=True),
        "placed_at": order and order.placed_at and order.placed_at.isoformat(),
        "ship_to": address_of(order, row),
        "address_corrected": bool(row and row["ship_to"]),
        "lines": _lines(conn, order, priced) if order else [],
        "units": _units(order, row, notes) if order else [],
        "money": order and priced and _money(order, priced, notes, left_minor),
        "holds": holds_of(row),
        "source_status": order and order.source_status,
        "replaces": order and order.replaces,
        "replaced_by": row and row["replaced_by"],
        "shipments": [
            shipping.view(each) | {"at": timestamp(each["at_ms"])}
            for each in shipping.shipments_of(conn, case.id)
        ],
        "credits": [credit_view(note, priced.currency) for note in notes] if priced else [],
        "actions": [
            action
            for action, possible in {
                "ship": is_open and case.current_phase == "fulfillment",
                "cancel": is_open and untouched,
                "correct_address": is_open and not (row and all_gone(row)),
                "revise": untouched and (is_open or case.current_phase == "failed"),
                "mark_paid": is_open and order and not is_paid(case),
                "release": holds_of(row),
                "refund": left_minor and not (row and row["cancelled"]),
                "return": order and credits.returnable(order, row, notes),
                "cancel_rest": partly_shipped,
            }.items()
            if possible
        ],
    }


def _lines(conn: sa.Connection, order: Order, priced: Priced | None) -> list[Row]:
    skus, currency = {line.sku for line in order.lines}, order.currency
    products = rows.fetch(conn, tables.products.c.sku, skus, "sku", "name")
    names = {product["sku"]: product["name"] for product in products}
    shown = []
    for index, line in enumerate(order.lines):
        stated = {
            name: None
            if amount is None
            else f"{amount:.{max(decimals(currency), -int(amount.as_tuple().exponent))}f}"
            for name, amount in (("unit_price", line.unit_price), ("discount", line.discount))
        }
        amount = priced and format_minor(priced.lines_minor[index], currency)
        name = line.name or names.get(line.sku)
        shown.append(
            {"sku": line.sku, "name": name, "quantity": line.quantity, "amount": amount} | stated
        )
    return shown


def _units(order: Order, row: Row | None, notes: list[Row]) -> list[Row]:
    counts: dict[str, dict[str, int]] = {
        "ordered": credits.ordered(order),
        "reserved": row["held"] if row else {},
        "awaited": (row and row["awaits"]) or {},
        "shipped": credits.shipped(order, row),
        "cancelled": (row and row["dropped"]) or {},
        "returned": credits.returned(notes),
    }
    return [
        {"sku": sku} | {name: units.get(sku, 0) for name, units in counts.items()}
        for sku in counts["ordered"]
    ]


def _money(order: Order, priced: Priced, notes: list[Row], left_minor: int) -> Row:
    by_state = Counter[str]()
    for note in notes:
        by_state[note["state"]] += note["amount_minor"]
    amounts = {
        "subtotal": priced.subtotal_minor,
        "discount": priced.discount_minor + priced.volume_discount_minor,
        "shipping": priced.shipping_minor,
        "tax": priced.tax_minor,
        "total": priced.total_minor,
        "credited": by_state["paid"],
        "refundable": left_minor,
    }
    shown = {name: format_minor(minor, priced.currency) for name, minor in amounts.items()}
    return shown | {"taxes_included": order.taxes_included}
