"""What the shop must doubt after a restore."""

import sqlalchemy as sa

from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.tables import cases
from phaseboard.shop.fulfillment.picking import mark_possibly_shipped
from phaseboard.shop.orders.workflow import ORDER

PAGE = 1000


def hold_open_orders(conn: sa.Connection, outbox: Outbox) -> int:
    """In whatever phase: any of them may have got as far as the door since."""
    open_orders = sa.select(cases.c.key).where(
        cases.c.workflow == ORDER.name, cases.c.status != "done"
    )
    ids = [key.partition("/")[2] for key in conn.scalars(open_orders)]
    return sum(
        mark_possibly_shipped(conn, outbox, ids[start : start + PAGE])
        for start in range(0, len(ids), PAGE)
    )
