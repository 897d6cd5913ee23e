"""The shop's schema, and what it does after a restore."""

from phaseboard.ext.sql import RestoreHook, Schema
from phaseboard.shop import migrations
from phaseboard.shop.fulfillment.restoring import hold_open_orders

SCHEMA = Schema("shop", [migrations.create_tables])
PARTS = (SCHEMA, RestoreHook(hold_open_orders))
