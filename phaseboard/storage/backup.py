"""A backup file: one snapshot of SQL, which either database can write and either can load.

It is gzipped JSON lines: a header, pages of rows, and last a keyed digest of all that came before.
"""

import base64
import gzip
import hmac
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import msgspec
import sqlalchemy as sa

from phaseboard.contracts.errors import Invalid, Misconfigured
from phaseboard.storage import app_rows, app_schemas, rows, schema
from phaseboard.storage.app_schemas import Schema, StoredSchema

FORMAT = 1
PAGE_BYTES = 2**20
# Several times the largest row, so that a forged file cannot take all memory.
MAX_LINE_BYTES = 128 * 2**20
_MAGIC = b"phaseboard backup\n"
# The header stands for the first two, and whoever was signed in signs in again.
_LEFT_OUT = ("alembic_version", "app_schemas", "sessions")


class Header(msgspec.Struct):
    revision: str
    taken_ms: int
    key_check: str
    audit_key: str | None = None
    demo: bool = False
    format: int = FORMAT
    schemas: list[StoredSchema] = []
    counters: list[app_rows.Counter] = []

    @property
    def app_tables(self) -> list[str]:
        return [name for stored in self.schemas for name in stored.tables]


class _Page(msgspec.Struct):
    table: str
    columns: list[str]
    rows: list[list[Any]]


def write(conn: sa.Connection, file: IO[bytes], header: Header, secret: bytes) -> Counter[str]:
    """`conn` must be a snapshot. Returns the number of rows of each table."""
    header = msgspec.structs.replace(header, schemas=list(app_schemas.read(conn).values()))
    present = filter(sa.inspect(conn).has_table, header.app_tables)
    of_apps = {name: app_rows.reflect(conn, name) for name in present}
    header.counters = app_rows.read_counters(conn, of_apps)
    counts, signature = Counter[str](), hmac.new(secret, digestmod="sha256")
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed:

        def put(value: object) -> None:
            line = msgspec.json.encode(value) + b"\n"
            signature.update(line)
            packed.write(line)

        packed.write(_MAGIC)
        put(header)
        for name, table in (tables_at(header.revision) | of_apps).items():
            columns, counts[name] = [str(column.name) for column in table.c], 0
            read = app_rows.read if name in of_apps else _read
            for page in _pages(read(conn, table, 4 if _binary(table) else 200)):
                put({"table": name, "columns": columns, "rows": page})
                counts[name] += len(page)
        put(signature.hexdigest())
    return counts


def read_header(path: Path) -> Header:
    try:
        fields = msgspec.json.decode(next(_lines(path), b""), type=dict[str, Any])
        if fields.get("format", 0) > FORMAT or fields.get("revision", "") > schema.REVISIONS[-1]:
            message = f"{path} was made by a newer phaseboard. Upgrade before you restore it."
            raise Misconfigured("newer_data", message)
        return msgspec.convert(fields, Header)
    except (msgspec.MsgspecError, TypeError):
        raise _damaged(path, "its header cannot be read") from None


def check(path: Path, secret: bytes) -> None:
    """Read the whole file, and raise unless it is as it was written."""
    signature, last = hmac.new(secret, digestmod="sha256"), b""
    for line in _lines(path):
        signature.update(last)
        last = line
    if not hmac.compare_digest(last, f'"{signature.hexdigest()}"\n'.encode()):
        raise _damaged(path, "its content is not what was written")


def load(
    conn: sa.Connection, path: Path, header: Header, schemas: Sequence[Schema]
) -> Counter[str]:
    """Fill an empty database from a checked file, and migrate it. Run it by `Database.alter`."""
    ours, of_apps = tables_at(header.revision), header.app_tables
    if taken := sorted(set(sa.inspect(conn).get_table_names()) & {*ours, *of_apps, *_LEFT_OUT}):
        message = f"The database already has the table {taken[0]}. Restore into an empty one."
        raise Misconfigured("not_empty", message)
    schema.upgrade(conn, header.revision)
    _recreate(conn, header, schemas)
    counts, lines = Counter[str](), _lines(path)
    next(lines)
    with app_rows.replacing(conn, of_apps):
        for line in lines:
            if line.startswith(b"{"):
                page = msgspec.json.decode(line, type=_Page)
                if page.table in ours:
                    _insert(conn, ours[page.table], page)
                else:
                    app_rows.insert(conn, page.table, page.columns, page.rows)
                counts[page.table] += len(page.rows)
    app_rows.resume_counters(conn, of_apps, header.counters)
    schema.migrate(conn, schemas)
    _require_declared(app_schemas.read(conn).values(), schemas)  # format 0001 gains one by now
    return counts


