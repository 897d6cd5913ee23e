"""Reads and changes products, stock and customers. Each change is written in the audit log."""

from collections.abc import Iterable, Sequence, Set
from typing import Annotated

import sqlalchemy as sa
from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field, StrictBool

from phaseboard import Conflict, NotFound, client
from phaseboard.ext.cases import Outbox, reason_answer
from phaseboard.ext.sql import Page, load, page_by_key, upsert
from phaseboard.shop.inventory import counts, tables
from phaseboard.shop.inventory.counts import MAX_STOCK, require_room
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.inventory.tables import CustomerRow, ProductRow
from phaseboard.shop.inventory.units import Parcels, as_lines, units_in
from phaseboard.shop.orders.model import Id, Moment, Product, normal_sku
from phaseboard.shop.orders.money import format_price

CLOCK_SKEW_MS = 300_000  # how far ahead of ours the clock that dated a count may be
_LOGGED = ("sku", "price", "currency", "tracked", "on_hand")

OnHand = Annotated[int, Field(strict=True, ge=0, le=MAX_STOCK)]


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
    # For a catalog's row, whose count may be left over from the day that the row was written.
    # A known product then takes only a count that is dated, and that tells us something new.
    keep_stock: StrictBool = False


def save_products(
    conn: sa.Connection,
    outbox: Outbox,
    products: Sequence[Counted],
    force: bool,
    actor: str,
    dry_run: bool = False,
) -> list[client.ProductOutcome]:
    """Each is saved whole or not at all. A dry run decides in the same way, and saves none."""
    warehouse = Warehouse(conn, outbox, (), [product.sku for product in products])
    outdated = _outdated(conn, warehouse, products)
    outcomes: list[client.ProductOutcome] = []
    for product in products:
        try:
            outcomes.append(_save(warehouse, product, outdated, force, outbox.now_ms))
        except Conflict as refusal:
            outcomes.append(
                {
                    "sku": product.sku,
                    "outcome": "stale" if refusal.code == "stale" else "invalid",
                    "error": reason_answer(refusal),
                }
            )
    if not dry_run:
        warehouse.save()
        saved = (each["sku"] for each in outcomes if each["outcome"] in ("created", "updated"))
        rows = map(warehouse.products.rows.__getitem__, saved)
        if changed := [{name: getattr(row, name) for name in _LOGGED} for row in rows]:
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
    require_room(_tracked(product), product.on_hand + units)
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
            require_room(_tracked(row), row.on_hand + units[row.sku])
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
    if count.on_hand != row.on_hand:
        note = counts.check_count(row, count.on_hand, count.counted_at, count.force, outbox.now_ms)
        counts.take_count(warehouse, sku, count.on_hand, note)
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


def _save(
    warehouse: Warehouse, product: Counted, outdated: Set[str], force: bool, now_ms: int
) -> client.ProductOutcome:
    """Raises Conflict before it has changed anything."""
    sku, on_hand, at = product.sku, product.on_hand, product.counted_at
    old = warehouse.products.get(sku)
    row = _described(product, old)
    outcome: client.ProductOutcome = {"sku": sku, "outcome": "updated" if old else "created"}
    outcome["before"] = product_answer(old) if old else None
    if row.tracked and on_hand is not None and on_hand != row.on_hand:
        # One that is tracked for the first time has no stock to keep, like a new one.
        keep = product.keep_stock and not force and old and (old.tracked or old.moved_ms)
        if keep and (not at or sku in outdated):
            outcome["count_left"] = "outdated" if at else "undated"
        elif keep and at and counts.in_ms(at) > now_ms + CLOCK_SKEW_MS:
            # It would pass for new, and undo every sale, each time that the file is loaded.
            message = f"The count of {sku} is dated in the future. Check its date and time zone."
            raise Conflict("future_count", message)
        else:
            note = counts.check_count(row, on_hand, at, force, now_ms)
            warehouse.products.put(row)
            counts.take_count(warehouse, sku, on_hand, note)
    if row == old:
        outcome["outcome"] = "unchanged"
    else:
        warehouse.products.put(row)
    outcome["after"] = product_answer(row)
    return outcome


def _outdated(conn: sa.Connection, warehouse: Warehouse, products: Sequence[Counted]) -> set[str]:
    """The SKUs whose count only repeats what we had at its time, as an unedited export does."""
    since_ms, differences = {}, {}
    for product in products:
        row, at = warehouse.products.get(product.sku), product.counted_at
        if not (product.keep_stock and row and at) or product.on_hand is None:
            continue
        if product.on_hand != row.on_hand and counts.in_ms(at) < row.moved_ms:
            since_ms[row.sku] = counts.in_ms(at)
            differences[row.sku] = row.on_hand - product.on_hand
    moved = counts.moved_since(conn, since_ms)
    return {sku for sku, units in differences.items() if units == moved[sku]}


def _tracked(row: ProductRow) -> ProductRow:
    if not row.tracked:
        raise Conflict("not_tracked", f"{row.sku} is not tracked, so it has no stock count.")
    return row


def _known(row: ProductRow | None, sku: str) -> ProductRow:
    if row is None:
        raise NotFound("unknown_sku", f"The catalog has no {sku}.")
    return row
