"""The audit log for its readers: every event in order, and a case as it stood at any step."""

from collections.abc import Iterator
from typing import Any

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard import audit, chain, tables
from phaseboard.blackboard.records import INITIAL, Entry
from phaseboard.contracts.errors import NotFound

_log = tables.audit.c


def stored_rows(conn: sa.Connection, key: str | None = None) -> Iterator[sa.Row[Any]]:
    """In the order of the chain. `conn` must be a snapshot."""
    query = sa.select(tables.audit).order_by(_log.partition, _log.seq)
    return chain.stream(conn, query if key is None else query.where(_log.key == key))


def steps(conn: sa.Connection, key: str) -> list[Entry]:
    """Each entry that changed the case, over all its runs. The first is step 1."""
    if found := [entry for entry in audit.history(conn, [key]).get(key, []) if entry.version]:
        return found
    raise NotFound("unknown_case", f"The audit log has no step of {key}.")


def state_after(entries: list[Entry]) -> dict[str, Any]:
    """The case that these steps leave, as JSON."""
    case = audit.replay(entries, entries[-1].run)

    def decoded(texts: dict[str, str]) -> dict[str, Any]:
        return {name: msgspec.json.decode(text) for name, text in texts.items()}

    return {
        "table": case.table,
        "run": entries[-1].run,
        "version": case.version,
        "current_phase": case.phase or INITIAL,
        "status": case.status,
        "waiting_on": case.waiting_on or None,
        "attempt": case.failures + 1,
        "amount": case.amount or None,
        "reason": msgspec.json.decode(case.shown_reason or "null"),
        "state": msgspec.json.decode(case.state or "null"),
        "results": decoded(case.results()),
        "calls": decoded(case.calls()),
        "signals": decoded(case.signals()),
    }
