"""Compares each product's figures with its movements, its queue and its orders."""

from collections import Counter
from collections.abc import Iterator

import msgspec
import sqlalchemy as sa

from phaseboard.ext.sql import every_page, page_by_key
from phaseboard.shop.books.findings import PAGE, Finding
from phaseboard.shop.inventory.catalog import page_of_products
from phaseboard.shop.inventory.tables import ProductRow, backorders, movements


class _Movement(msgspec.Struct, gc=False):
    id: str
    lines: dict[str, list[int]]


def check_stock(conn: sa.Connection, sums: dict[str, Counter[str]]) -> Iterator[Finding]:
    """`sums` has, by SKU, what orders hold and what they await."""
    query, key = sa.select(movements), movements.c.id
    for moved in every_page(lambda cursor: page_by_key(conn, _Movement, query, key, cursor, PAGE)):
        for movement in moved:
            for sku, (on_hand, reserved) in movement.lines.items():
                sums["on_hand"][sku] += on_hand
                sums["reserved"][sku] += reserved
    claims = backorders.c
    by_sku = sa.select(claims.sku, claims.covered, sa.func.sum(claims.units))
    for sku, covered, units in conn.execute(by_sku.group_by(claims.sku, claims.covered)):
        sums["awaited"][sku] += int(units)
        sums["earmarked"][sku] += int(units) * covered
    for products in every_page(lambda cursor: page_of_products(conn, cursor, PAGE)):
        for product in products:
            yield from _product(product, sums)
    for sku in sorted({sku for units in sums.values() for sku in +units}):
        yield Finding("stock", sku, "It has stock in the ledger, but is not in the catalog.")


def _product(product: ProductRow, sums: dict[str, Counter[str]]) -> Iterator[Finding]:
    for column, summed, source in (
        ("on_hand", "on_hand", "its movements"),
        ("reserved", "reserved", "its movements"),
        ("reserved", "held", "what orders hold"),
        ("awaited", "awaited", "its queue"),
        ("awaited", "awaits", "what orders wait for"),
        ("earmarked", "earmarked", "its queue"),
    ):
        stored, units = getattr(product, column), sums[summed].pop(product.sku, 0)
        if units != stored:
            message = f"{column} is {stored}, but {units} by {source}."
            yield Finding("stock", product.sku, message)
