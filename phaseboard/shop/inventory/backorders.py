"""The queue for each short product, which is served strictly oldest first.

Units that arrive are earmarked for the oldest claims, and only those orders are woken. An order
reserves once all of its claims are covered. A product's lock guards its claims.
"""

from collections.abc import Iterator

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard.ext.cases import Outbox
from phaseboard.ext.sql import LockedRows, insert, load, select, upsert
from phaseboard.shop.inventory.tables import BackorderRow, ProductRow, backorders
from phaseboard.shop.inventory.units import Units
from phaseboard.shop.orders.register import accepted_us, order_key

PAGE = 200


def free_units(product: ProductRow) -> int:
    """What a newcomer may take: nothing that an order which waits has a claim to."""
    return max(0, product.on_hand - product.reserved - product.awaited)


def join(
    conn: sa.Connection,
    products: LockedRows[ProductRow],
    order_id: str,
    units: Units,
    as_old_as: str,
) -> None:
    place_us = accepted_us(conn, as_old_as)
    assert place_us is not None, "only an accepted order can queue"
    claims = []
    for sku, wanted in units.items():
        product = products.rows[sku]
        covered = wanted <= free_units(product)
        product.awaited += wanted
        product.earmarked += wanted * covered
        products.put(product)
        claims.append(BackorderRow(order_id, sku, wanted, place_us, covered))
    insert(conn, backorders, claims)


def leave(conn: sa.Connection, products: LockedRows[ProductRow], order_id: str) -> None:
    gone = backorders.delete().where(backorders.c.order_id == order_id).returning(backorders)
    for claim in conn.execute(gone).all():
        product = products.rows[claim.sku]
        product.awaited -= claim.units
        product.earmarked -= claim.units * claim.covered
        products.put(product)


def uncovered(conn: sa.Connection, order_id: str) -> set[str]:
    claims = load(conn, BackorderRow, backorders.c.order_id, [order_id])
    return {claim.sku for claim in claims if not claim.covered}


def share_out(
    conn: sa.Connection, outbox: Outbox, products: LockedRows[ProductRow], product: ProductRow
) -> None:
    """Bring a product's earmarks in line with what it has available."""
    sku, before = product.sku, product.earmarked
    available = product.on_hand - product.reserved if product.tracked else product.awaited
    changed = []
    if before > available:  # a count found less, so the youngest lose their cover
        for claim in _claims(conn, sku, covered=True):
            changed.append(replace(claim, covered=False))
            product.earmarked -= claim.units
            if product.earmarked <= available:
                break
    elif before < min(available, product.awaited):
        for claim in _claims(conn, sku, covered=False):
            if product.earmarked + claim.units > available:
                break
            changed.append(replace(claim, covered=True))
            product.earmarked += claim.units
            event = {"type": "stock_arrived", "sku": sku}
            outbox.wake(order_key(claim.order_id), "inventory", event)
    if changed:
        upsert(conn, backorders, changed)
        products.put(product)


def _claims(conn: sa.Connection, sku: str, *, covered: bool) -> Iterator[BackorderRow]:
    """The covered from the youngest on, or the uncovered from the oldest on."""
    place = (backorders.c.accepted_us, backorders.c.order_id)
    query = sa.select(backorders).where(backorders.c.sku == sku, backorders.c.covered == covered)
    rest = query = query.order_by(*(part.desc() if covered else part for part in place)).limit(PAGE)
    while page := select(conn, BackorderRow, rest):
        yield from page
        here, last = sa.tuple_(*place), (page[-1].accepted_us, page[-1].order_id)
        rest = query.where(here < last if covered else here > last)
