"""Adds records of text and whole numbers to the tables that only grow, such as the audit log.

They hold JSON, which `rows` would wrap in JSON again. PostgreSQL is quicker to split one text for
each column. COPY is no choice: no timeout frees the locks of a client that freezes during one.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
import sqlalchemy as sa

from phaseboard.storage import rows
from phaseboard.storage.database import execute

_SEPARATOR = "\x1f"  # which JSON never holds

Records = Sequence[msgspec.Struct]


def append(conn: sa.Connection, into: sa.Table, records: Records) -> None:
    if columns := _columns(conn, records):
        execute(conn, _insert(into, records[0].__struct_fields__), *columns)
    else:
        rows.insert(conn, into, records)


def append_new(conn: sa.Connection, into: sa.Table, records: Records) -> list[Any]:
    """Like `rows.insert_counted`."""
    if not (columns := _columns(conn, records)):
        return rows.insert_counted(conn, into, records)
    skip = f' ON CONFLICT DO NOTHING RETURNING "{into.primary_key.columns[0].name}"'
    written = execute(conn, _insert(into, records[0].__struct_fields__) + skip, *columns)
    return [key for (key,) in written]


def _columns(conn: sa.Connection, records: Records) -> list[str] | None:
    """None if they would not split into the same values again, as a lone "" does not."""
    if conn.dialect.name != "postgresql" or len(records) < 2:
        return None
    by_column = zip(*map(msgspec.structs.astuple, records), strict=True)
    columns = [_SEPARATOR.join(map(str, values)) for values in by_column]
    return columns if all(text.count(_SEPARATOR) < len(records) for text in columns) else None


@cache
def _insert(into: sa.Table, names: tuple[str, ...]) -> str:
    casts = ("::bigint" if into.c[name].type.python_type is int else "" for name in names)
    values = (f"unnest(string_to_array(%s, chr({ord(_SEPARATOR)}))){cast}" for cast in casts)
    columns = ", ".join(f'"{name}"' for name in names)
    return f'INSERT INTO "{into.name}" ({columns}) SELECT {", ".join(values)}'
