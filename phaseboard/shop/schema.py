"""The shop's schema, and what it does after a restore."""

from functools import cache
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from phaseboard.ext.sql import RestoreHook, Schema
from phaseboard.shop.fulfillment.restoring import hold_open_orders
from phaseboard.shop.migrations import books
from phaseboard.shop.migrations.first_tables import create_tables
from phaseboard.shop.migrations.provider import follow_provider
from phaseboard.shop.migrations.tracking import correct_tracking

if TYPE_CHECKING:
    from alembic.operations import Operations


@cache  # so that two Apps of one shop have equal schemas
def shop_schema(zone: ZoneInfo) -> Schema:
    def keep_books(op: "Operations") -> None:
        books.keep_books(zone, op)

    return Schema("shop", [create_tables, follow_provider, correct_tracking, keep_books])


def parts(zone: ZoneInfo) -> list[Schema | RestoreHook]:
    return [shop_schema(zone), RestoreHook(hold_open_orders)]
