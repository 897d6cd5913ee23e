"""Many rows in one statement.

A batch travels as one JSON parameter. The statement is then the same for any number of rows, so
it is compiled and planned once, and no driver converts values one by one.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Generic, TypeVar

import msgspec
import sqlalchemy as sa

from phaseboard.storage.database import execute

# A record is a msgspec.Struct whose fields are named after some of a table's columns.
R = TypeVar("R", bound=msgspec.Struct)
Rows = Sequence[msgspec.Struct] | Sequence[Mapping[str, Any]]

metadata = sa.MetaData()
# Keys compare by bytes: faster than a locale, and in the same order on both databases.
Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_READERS: dict[type, Callable[[Any], Any]] = {sa.Boolean: bool, sa.JSON: msgspec.json.decode}


def table(name: str, *parts: sa.schema.SchemaItem, **options: Any) -> sa.Table:
    """Declare a table for queries. A migration creates it.

    claims = table("claims", column("id", Key, primary_key=True), column("cents", sa.BigInteger))
    """
    if name in metadata.tables:  # a module imported again, or an App that runs elsewhere
        metadata.remove(metadata.tables[name])
    return sa.Table(name, metadata, *parts, **options)


def column(name: str, kind: Any, **options: Any) -> sa.Column[Any]:
    """A column that is NOT NULL and never counts by itself, unless `options` say otherwise."""
    options = {"nullable": False, "autoincrement": False} | options
    return sa.Column(name, kind, **options)


def insert(conn: sa.Connection, into: sa.Table, rows: Rows) -> None:
    """Insert any number of rows in one statement. All must name the same columns."""
    _write(conn, into, rows, "")


def insert_new(conn: sa.Connection, into: sa.Table, rows: Rows) -> set[Any]:
    """Insert the rows whose keys are free, and return the first key column of those.

    if not insert_new(conn, receipts, [Receipt(id, cents)]): ...  # it was there already
    """
    return set(insert_counted(conn, into, rows))


def insert_counted(conn: sa.Connection, into: sa.Table, rows: Rows) -> list[Any]:
    """Like `insert_new`, with an item for each row, for keys of several columns."""
    return [key for (key,) in _write(conn, into, rows, "skip")]


def upsert(conn: sa.Connection, into: sa.Table, rows: Rows) -> None:
    """Insert each row or, where its key is taken, set the columns that the first row names."""
    _write(conn, into, rows, "update")


def accumulate(conn: sa.Connection, into: sa.Table, rows: Rows) -> None:
    """Insert each row or, where its key is taken, add its numbers to those stored."""
    _write(conn, into, rows, "add")


def among(conn: sa.Connection, key: sa.ColumnElement[Any], values: Iterable[str]) -> Any:
    """`key IN (values)`, for any number of values."""
    return _among(conn.dialect.name, key, sa.bindparam(None, _json(list(values)), sa.Text))


def load(
    conn: sa.Connection,
    kind: type[R],
    key: sa.Column[Any],
    values: Iterable[str],
    *,
    lock: bool = False,
) -> list[R]:
    """The rows whose `key` is among `values`, as records. Only the record's columns are read.

        [claim] = load(conn, Claim, claims.c.id, ["c7"])

    With `lock`, they are locked in key order until the transaction ends, so none deadlock.
    """
    if not (values := list(values)):
        return []
    statement, _, readers = _select(conn.dialect.name, key, kind.__struct_fields__, lock)
    found = [kind(*row) for row in execute(conn, statement, _json(values))]
    for name, read in readers:
        for record in found:
            if (value := getattr(record, name)) is not None:
                setattr(record, name, read(value))
    return found


def existing(conn: sa.Connection, key: sa.Column[Any], values: Iterable[str]) -> set[str]:
    """Those of `values` that some row has as its `key`."""
    statement, _, _ = _select(conn.dialect.name, key, (key.name,), False)
    return {value for (value,) in execute(conn, statement, _json(list(values)))}


def highest(
    conn: sa.Connection, key: sa.Column[Any], number: sa.Column[Any], values: Iterable[str]
) -> dict[str, int]:
    """For each of `values` that some row has as its `key`, the highest `number` of those rows."""
    if not (values := list(values)):
        return {}
    top = f'SELECT max("{number.name}") FROM "{key.table.name}" WHERE "{key.name}" = given.value'
    given = (
        "json_each(?)" if conn.dialect.name == "sqlite" else "json_array_elements_text(%s::json)"
    )
    found = execute(conn, f"SELECT given.value, ({top}) FROM {given} AS given", _json(values))
    return {value: most for value, most in found if most is not None}


def select(conn: sa.Connection, kind: type[R], query: sa.Select[Any]) -> list[R]:
    """What a query finds, as records. Of the query's columns, only the record's are read.

    select(conn, Claim, sa.select(claims).where(claims.c.cents > 10_000))
    """
    columns = (query.selected_columns[name] for name in kind.__struct_fields__)
    chosen = query.with_only_columns(*columns, maintain_column_froms=True)
    return [kind(*row) for row in conn.execute(chosen)]


class LockedRows(Generic[R]):
    """Rows of one table, locked for a transaction, changed in memory and written back together.

        stock = LockedRows(conn, Product, products.c.sku, ["MUG"])
        if mug := stock.get("MUG"):
            mug.on_hand += 5
            stock.put(mug)
        stock.save()

    A row that does not exist cannot be locked. If two transactions both add it, one fails on
    the primary key and `Database.write` runs it again.
    """

    def __init__(
        self, conn: sa.Connection, kind: type[R], key: sa.Column[Any], values: Iterable[str]
    ) -> None:
        self._conn, self._table, self._key = conn, key.table, key.name
        found = load(conn, kind, key, set(values), lock=True)
        self.rows: dict[str, R] = {getattr(row, key.name): row for row in found}
        self._added: dict[str, R] = {}
        self._changed: dict[str, R] = {}

    def get(self, key: str) -> R | None:
        """The row as this transaction sees it, if it was asked for and exists."""
        return self.rows.get(key)

    def put(self, row: R) -> None:
        """Add a row, or say that one from `get` has changed."""
        key = getattr(row, self._key)
        stored = key in self.rows and key not in self._added
        (self._changed if stored else self._added)[key] = self.rows[key] = row

    def save(self) -> None:
        """Write all that was put."""
        insert(self._conn, self._table, [self._added[key] for key in sorted(self._added)])
        upsert(self._conn, self._table, list(self._changed.values()))
        self._added, self._changed = {}, {}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _write(conn: sa.Connection, into: sa.Table, rows: Rows, conflict: str) -> list[Any]:
    if not rows:
        return []
    first = rows[0]
    columns = first.__struct_fields__ if isinstance(first, msgspec.Struct) else tuple(first)
    return execute(conn, _insert(conn.dialect.name, into, columns, conflict), _json(rows))


@cache
def _insert(dialect: str, into: sa.Table, columns: tuple[str, ...], conflict: str) -> str:
    names = [f'"{into.c[name].name}"' for name in columns]
    keys = [f'"{key.name}"' for key in into.primary_key]
    if dialect == "sqlite":
        values = ", ".join(f"json_extract(value, '$.{name}')" for name in columns)
        source = f"{values} FROM json_each(?) WHERE true"
    else:
        source = f'{", ".join(names)} FROM json_populate_recordset(NULL::"{into.name}", %s::json)'
    statement = f'INSERT INTO "{into.name}" ({", ".join(names)}) SELECT {source}'
    if conflict == "skip":
        return f"{statement} ON CONFLICT DO NOTHING RETURNING {keys[0]}"
    if conflict:
        changes = ", ".join(
            f"{name} = excluded.{name}" + (f' + "{into.name}".{name}' if conflict == "add" else "")
            for name in names
            if name not in keys
        )
        return f"{statement} ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {changes}"
    return statement


@cache
def _select(
    dialect: str, key: sa.Column[Any], columns: tuple[str, ...], lock: bool
) -> tuple[str, list[str], list[tuple[str, Callable[[Any], Any]]]]:
    """The statement, its columns' names, and how to read those that SQLite has no type for."""
    chosen = [key.table.c[name] for name in columns] or list(key.table.c)
    sqlite = dialect == "sqlite"
    values = sa.literal_column("?" if sqlite else "$VALUES", sa.Text)
    query = sa.select(*chosen).where(_among(dialect, key, values))
    if lock and not sqlite:
        query = query.order_by(key).with_for_update()
    compiled = query.compile(dialect=sa.dialects.registry.load(dialect)())
    readers = [(c.name, _READERS[type(c.type)]) for c in chosen if type(c.type) in _READERS]
    statement = str(compiled).replace("$VALUES", "%s")
    return statement, [c.name for c in chosen], readers if sqlite else []


def _among(dialect: str, key: sa.ColumnElement[Any], values: sa.ColumnElement[Any]) -> Any:
    if dialect == "sqlite":
        return key.in_(sa.select(sa.func.json_each(values).table_valued("value").c.value))
    elements = sa.select(sa.func.json_array_elements_text(sa.cast(values, sa.JSON)))
    return key == sa.any_(sa.func.array(elements.scalar_subquery()))
