"""Keeps tracking numbers off erased orders: a carrier shows the address to whoever has one."""

from collections.abc import Sequence

import sqlalchemy as sa

from phaseboard.ext.cases import CaseKey, Eraser
from phaseboard.ext.sql import among, insert_new
from phaseboard.shop.fulfillment.tables import erased_orders, shipments
from phaseboard.shop.orders.workflow import ORDER


class TrackingEraser(Eraser):
    def erase_cases(self, conn: sa.Connection, keys: Sequence[str]) -> None:
        ids = [key.id for key in map(CaseKey.parse, keys) if key.workflow == ORDER.name]
        theirs = among(conn, shipments.c.order_id, ids)
        conn.execute(shipments.update().where(theirs).values(former_tracking=sa.null()))
        insert_new(conn, erased_orders, [{"id": order_id} for order_id in ids])
