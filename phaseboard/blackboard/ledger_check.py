"""Compares a case's rows in the call ledger with its audit log, for `audit verify`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from phaseboard.blackboard import calls
from phaseboard.blackboard.chain import Finding
from phaseboard.blackboard.records import Entry
from phaseboard.blackboard.tables import LedgerRow


class _Event(msgspec.Struct):
    type: str
    key: Any = None
    keys: Any = None


_decode_events = msgspec.json.Decoder(list[_Event]).decode
# Each says that a call is before a person, or before the agent that must stop it.
_HANDED_ON = ("call_adopted", "discrepancy")


def check(
    key: str, rows: Sequence[LedgerRow], entries: Sequence[Entry], *, erased: bool
) -> Iterator[Finding]:
    read = max((entry.changed.ledger for entry in entries), default=0)
    if [row.number for row in rows] != list(range(1, len(rows) + 1)) or read > len(rows):
        yield Finding("ledger_gap", f"The call ledger has lost rows of {key}.", case=key)
    if erased or not rows:
        return
    logged, handed_on = Counter[str](), set[str]()
    for event in (event for entry in entries for event in _decode_events(entry.events)):
        if event.type == "tool_call" and isinstance(event.key, str):
            logged[event.key] += 1
        elif event.type in _HANDED_ON and isinstance(event.key, str):
            handed_on.add(event.key)
        elif event.type == "calls_left_open" and isinstance(event.keys, list):
            handed_on.update(event.keys)

    ended = tuple(calls.run_prefix(key, e.run) for e in entries if e.changed.status == "done")
    # For each call: the kind of its last row, and the key that it is logged under.
    last: dict[str, tuple[str, str]] = {}
    for row in rows:
        # A try without an id was carried over from format 0002, which kept no outcomes.
        if row.kind == "try" and (record := calls.decode_record(row.detail)).try_id:
            last[row.call] = (row.kind, record.key or row.call)
        elif row.kind in ("done", "not_done") and row.call in last:
            last[row.call] = (row.kind, last[row.call][1])
    for call, (kind, logged_as) in last.items():
        if logged[logged_as] > 1:
            code, what = "call_repeated", "is in the log more than once"
        elif logged[logged_as] and kind == "not_done" and call not in handed_on:
            code, what = "call_contradicted", "is done by the log, and not done by the call ledger"
        elif kind != "not_done" and call.startswith(ended) and not logged[logged_as]:
            if call in handed_on:
                continue
            code, what = "call_forgotten", "was begun, and its case ended without a word of it"
        else:
            continue
        yield Finding(code, f"The call {call} {what}.", case=key)
