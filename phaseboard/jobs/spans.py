"""A case's audit entries as OpenTelemetry spans: one for the run, and one for each phase in it.

Every id is a hash of the case's key and run, so no process has to pass a context to another.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from phaseboard.blackboard.records import CaseKey, Entry
from phaseboard.engine.app import App

# Only these parts of an event leave. Arguments, outputs and messages may be personal.
FACTS = (
    "tool", "gates", "code", "rule", "on", "attempt", "decision", "model", "prompt",
    "input_tokens", "output_tokens",
)  # fmt: skip
MAX_EVENTS = 128
_TROUBLE = ("error", "parked", "deadline_passed")


def spans_of(app: App, key: str, entries: Sequence[Entry], seen: int) -> Iterator[tuple[str, Span]]:
    """The spans that end after the first `seen` entries, each with the name of its service."""
    workflow, case_id = CaseKey.parse(key)
    run = began = entered = visit = 0
    table, events = "", list[Span.Event]()

    def span(name: str, number: int, start_ms: int, end_ms: int, error: bool, to: str) -> Span:
        facts = {"workflow": workflow, "case": case_id, "run": run, "to": to}
        return Span(
            name=name,
            kind=Span.SPAN_KIND_INTERNAL,
            trace_id=_digest(f"{key}/{run}")[:16],
            span_id=_digest(f"{key}/{run}/{number}")[:8],
            parent_span_id=_digest(f"{key}/{run}/0")[:8] if number else b"",
            start_time_unix_nano=start_ms * 10**6,
            end_time_unix_nano=end_ms * 10**6,
            attributes=attributes({f"phaseboard.{n}": value for n, value in facts.items()}),
            events=events[-MAX_EVENTS:],
            dropped_events_count=max(0, len(events) - MAX_EVENTS),
            status=Status(code=Status.STATUS_CODE_ERROR) if error else None,
        )

    for position, entry in enumerate(entries):
        if entry.version and entry.run != run:
            run, began, visit, events = entry.run, entry.at, 0, []
        table = entry.changes.get("table", table)
        for event in entry.read_events():
            if event["type"] != "transition":
                facts = {name: event.get(name) for name in FACTS} | {"actor": entry.actor}
                at = entry.at * 10**6
                events.append(
                    Span.Event(name=event["type"], time_unix_nano=at, attributes=attributes(facts))
                )
                continue
            if visit and position >= seen:
                assignment = app.assignments.get((table, event["from"]))
                trouble = any(each.name in _TROUBLE for each in events)
                ended = span(event["from"], visit, entered, entry.at, trouble, event["to"])
                yield f"phaseboard-{assignment.agent}" if assignment else "phaseboard", ended
            events = [] if visit else events  # the submission belongs to the first phase
            visit, entered = visit + 1, entry.at
        if entry.changes.get("status") == "done" and position >= seen:
            end = entry.changes.get("current_phase", "")
            final = app.tables[table].finals.get(end) if table in app.tables else None
            failed = bool(final and final.failed)
            yield "phaseboard", span(workflow, 0, began, entry.at, failed, end)


def attributes(facts: Mapping[str, Any]) -> list[KeyValue]:
    return [KeyValue(key=name, value=_value(v)) for name, v in facts.items() if v is not None]


def _value(value: object) -> AnyValue:
    if isinstance(value, int):
        return AnyValue(int_value=value)
    return AnyValue(string_value=" ".join(value) if isinstance(value, list) else str(value))


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
