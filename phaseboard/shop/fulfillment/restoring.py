"""What the shop must doubt after a restore."""

import sqlalchemy as sa

from phaseboard.ext.cases import CaseKey, Outbox
from phaseboard.shop.fulfillment.holds import mark_possibly_shipped
from phaseboard.shop.orders.workflow import ORDER

PAGE = 1000


def hold_open_orders(conn: sa.Connection, outbox: Outbox, under_way: list[CaseKey]) -> str:
    """Whatever its phase, an open order may have shipped since the backup was taken."""
    ids = [key.id for key in under_way if key.workflow == ORDER.name]
    held = sum(
        mark_possibly_shipped(conn, outbox, ids[start : start + PAGE])
        for start in range(0, len(ids), PAGE)
    )
    cases = f"{len(under_way):,} case{'' if len(under_way) == 1 else 's'}"
    return f"Of {cases} under way, {held:,} are orders held as possibly shipped."
