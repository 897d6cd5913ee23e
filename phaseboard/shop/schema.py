"""The shop's schema, and what it does after a restore."""

from phaseboard.ext.sql import RestoreHook, Schema
from phaseboard.shop import migrations
from phaseboard.shop.fulfillment.restoring import hold_open_orders
from phaseboard.shop.settings import ShopSettings

SCHEMA = Schema("shop", [migrations.create_tables])


def parts(settings: ShopSettings) -> list[Schema | RestoreHook]:
    return [SCHEMA, RestoreHook(hold_open_orders)]
