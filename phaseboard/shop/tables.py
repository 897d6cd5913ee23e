"""Each feature has its own tables. The order of locks is in orders/tables.py."""

from phaseboard.shop.inventory.tables import products

__all__ = ["products"]
