"""The queue for each short product, which is served strictly oldest first.

Units that arrive are earmarked for the oldest claims, and only those orders are woken. An order
reserves once all of its claims are covered. A product's lock guards its claims.
"""

from collections.abc import Iterator

import sqlalchemy as sa

from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import CaseKey
from phaseboard.blackboard.tables import cases
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.tables import backorders
from phaseboard.storage import rows
from phaseboard.storage.rows import Ledger, Row

PAGE = 200


def free_units(product: Row) -> int:
    """What a newcomer may take: nothing that an order which waits has a claim to."""
    return max(0, int(product["on_hand"] - product["reserved"] - product["awaited"]))


def join(
    conn: sa.Connection, products: Ledger, order_id: str, units: dict[str, int], as_old_as: str
) -> None:
    [case] = rows.fetch(conn, cases.c.key, [CaseKey(ORDER.name, as_old_as).text], "accepted_us")
    claims = []
    for sku, wanted in units.items():
        product = products.rows[sku]
        covered = wanted <= free_units(product)
        product["awaited"] += wanted
        product["earmarked"] += wanted * covered
        products.put(product)
        claims.append(
            {"order_id": order_id, "sku": sku, "units": wanted, "covered": covered} | case
        )
    rows.insert(conn, backorders, claims)


def leave(conn: sa.Connection, products: Ledger, order_id: str) -> None:
    gone = backorders.delete().where(backorders.c.order_id == order_id).returning(backorders)
    for claim in conn.execute(gone).all():
        product = products.rows[claim.sku]
        product["awaited"] -= claim.units
        product["earmarked"] -= claim.units * claim.covered
        products.put(product)


def uncovered(conn: sa.Connection, order_id: str) -> set[str]:
    claims = rows.fetch(conn, backorders.c.order_id, [order_id], "sku", "covered")
    return {claim["sku"] for claim in claims if not claim["covered"]}


def share_out(conn: sa.Connection, outbox: Outbox, products: Ledger, product: Row) -> None:
    """Bring a product's earmarks in line with what it has available."""
    sku, before = product["sku"], product["earmarked"]
    available = (
        product["on_hand"] - product["reserved"] if product["tracked"] else product["awaited"]
    )
    changed = []
    if before > available:  # a count found less, so the youngest lose their cover
        for claim in _claims(conn, sku, covered=True):
            changed.append(claim | {"covered": False})
            product["earmarked"] -= claim["units"]
            if product["earmarked"] <= available:
                break
    elif before < min(available, product["awaited"]):
        for claim in _claims(conn, sku, covered=False):
            if product["earmarked"] + claim["units"] > available:
                break
            changed.append(claim | {"covered": True})
            product["earmarked"] += claim["units"]
            event = {"type": "stock_arrived", "sku": sku}
            outbox.wake(CaseKey(ORDER.name, claim["order_id"]).text, "inventory", event)
    if changed:
        rows.upsert(conn, backorders, changed)
        products.put(product)


def _claims(conn: sa.Connection, sku: str, *, covered: bool) -> Iterator[Row]:
    """The covered from the youngest on, or the uncovered from the oldest on."""
    place = (backorders.c.accepted_us, backorders.c.order_id)
    query = sa.select(backorders).where(backorders.c.sku == sku, backorders.c.covered == covered)
    rest = query = query.order_by(*(part.desc() if covered else part for part in place)).limit(PAGE)
    while page := conn.execute(rest).mappings().all():
        yield from map(dict, page)
        here, last = sa.tuple_(*place), (page[-1]["accepted_us"], page[-1]["order_id"])
        rest = query.where(here < last if covered else here > last)
