"""The rows of an App's tables, in a form that either database can give and take.

A value travels as SQLite stores it, which PostgreSQL's COPY can read too. So JSON is its text, a
time is text in UTC, and SQLite gets back exactly what it gave.
"""

import base64
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
import sqlalchemy as sa

from phaseboard.contracts.errors import Misconfigured

_PORTABLE = (
    sa.String, sa.Integer, sa.Boolean, sa.JSON, sa.LargeBinary, sa.Numeric, sa.Float, sa.Date,
    sa.DateTime, sa.Time, sa.Uuid,
)  # fmt: skip

# Each gives a table's name, a statement that drops one of its rules, and one that makes it again.
_SQLITE_RULES = """
SELECT tbl_name, printf('DROP TRIGGER "%w"', name), sql FROM sqlite_master WHERE type = 'trigger'
"""
_POSTGRES_RULES = """
SELECT relname, format('ALTER TABLE %I DROP CONSTRAINT %I', relname, conname),
    format('ALTER TABLE %I ADD CONSTRAINT %I %s', relname, conname, pg_get_constraintdef(c.oid))
FROM pg_constraint c JOIN pg_class t ON t.oid = conrelid
WHERE contype = 'f' AND pg_table_is_visible(t.oid)
UNION ALL
SELECT relname, format('DROP TRIGGER %I ON %I', tgname, relname), pg_get_triggerdef(g.oid)
FROM pg_trigger g JOIN pg_class t ON t.oid = tgrelid
WHERE NOT tgisinternal AND pg_table_is_visible(t.oid)
"""


def reflect(conn: sa.Connection, name: str) -> sa.Table:
    """The table's stored columns. Refuses one whose values a backup could not give back."""
    found = [each for each in sa.inspect(conn).get_columns(name) if not each.get("computed")]
    for each in found if conn.dialect.name == "postgresql" else ():
        if not isinstance(each["type"], _PORTABLE):
            raise Misconfigured(
                "column_type",
                f"A backup cannot hold {name}.{each['name']}, which is of the type "
                f"{type(each['type']).__name__}. Migrate it to text, JSON, a number, a boolean, "
                "binary, a date, a time or a UUID.",
            )
    return sa.Table(name, sa.MetaData(), *(sa.Column(each["name"], each["type"]) for each in found))


def read(conn: sa.Connection, table: sa.Table, at_once: int) -> Iterator[list[Any]]:
    postgres = conn.dialect.name == "postgresql"
    # With no type, SQLAlchemy leaves each value as the driver gave it.
    columns = (
        sa.cast(sa.column(each.name), sa.Text)
        if postgres and isinstance(each.type, sa.JSON)
        else sa.column(each.name)
        for each in table.c
    )
    for row in conn.execute(
        sa.select(*columns).select_from(table).execution_options(yield_per=at_once)
    ):
        yield [_encode(value) for value in row]