def tables_at(revision: str) -> dict[str, sa.Table]:
    """The engine's tables in a format, made by its migrations, so it needs no old code."""
    found, scratch = sa.MetaData(), sa.create_engine("sqlite://")
    with scratch.begin() as conn:
        schema.upgrade(conn, revision)
        found.reflect(conn)
    scratch.dispose()
    return {str(each.name): each for each in found.sorted_tables if each.name not in _LEFT_OUT}


def others(conn: sa.Connection, counts: Counter[str]) -> list[str]:
    """The tables that are neither the engine's nor a schema's, given what `write` returned."""
    return sorted(set(sa.inspect(conn).get_table_names()) - {*counts, *_LEFT_OUT})


def _recreate(conn: sa.Connection, header: Header, schemas: Sequence[Schema]) -> None:
    """Make each schema's tables as they were when the backup was taken."""
    _require_declared(header.schemas, schemas)
    backed_up = {stored.name: stored for stored in header.schemas}
    for name, declared in app_schemas.by_name(schemas).items():
        if stored := backed_up.get(name):
            app_schemas.require_known(declared, stored, "The backup")
            as_then = Schema(name, declared.migrations[: stored.version])
            app_schemas.apply(conn, as_then, StoredSchema(name), stored.workflows)
    if missing := sorted(set(header.app_tables) - set(sa.inspect(conn).get_table_names())):
        raise Misconfigured(
            "schema_changed",
            f"The backup has the table {missing[0]}, which its App's migrations do not make. "
            "Restore with the migrations that it was made with. Nothing was restored.",
        )


def _require_declared(stored: Iterable[StoredSchema], schemas: Sequence[Schema]) -> None:
    if missing := sorted({each.name for each in stored} - {each.name for each in schemas}):
        raise Misconfigured(
            "app_not_loaded",
            f"The backup has the tables of the schema {missing[0]!r}, which no loaded App "
            "declares. Name its App with --app or, if it is the built-in one, leave out "
            "--no-orders. Nothing was restored.",
        )


def _read(conn: sa.Connection, table: sa.Table, at_once: int) -> Iterable[Sequence[Any]]:
    return conn.execute(sa.select(table).execution_options(yield_per=at_once))


def _pages(found: Iterable[Sequence[Any]]) -> Iterator[list[msgspec.Raw]]:
    page, size = list[msgspec.Raw](), 0
    for row in found:
        page.append(msgspec.Raw(text := msgspec.json.encode(tuple(row))))
        if (size := size + len(text)) > PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page


def _insert(conn: sa.Connection, table: sa.Table, page: _Page) -> None:
    found = [dict(zip(page.columns, row, strict=True)) for row in page.rows]
    if not (binary := _binary(table)):
        return rows.insert(conn, table, found)
    for row in found:
        decoded = {name: base64.b64decode(row[name]) for name in binary if row[name] is not None}
        conn.execute(table.insert(), row | decoded)
    return None


def _binary(table: sa.Table) -> list[str]:
    return [column.name for column in table.c if isinstance(column.type, sa.LargeBinary)]


def _lines(path: Path) -> Iterator[bytes]:
    with gzip.open(path) as packed:
        begun = False
        try:
            begun = packed.read(len(_MAGIC)) == _MAGIC
            while begun and (line := packed.readline(MAX_LINE_BYTES)):
                yield line
        except EOFError:
            raise _damaged(path, "it is cut short") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            if begun:
                raise _damaged(path, str(error)) from None
        if not begun:
            raise Invalid("not_a_backup", f"{path} is not a file that `phaseboard backup` wrote.")


def _damaged(path: Path, how: str) -> Invalid:
    return Invalid("damaged_backup", f"{path} is damaged: {how}. Nothing was restored.")
