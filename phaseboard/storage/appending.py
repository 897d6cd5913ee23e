"""Adds records of text and whole numbers to the tables that only grow, such as the audit log.

PostgreSQL takes many of them by COPY, in half the time that `rows` needs to send them as JSON.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from phaseboard.storage import rows
from phaseboard.storage.database import execute, on_driver

# Fewer would not repay COPY's further round trips.
COPY_ROWS = 32
_TYPES = {sa.Integer: "int4", sa.BigInteger: "int8", sa.Text: "text"}


def append(conn: sa.Connection, into: sa.Table, records: Sequence[msgspec.Struct]) -> None:
    (_copy if _is_copied(conn, records) else rows.insert)(conn, into, records)


def append_new(conn: sa.Connection, into: sa.Table, records: Sequence[msgspec.Struct]) -> list[Any]:
    """Like `rows.insert_counted`, for keys that are seldom taken."""
    if _is_copied(conn, records):
        execute(conn, "SAVEPOINT appending")
        try:
            _copy(conn, into, records)
        except sa.exc.IntegrityError:
            execute(conn, "ROLLBACK TO appending")
        else:
            key = into.primary_key.columns[0].name
            return [getattr(record, key) for record in records]
    return rows.insert_counted(conn, into, records)


def _is_copied(conn: sa.Connection, records: Sequence[msgspec.Struct]) -> bool:
    return len(records) >= COPY_ROWS and conn.dialect.name == "postgresql"


def _copy(conn: sa.Connection, into: sa.Table, records: Sequence[msgspec.Struct]) -> None:
    names = records[0].__struct_fields__
    columns = ", ".join(f'"{name}"' for name in names)
    statement = f'COPY "{into.name}" ({columns}) FROM STDIN (FORMAT BINARY)'
    with on_driver(conn, statement) as driver, driver.cursor().copy(statement) as copy:
        copy.set_types([_TYPES[type(into.c[name].type)] for name in names])
        for values in map(msgspec.structs.astuple, records):
            copy.write_row(values)
