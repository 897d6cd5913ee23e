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
    fields = audit.replay(entries, entries[-1].run)
    reason = fields.get("problem") or fields.get("reason")

    def named(prefix: str) -> dict[str, Any]:
        return {
            name.removeprefix(prefix): msgspec.json.decode(text)
            for name, text in fields.items()
            if name.startswith(prefix) and text
        }

    return {
        "table": fields["table"],
        "run": entries[-1].run,
        "version": entries[-1].version,
        "current_phase": fields.get("current_phase", INITIAL),
        "status": fields["status"],
        "waiting_on": fields.get("waiting_on") or None,
        "attempt": int(fields.get("attempt") or 0) + 1,
        "amount": fields.get("amount") or None,
        "reason": msgspec.json.decode(reason or "null"),
        "state": msgspec.json.decode(fields.get("state") or "null"),
        "results": named("result:"),
        "calls": named("call:"),
        "signals": named("signal:"),
    }
