"""The tracking numbers that a shipment has had, and the orders that may be given none."""

from typing import TYPE_CHECKING

import sqlalchemy as sa

from phaseboard.ext.sql import Key, column

if TYPE_CHECKING:
    from alembic.operations import Operations


def correct_tracking(op: "Operations") -> None:
    op.add_column("shipments", column("former_tracking", sa.JSON, nullable=True))
    op.create_table("erased_orders", column("id", Key, primary_key=True))
    op.execute(
        "INSERT INTO erased_orders (id) SELECT DISTINCT substr(key, 7) FROM audit "
        "WHERE substr(key, 1, 6) = 'order/' AND erased_digest IS NOT NULL"
    )
