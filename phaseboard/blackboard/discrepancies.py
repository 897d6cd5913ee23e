"""Where the ledger and a case's history disagree, so that a person must look."""

import hashlib
from collections.abc import Iterator, Mapping

import sqlalchemy as sa

from phaseboard.blackboard import calls
from phaseboard.blackboard.tables import DiscrepancyRow, LedgerRow, discrepancies, ledger
from phaseboard.contracts.events import Discrepancy
from phaseboard.storage import appending, rows

MESSAGES = {
    "unaccounted": "{tool} was begun, and the case ended without knowing. It may have had effect.",
    "happened": "{tool} was taken not to have happened, but its worker reports that it did.",
    "happened_twice": "{tool} was run again, but its worker reports that the first try happened.",
    "may_have_happened": "{tool} was taken not to have happened, but its worker is not sure.",
    "did_not_happen": "{tool} was taken to have happened, but its worker reports that it did not.",
}


def add(
    conn: sa.Connection, key: str, call: str, tool: str, code: str, now_ms: int
) -> Discrepancy | None:
    """Put it before a person. Returns the event for the case's log, unless it is known already."""
    name = hashlib.sha256(f"{code} {call}".encode()).hexdigest()[:16]
    row = DiscrepancyRow(name, key, call, tool, code, now_ms)
    if not rows.insert_new(conn, discrepancies, [row]):
        return None
    said = MESSAGES[code].format(tool=tool)
    return Discrepancy(type="discrepancy", id=name, tool=tool, key=call, code=code, message=said)


def close_ledgers(
    conn: sa.Connection, ended: Mapping[str, tuple[int, int]], now_ms: int
) -> Iterator[tuple[str, Discrepancy]]:
    """For runs that have just ended, each with its number and how many rows it had read.

    Each gets a last row, which stops any worker that a wound-back Redis sets to work on it again.
    """
    last = [
        LedgerRow(key, known + 1, "closed", calls.run_prefix(key, run), "{}")
        for key, (run, known) in sorted(ended.items())
    ]
    for key in sorted(ended.keys() - appending.append_new(conn, ledger, last)):
        run, known = ended[key]
        calls.add_rows(conn, key, [("closed", calls.run_prefix(key, run), calls.Record())])
        unaccounted: dict[str, str] = {}
        for row in calls.rows_after(conn, key, known):
            record = calls.decode_record(row.detail)
            if (
                row.kind == "try"
                and record.try_id
                and row.call.startswith(calls.run_prefix(key, run))
            ):
                unaccounted[row.call] = record.tool
            elif row.kind == "not_done":
                unaccounted.pop(row.call, None)
        for call, tool in unaccounted.items():
            if event := add(conn, key, call, tool, "unaccounted", now_ms):
                yield key, event
