"""Orders and products from files, and from the payloads of Shopify and WooCommerce."""

from phaseboard.shop.imports.files.options import Options
from phaseboard.shop.imports.files.order_file import Entry, OrderFile, read_orders
from phaseboard.shop.imports.files.products import (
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
