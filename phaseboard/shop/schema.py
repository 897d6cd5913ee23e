"""The shop's schema, and what it does after a restore."""

from phaseboard.ext.sql import RestoreHook, Schema
from phaseboard.shop.fulfillment.restoring import hold_open_orders
from phaseboard.shop.migrations.first_tables import create_tables
from phaseboard.shop.migrations.provider import follow_provider

SCHEMA = Schema("shop", [create_tables, follow_provider])
PARTS = (SCHEMA, RestoreHook(hold_open_orders))