def insert(conn: sa.Connection, name: str, columns: Sequence[str], rows: list[list[Any]]) -> None:
    quote, sqlite = conn.dialect.identifier_preparer.quote_identifier, conn.dialect.name == "sqlite"
    target, driver = f"{quote(name)} ({', '.join(map(quote, columns))})", _driver(conn)
    try:
        values = [[_decode(value, sqlite) for value in row] for row in rows]
        if sqlite:
            marks = ", ".join("?" * len(columns))
            driver.executemany(f"INSERT INTO {target} VALUES ({marks})", values)
            return
        driver.execute("SET LOCAL timezone = 'UTC'")
        with driver.cursor().copy(f"COPY {target} FROM STDIN") as copy:
            for row in values:
                copy.write_row(row)
    except (conn.dialect.loaded_dbapi.Error, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise Misconfigured(
            "rows_refused",
            f"This database does not take the backup's rows of {name}: {cause}. Nothing was "
            "restored. Use the kind of database, and the migrations, that it was made with.",
        ) from None


@contextmanager
def replacing(conn: sa.Connection, names: Collection[str]) -> Iterator[None]:
    """Empty these tables of what their migrations put there, for rows that come in any order.

    Their triggers and foreign keys are set aside meanwhile, as the rows have been through them.
    """
    query = _SQLITE_RULES if conn.dialect.name == "sqlite" else _POSTGRES_RULES
    rules = [rule for rule in conn.execute(sa.text(query)) if rule[0] in names]
    for _, drop, _ in rules:
        _driver(conn).execute(drop)
    for name in names:
        conn.execute(sa.table(name).delete())
    yield
    for _, _, create in rules:
        _driver(conn).execute(create)


class Counter(msgspec.Struct):
    """The last number that a column which counts by itself gave out. Its row may be gone."""

    table: str
    column: str
    last: int


def read_counters(conn: sa.Connection, names: Iterable[str]) -> list[Counter]:
    sqlite = conn.dialect.name == "sqlite"
    return [
        Counter(name, column, last)
        for name in names
        for column, sequence in _sequences(conn, name).items()
        if (
            last := conn.scalar(
                sa.text("SELECT seq FROM sqlite_sequence WHERE name = :name")
                if sqlite
                else sa.text("SELECT pg_sequence_last_value(CAST(:name AS regclass))"),
                {"name": sequence},
            )
        )
    ]


def resume_counters(conn: sa.Connection, names: Iterable[str], counters: list[Counter]) -> None:
    given_out = {(each.table, each.column): each.last for each in counters}
    for name in names:
        for column, sequence in _sequences(conn, name).items():
            highest = sa.select(sa.func.max(sa.column(column, sa.BigInteger))).select_from(
                sa.table(name)
            )
            last = max(given_out.get((name, column), 0), conn.scalar(highest) or 0)
            values = {"name": sequence, "last": last}
            if conn.dialect.name == "sqlite":
                conn.execute(sa.text("DELETE FROM sqlite_sequence WHERE name = :name"), values)
                conn.execute(sa.text("INSERT INTO sqlite_sequence VALUES (:name, :last)"), values)
            elif last:
                conn.execute(sa.text("SELECT setval(CAST(:name AS regclass), :last)"), values)


def _sequences(conn: sa.Connection, name: str) -> dict[str, str]:
    """By column. SQLite keeps one only under AUTOINCREMENT, and else goes on from the highest."""
    query = (
        "SELECT c.name, t.name FROM sqlite_master t, pragma_table_info(t.name) c"
        " WHERE t.name = :name AND c.pk AND t.sql LIKE '% AUTOINCREMENT%'"
        if conn.dialect.name == "sqlite"
        else "SELECT attname, pg_get_serial_sequence(quote_ident(:name), attname) FROM pg_attribute"
        " WHERE attrelid = CAST(quote_ident(:name) AS regclass) AND attnum > 0 AND NOT attisdropped"
    )
    found = conn.execute(sa.text(query), {"name": name})
    return {column: sequence for column, sequence in found if sequence}


def _driver(conn: sa.Connection) -> Any:
    return conn.connection.driver_connection


def _encode(value: object) -> object:
    """What JSON has no exact form for goes in an object that names its kind."""
    if value is None or isinstance(value, str | int):
        return value
    match value:
        case bytes():
            return {"bytes": value}
        case Decimal():
            return {"number": str(value)}
        case float() if not math.isfinite(value):
            return {"number": str(Decimal(value))}
        case datetime():
            in_utc = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
            return in_utc.isoformat(" ", "microseconds")
        case time():
            return value.isoformat("microseconds")
        case date():
            return value.isoformat()
        case UUID():
            return value.hex
    return value


def _decode(value: Any, sqlite: bool) -> object:
    if not isinstance(value, dict):
        return value
    if "bytes" in value:
        return base64.b64decode(value["bytes"])
    number = Decimal(value["number"])
    if not sqlite:
        return number
    if number.is_finite() and abs(number) < 2**63 and number == int(number):
        return int(number)
    if Decimal(repr(float(number))) != number:
        raise ValueError(f"SQLite cannot hold the number {number} exactly")
    return float(number)
