"""The calls that a new run takes over from the run that failed, so that it does not repeat them."""

from collections import Counter

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard.blackboard import audit, calls, tables
from phaseboard.blackboard.calls import Record
from phaseboard.blackboard.records import as_text
from phaseboard.blackboard.tables import LedgerKind


def inherit(conn: sa.Connection, key: str, run: int, read_only: set[str]) -> None:
    """Give the next run the done calls that no undo phase has followed, but for such a phase's."""
    entries = [entry for entry in audit.history(conn, [key]).get(key, []) if entry.run == run]
    case, start = audit.replay(entries, run), calls.run_prefix(key, run)
    undoing = _undo_phases(conn, case.table)
    # All by the part of a key that follows the run.
    begun: dict[str, Record] = {}
    unreached: dict[str, Record] = {}
    for row in calls.rows_after(conn, key, 0):
        if row.call.startswith(start) and row.kind in ("try", "inherited"):
            found = begun if row.kind == "try" else unreached
            found[row.call.removeprefix(start)] = calls.decode_record(row.detail)

    standing: dict[str, Record] = {}
    laps, phase, visit = Counter[str](), "", ""
    for event in (event for entry in entries if entry.version for event in entry.read_events()):
        if event["type"] == "transition":
            laps[phase := event["to"]] += 1
            visit = f"{phase}/{laps[phase]}/"
            if phase in undoing:
                standing.clear()
            for place in [place for place in unreached if place.startswith(visit)]:
                standing[place] = unreached.pop(place)
        elif event["type"] == "tool_call" and "key" in event and phase not in undoing:
            tool, own = event["tool"], event["key"].removeprefix(start)
            if own == event["key"]:  # an open call that this run had inherited
                [place] = (place for place, record in standing.items() if record.key == own)
                output = as_text(event["output"])
                standing[place] = replace(standing[place], state="done", output=output, alive="")
            elif tool not in read_only:
                # The keys of format 1 have a number in place of the phase and its lap.
                name = own.split("/", 2 if case.lap else 1)[-1]
                record = begun.get(own) or Record(arguments=as_text(event["arguments"]))
                standing[visit + name] = Record(
                    "done",
                    tool,
                    record.arguments,
                    as_text(event["output"]),
                    record.proposed,
                    key=record.key or event["key"],
                )
    for call, text in case.calls().items():  # an approver ended the run without reaching these
        words = (record := calls.decode_record(text)).ahead.split()
        if "ahead" in words and "undone" not in words:
            standing[call.removeprefix(start)] = replace(record, ahead="", key=record.key or call)

    following = calls.run_prefix(key, run + 1)
    added: list[tuple[LedgerKind, str, Record]] = [
        ("inherited", following + place, replace(record, owed="seen", tries=1))
        for place, record in (unreached | standing).items()
    ]
    if case.restored_ms:  # the run may have made calls that the backup never saw
        doubt = Record(began_ms=case.restored_ms, tries=case.restored_run)
        added.append(("restored", following, doubt))
    calls.add_rows(conn, key, added)


def _undo_phases(conn: sa.Connection, table: str) -> set[str]:
    stored = conn.scalar(sa.select(tables.workflow_tables.c.definition).filter_by(name=table))
    phases = msgspec.json.decode(str(stored))["phases"]
    undone_by = {phase.get("undo") for phase in phases.values()}
    return {name for name, phase in phases.items() if name in undone_by and not phase.get("final")}
