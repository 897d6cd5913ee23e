"""Reads and changes products, stock and customers. Each change is written in the audit log."""

import secrets
from collections.abc import Iterable, Sequence
from copy import copy
from datetime import datetime
from typing import Annotated, Literal

import sqlalchemy as sa
from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field, StrictBool

from phaseboard import Conflict, NotFound, client
from phaseboard.ext.cases import Outbox
from phaseboard.ext.sql import Page, load, page_by_key, upsert
from phaseboard.shop.inventory import tables
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.inventory.tables import CustomerRow, ProductRow
from phaseboard.shop.inventory.units import Parcels, as_lines, units_in
from phaseboard.shop.orders.model import Id, Moment, Product, normal_sku
from phaseboard.shop.orders.money import format_price

MAX_STOCK = 10**12
_LOGGED = ("sku", "price", "currency", "tracked", "on_hand")

OnHand = Annotated[int, Field(strict=True, ge=0, le=MAX_STOCK)]
Saved = Literal["created", "updated", "unchanged"]


class Count(BaseModel):
    model_config = ConfigDict(extra="forbid")

    on_hand: OnHand
    counted_at: Moment | None = Field(None, description="Now, if left out.")
    force: StrictBool = Field(False, description="Take it even if stock has moved since.")


class Receipt(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: Id
    lines: Parcels


class Counted(Product):
    """A product, and perhaps how many were on hand at some moment: now, if it names none."""

    on_hand: OnHand | None = None
    counted_at: Moment | None = None


def save_products(
    conn: sa.Connection, outbox: Outbox, products: Sequence[Counted], force: bool, actor: str
) -> list[Saved | Conflict]:
    """A count that cannot be taken is a Conflict, and the rest of its product is still saved."""
    warehouse = Warehouse(conn, outbox, (), [product.sku for product in products])
    outcomes: list[Saved | Conflict] = []
    changed = []
    for product in products:
        old = warehouse.products.get(product.sku)
        row, before = _described(product, old), copy(old)
        if row != old:
            warehouse.products.put(row)
        try:
            _count(
                warehouse, product.sku, product.on_hand, product.counted_at, force, outbox.now_ms
            )
            row = warehouse.products.rows[product.sku]
            outcomes.append("unchanged" if row == before else "updated" if old else "created")
        except Conflict as conflict:
            outcomes.append(conflict)
        if row != before:
            changed.append({name: getattr(row, name) for name in _LOGGED})
    warehouse.save()
    if changed:
        outbox.note("", actor, {"type": "products_saved", "products": changed})
    return outcomes


def adjust_stock(
    conn: sa.Connection, outbox: Outbox, sku: str, name: str, units: int, reason: str, actor: str
) -> ProductRow:
    """Add `units` to what is on hand, once per SKU and `name`."""
    warehouse = Warehouse(conn, outbox, (), [sku])
    product = _known(warehouse.products.get(sku), sku)
    movement = f"{len(sku)}/{sku}/{name}"
    if earlier := warehouse.earlier_movement("adjust", movement):
        if earlier.lines != {sku: [units, 0]}:
            raise Conflict("id_taken", f"The adjustment {name!r} was for another quantity.")
        return product
    _require_room(_tracked(product), product.on_hand + units)
    warehouse.move("adjust", movement, {sku: (units, 0)}, note=reason)
    warehouse.save()
    event = {"type": "stock_adjusted", "id": name, "sku": sku, "quantity": units, "reason": reason}
    outbox.note("", actor, event)
    return product


def receive_goods(
    conn: sa.Connection, outbox: Outbox, receipt: Receipt, actor: str
) -> list[ProductRow]:
    """Add a delivery to what is on hand, whole or not at all, once per receipt's id."""
    units = units_in(receipt.lines)
    warehouse = Warehouse(conn, outbox, (), units)
    received = [_known(warehouse.products.get(sku), sku) for sku in units]
    if earlier := warehouse.earlier_movement("receive", receipt.id):
        if earlier.lines != {sku: [quantity, 0] for sku, quantity in units.items()}:
            raise Conflict("id_taken", f"The receipt {receipt.id!r} had other lines.")
    else:
        for row in received:
            _require_room(_tracked(row), row.on_hand + units[row.sku])
        warehouse.move("receive", receipt.id, {sku: (n, 0) for sku, n in units.items()})
        warehouse.save()
        event = {"type": "goods_received", "id": receipt.id, "lines": as_lines(units)}
        outbox.note("", actor, event)
    return received


def count_stock(
    conn: sa.Connection, outbox: Outbox, sku: str, count: Count, actor: str
) -> ProductRow:
    warehouse = Warehouse(conn, outbox, (), [sku])
    row = _tracked(_known(warehouse.products.get(sku), sku))
    event = {"type": "stock_counted", "sku": sku, "was": row.on_hand, "on_hand": count.on_hand}
    _count(warehouse, sku, count.on_hand, count.counted_at, count.force, outbox.now_ms)
    warehouse.save()
    outbox.note("", actor, event)
    return row


def block_customer(
    conn: sa.Connection, outbox: Outbox, customer_id: str, blocked: bool, actor: str
) -> None:
    upsert(conn, tables.customers, [CustomerRow(customer_id, blocked)])
    outbox.note("", actor, {"type": "customer_saved", "blocked": blocked})


def products(conn: sa.Connection, skus: Sequence[str]) -> list[client.Product]:
    return list(map(product_answer, load_products(conn, skus)))


def product(conn: sa.Connection, sku: str) -> client.Product:
    return product_answer(_known(next(iter(load_products(conn, [sku])), None), sku))


def load_products(conn: sa.Connection, skus: Iterable[str]) -> list[ProductRow]:
    return load(conn, ProductRow, tables.products.c.sku, skus)


def product_names(conn: sa.Connection, skus: Iterable[str]) -> dict[str, str]:
    return {row.sku: row.name for row in load_products(conn, skus)}


def page_of_products(
    conn: sa.Connection, cursor: str | None, limit: int, q: str | None = None, short: bool = False
) -> Page[ProductRow]:
    table, query = tables.products.c, sa.select(tables.products)
    if q:
        by_sku = table.sku.contains(normal_sku(q), autoescape=True)
        query = query.where(by_sku | table.name.icontains(q.strip(), autoescape=True))
    if short:
        query = query.where(table.tracked, table.on_hand - table.reserved <= table.awaited)
    return page_by_key(conn, ProductRow, query, table.sku, cursor, limit)


def product_answer(row: ProductRow) -> client.Product:
    return {
        "sku": row.sku,
        "name": row.name,
        "price": row.price,
        "currency": row.currency,
        "tracked": row.tracked,
        "on_hand": row.on_hand if row.tracked else None,
        "reserved": row.reserved if row.tracked else None,
        "available": row.on_hand - row.reserved if row.tracked else None,
        "awaited": row.awaited if row.tracked else None,
    }


def _described(product: Counted, old: ProductRow | None) -> ProductRow:
    """A new row with the product's description, and the stock that it had."""
    price = format_price(product.price, product.currency)
    if old is None:
        return ProductRow(product.sku, product.name, price, product.currency, product.tracked)
    tracked = product.tracked if "tracked" in product.model_fields_set else old.tracked
    return replace(old, name=product.name, price=price, currency=product.currency, tracked=tracked)


def _count(
    warehouse: Warehouse,
    sku: str,
    on_hand: int | None,
    at: datetime | None,
    force: bool,
    now_ms: int,
) -> None:
    row = warehouse.products.rows[sku]
    if on_hand is None or on_hand == row.on_hand or not row.tracked:
        return
    at_ms = max(now_ms, row.moved_ms)
    if at:
        at_ms = min(at_ms, round(at.timestamp() * 1000))
    if at_ms < row.moved_ms and not force:
        raise Conflict(
            "stale",
            f"The count of {sku} is older than its last movement, so {row.on_hand} "
            "stay on hand. Count again, or force it.",
        )
    _require_room(row, on_hand)
    warehouse.move("count", secrets.token_hex(8), {sku: (on_hand - row.on_hand, 0)})
    row.moved_ms = at_ms


def _require_room(product: ProductRow, on_hand: int) -> None:
    if on_hand < product.reserved:
        raise Conflict(
            "below_reserved",
            f"{product.sku} cannot go to {on_hand} on hand while orders hold "
            f"{product.reserved}." + (" Cancel some first." if on_hand >= 0 else ""),
        )
    if on_hand > MAX_STOCK:
        raise Conflict("too_many", f"{product.sku} cannot have over {MAX_STOCK:,} on hand.")


def _tracked(row: ProductRow) -> ProductRow:
    if not row.tracked:
        raise Conflict("not_tracked", f"{row.sku} is not tracked, so it has no stock count.")
    return row


def _known(row: ProductRow | None, sku: str) -> ProductRow:
    if row is None:
        raise NotFound("unknown_sku", f"The catalog has no {sku}.")
    return row
