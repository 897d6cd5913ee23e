"""Compares each product's figures with its movements, its queue and its orders."""

from collections import Counter
from collections.abc import Iterator

import sqlalchemy as sa

from phaseboard.ext.cases import timestamp
from phaseboard.ext.sql import every_page
from phaseboard.shop.books.findings import PAGE, Finding
from phaseboard.shop.inventory.catalog import page_of_products
from phaseboard.shop.inventory.counts import read_note
from phaseboard.shop.inventory.tables import ProductRow, backorders, movements


def check_stock(conn: sa.Connection, sums: dict[str, Counter[str]]) -> Iterator[Finding]:
    """`sums` has, by SKU, what orders hold and what they await."""
    yield from _replay(conn, sums["on_hand"], sums["reserved"])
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


def _replay(conn: sa.Connection, on_hand: Counter[str], reserved: Counter[str]) -> list[Finding]:
    """Add up the movements, and name each product whose latest count undid an earlier one."""
    table = movements.c
    query = sa.select(table.at_ms, table.kind, table.note, table.lines)
    in_turn = query.order_by(table.at_ms, table.kind == "count").execution_options(yield_per=PAGE)
    moved_ms: Counter[str] = Counter()
    undone: dict[str, Finding] = {}
    for at_ms, kind, text, lines in conn.execute(in_turn):
        note = read_note(kind, text)
        for sku, (units, held) in lines.items():
            if kind == "count":
                undone.pop(sku, None)
                # A movement that waited for the count's lock looks earlier, but is not in `was`.
                if note and note.as_of_ms < moved_ms[sku] and note.was == on_hand[sku]:
                    message = (
                        f"A count as of {timestamp(note.as_of_ms)} took it from {note.was} to "
                        f"{note.was + units}, undoing what moved up to {timestamp(moved_ms[sku])}. "
                        "Count it again."
                    )
                    undone[sku] = Finding("stock", sku, message)
                moved_ms[sku] = note.as_of_ms if note else 0
            elif units:
                moved_ms[sku] = max(moved_ms[sku], at_ms)
            on_hand[sku] += units
            reserved[sku] += held
    return list(undone.values())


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
