"""Orders and products from files, and from the payloads of Shopify and WooCommerce."""

from phaseboard.orders.files.options import Options
from phaseboard.orders.files.order_file import Entry, OrderFile, read_orders
from phaseboard.orders.files.products import (
    Draft,
    ProductEntry,
    ProductFile,
    draft_catalog,
    read_products,
    write_catalog,
)

__all__ = [
    "Draft",
    "Entry",
    "Options",
    "OrderFile",
    "ProductEntry",
    "ProductFile",
    "draft_catalog",
    "read_orders",
    "read_products",
    "write_catalog",
]
