"""A backup file: one snapshot of SQL, which either database can write and either can load.

It is gzipped JSON lines: a header, pages of rows, and last a keyed digest of all that came before.
"""

import base64
import gzip
import hmac
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec
import sqlalchemy as sa

from phaseboard.contracts.errors import Invalid, Misconfigured
from phaseboard.storage import rows, schema

FORMAT = 1
PAGE_BYTES = 2**20
# Several times the largest row, so that a forged file cannot take all memory.
MAX_LINE_BYTES = 128 * 2**20
_MAGIC = b"phaseboard backup\n"
_LEFT_OUT = ("alembic_version", "sessions")  # whoever was signed in signs in again


class Header(msgspec.Struct):
    revision: str
    taken_ms: int
    key_check: str
    audit_key: str | None = None
    demo: bool = False
    format: int = FORMAT


class _Page(msgspec.Struct):
    table: str
    columns: list[str]
    rows: list[list[Any]]


def write(conn: sa.Connection, file: IO[bytes], header: Header, secret: bytes) -> Counter[str]:
    """`conn` must be a snapshot. Returns the number of rows of each table."""
    counts, signature = Counter[str](), hmac.new(secret, digestmod="sha256")
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed:

        def put(value: object) -> None:
            line = msgspec.json.encode(value) + b"\n"
            signature.update(line)
            packed.write(line)

        packed.write(_MAGIC)
        put(header)
        for name, table in tables_at(header.revision).items():
            columns, counts[name] = [str(column.name) for column in table.c], 0
            for page in _pages(conn, table):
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


def load(conn: sa.Connection, path: Path, header: Header) -> Counter[str]:
    """Fill an empty database from a checked file, and bring it up to today's format."""
    ours = tables_at(header.revision)
    if taken := sorted(set(sa.inspect(conn).get_table_names()) & {*ours, *_LEFT_OUT}):
        message = f"The database already has the table {taken[0]}. Restore into an empty one."
        raise Misconfigured("not_empty", message)
    schema.upgrade(conn, header.revision)
    counts, lines = Counter[str](), _lines(path)
    next(lines)
    for line in lines:
        if line.startswith(b"{"):
            page = msgspec.json.decode(line, type=_Page)
            _insert(conn, ours[page.table], page)
            counts[page.table] += len(page.rows)
    schema.migrate(conn)
    return counts


def tables_at(revision: str) -> dict[str, sa.Table]:
    """The tables of a format, as its migrations make them, so an old backup needs no old code."""
    found, scratch = sa.MetaData(), sa.create_engine("sqlite://")
    with scratch.begin() as conn:
        schema.upgrade(conn, revision)
        found.reflect(conn)
    scratch.dispose()
    return {str(each.name): each for each in found.sorted_tables if each.name not in _LEFT_OUT}


def others(conn: sa.Connection, counts: Counter[str]) -> list[str]:
    """The database's tables that are not phaseboard's, given what `write` returned."""
    return sorted(set(sa.inspect(conn).get_table_names()) - {*counts, *_LEFT_OUT})


def _pages(conn: sa.Connection, table: sa.Table) -> Iterator[list[msgspec.Raw]]:
    page, size = list[msgspec.Raw](), 0
    at_once = 4 if _binary(table) else 200
    for row in conn.execute(sa.select(table).execution_options(yield_per=at_once)):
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
