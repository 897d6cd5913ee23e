"""The audit log in SQL: entries by case, under a keyed hash chain per partition.

A row's `mac` covers its content and the seal of the row before. Only the last seal is stored, as
the `mac` of the partition's head, so without the key a head cannot be wound back to an older row.
"""

import hashlib
import hmac
from collections.abc import Iterable, Mapping

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard import tables
from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.records import Entry
from phaseboard.blackboard.tables import AuditRow, PartitionRow
from phaseboard.contracts.events import AnyEvent
from phaseboard.storage import appending, rows

decode_entries = msgspec.json.Decoder(list[Entry]).decode


def lock_head(conn: sa.Connection, partition: int) -> PartitionRow:
    """The partition's row. Its lock orders every change to the audit log and the totals."""
    heads = tables.partitions
    query = sa.select(heads).where(heads.c.partition == partition).with_for_update()
    return PartitionRow(*conn.execute(query).one())


def append(
    conn: sa.Connection, secret: bytes, head: PartitionRow, entries: Mapping[str, list[Entry]]
) -> None:
    """Add a row per case, and move `head`, which the caller has locked, to the last."""
    partition, seq, sealed = head.partition, head.seq, head.mac
    added = []
    for key, some in entries.items():
        text = msgspec.json.encode(some)
        seq += 1
        mac = chain(secret, sealed, partition, key, digest(text))
        sealed = seal(secret, mac)
        added.append(AuditRow(partition, seq, key, text.decode(), mac))
    head.seq, head.mac = seq, sealed
    appending.append(conn, tables.audit, added)
    rows.upsert(conn, tables.partitions, [head])


def system_entry(at_ms: int, actor: str, event: AnyEvent) -> Entry:
    return Entry("", 0, 0, at_ms, actor, {}, msgspec.Raw(msgspec.json.encode([event])))


def digest(entries: bytes) -> str:
    return hashlib.sha256(entries).hexdigest()


def chain(secret: bytes, sealed: str, partition: int, key: str, content: str) -> str:
    return _sign(secret, f"row {sealed} {partition} {content} {key}")


def seal(secret: bytes, mac: str) -> str:
    return _sign(secret, f"seal {mac}")


def voucher(secret: bytes, key: str, place: str, text: str) -> str:
    """Vouches for what an erasure left in a `place` of a case: a row's number, or "input".

    It is keyed although it stands in the chain, because whoever can write SQL can have any event
    logged through the outbox.
    """
    return _sign(secret, f"voucher {place} {digest(text.encode())} {key}")


def input_digest(secret: bytes, key: str, text: str) -> str:
    """Keyed, so that it gives nothing away once the input has been erased."""
    return _sign(secret, f"{key}\n{text}")[:32]


def key_check(secret: bytes) -> str:
    """What the database keeps to know its key by."""
    return _sign(secret, "key check")


def history(conn: sa.Connection, keys: Iterable[str]) -> dict[str, list[Entry]]:
    """The archived entries of each case, oldest first."""
    found: dict[str, list[Entry]] = {}
    for row in sorted(rows.load(conn, AuditRow, tables.audit.c.key, keys), key=lambda row: row.seq):
        found.setdefault(row.key, []).extend(decode_entries(row.entries))
    return found


def replay(entries: Iterable[Entry], run: int) -> CaseHash:
    """The case that these entries leave, without its input. Empty if the run has not begun."""
    case = CaseHash()
    for entry in entries:
        if entry.run == run and entry.version:
            case.update(entry.changed)
            case.version = entry.version
    return case


def archived_results(conn: sa.Connection, keys: Iterable[str], phase: str) -> dict[str, str]:
    """By case, that phase's result as JSON, in the last run that gave one. For a migration."""
    return {
        key: result
        for key, entries in history(conn, keys).items()
        for run in sorted({entry.run for entry in entries})
        if (result := replay(entries, run).result(phase))
    }


def _sign(secret: bytes, message: str) -> str:
    return hmac.digest(secret, message.encode(), "sha256").hex()
