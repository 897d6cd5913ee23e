"""Walks each partition's hash chain, and says what was done to the first row that breaks it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from phaseboard.blackboard import audit, tables
from phaseboard.contracts.errors import Invalid

_HEAD = re.compile(r"([0-9]{1,9}):([0-9]{1,18}):([0-9a-f]{64})")
_log = tables.audit.c


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    partition: int | None = None
    row: int | None = None
    case: str | None = None


@dataclass(frozen=True)
class Head:
    """A partition's last row at some moment. Kept elsewhere, it pins every row up to that one."""

    partition: int
    row: int
    mac: str

    def __str__(self) -> str:
        return f"{self.partition}:{self.row}:{self.mac}"

    @classmethod
    def parse(cls, text: str) -> "Head":
        if not (found := _HEAD.fullmatch(text)):
            message = f"{text[:100]!r} is not a head as `phaseboard audit head` prints it."
            raise Invalid("bad_head", message)
        return cls(int(found[1]), int(found[2]), found[3])


def stream(conn: sa.Connection, query: sa.Select[Any]) -> Iterator[sa.Row[Any]]:
    """In bounded memory. `conn` must be in a transaction."""
    with conn.execute(query.execution_options(yield_per=200)) as result:
        yield from result


def heads(conn: sa.Connection) -> list[Head]:
    last = sa.select(*_log["partition", "seq", "mac"]).order_by(_log.seq.desc()).limit(1)
    return [
        Head(*row)
        for partition in _partitions(conn)
        for row in conn.execute(last.where(_log.partition == partition))
    ]


def check_chains(conn: sa.Connection, secret: bytes) -> Iterator[Finding]:
    """At most one finding for each partition."""
    for partition in _partitions(conn):
        if finding := _first_break(conn, secret, partition):
            yield finding


def check_head(conn: sa.Connection, kept: Head) -> Iterator[Finding]:
    mac = conn.scalar(sa.select(_log.mac).filter_by(partition=kept.partition, seq=kept.row))
    if mac != kept.mac:
        state = "is no longer there" if mac is None else "is now another row"
        cause = "The log was cut, rewritten or restored from an older backup."
        what = f"is a head that you kept, and {state}. {cause}"
        yield at_row("head_missing", kept.partition, kept.row, what)


def at_row(code: str, partition: int, row: int, what: str, case: str | None = None) -> Finding:
    about = f" ({case})" if case else ""
    return Finding(code, f"Row {row} of partition {partition}{about} {what}", partition, row, case)


def _partitions(conn: sa.Connection) -> list[int]:
    both = sa.union(sa.select(tables.partitions.c.partition), sa.select(_log.partition))
    return sorted(conn.scalars(both))


def _rows(conn: sa.Connection, partition: int) -> Iterator[sa.Row[Any]]:
    return stream(conn, sa.select(tables.audit).filter_by(partition=partition).order_by(_log.seq))


def _content(row: sa.Row[Any]) -> str:
    return str(row.erased_digest or audit.digest(str(row.entries).encode()))


def _first_break(conn: sa.Connection, secret: bytes, partition: int) -> Finding | None:
    count, sealed = 0, ""
    for row in _rows(conn, partition):
        count += 1
        if audit.chain(secret, sealed, partition, row.key, _content(row)) != row.mac:
            code, what = _diagnose(conn, secret, row, sealed, gap=row.seq > count)
            if code == "removed":
                return at_row(code, partition, count, what)
            return at_row(code, partition, row.seq, what, row.key)
        if row.seq != count:
            return at_row("reordered", partition, count, f"was renumbered {row.seq}.", row.key)
        sealed = audit.seal(secret, row.mac)
    stored = sa.select(*tables.partitions.c["seq", "mac"]).filter_by(partition=partition)
    if conn.execute(stored).first() != (count, sealed):
        what = "is missing: the log's tail was cut off, or its stored head was changed."
        return at_row("cut", partition, count + 1, what)
    return None


def _diagnose(
    conn: sa.Connection, secret: bytes, odd: sa.Row[Any], sealed: str, *, gap: bool
) -> tuple[str, str]:
    """Looks for the row that belongs after `sealed`, and for the place where `odd` belongs."""
    content, partition = _content(odd), odd.partition
    displaced, genuine, copies = False, False, 0
    for row in _rows(conn, partition):
        displaced |= audit.chain(secret, sealed, partition, row.key, _content(row)) == row.mac
        after = audit.seal(secret, row.mac)
        genuine |= audit.chain(secret, after, partition, odd.key, content) == odd.mac
        copies += row.mac == odd.mac
    if displaced and genuine and copies == 1:
        return "reordered", "is out of order: it belongs further on."
    if displaced or copies > 1:
        return "inserted", "was inserted."
    if gap:
        return "removed", "was removed."
    return "changed", "was changed, or else rows before it were removed and the gap was closed."
