"""An App's own tables, and reading and writing them many rows at a time."""

from phaseboard.storage.paging import Page, every_page, page_by_key
from phaseboard.storage.rows import (
    Key,
    LockedRows,
    among,
    column,
    existing,
    insert,
    insert_new,
    load,
    select,
    table,
    upsert,
)

__all__ = [
    "Key",
    "LockedRows",
    "Page",
    "among",
    "column",
    "every_page",
    "existing",
    "insert",
    "insert_new",
    "load",
    "page_by_key",
    "select",
    "table",
    "upsert",
]
