"""An App's own tables with their migrations, and reading and writing them many rows at a time."""

from phaseboard.blackboard.restored import RestoreHook
from phaseboard.storage.app_schemas import Schema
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
    "RestoreHook",
    "Schema",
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
