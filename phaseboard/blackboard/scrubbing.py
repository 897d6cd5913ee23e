"""What is left of a case's records once its personal data is gone.

Nothing says which of a workflow's values are personal, so all go that are not known to be safe.
"""

from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Any

import msgspec

from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.records import Entry, as_text
from phaseboard.contracts.events import AnyEvent

ERASED = "[erased]"

_ENGINE_WORDS = {
    "type", "from", "to", "ms", "run", "phase", "attempted", "tool", "gates", "code", "contract",
    "rule", "decision", "by", "update", "job", "idempotent", "cached", "input_digest", "vouchers",
    "model", "provider", "happened", "found_by",
}  # fmt: skip
# These events' ids are the engine's own.
_WITH_OUR_ID = (
    "approval_requested", "approval_closed", "approval_lapsed", "decision", "discrepancy",
    "discrepancy_dismissed",
)  # fmt: skip
_COUNTS = ("_ms", "_seconds", "_tokens", "_minor")


def _nothing(_: object) -> None:
    """None of the input stays."""


@dataclass(frozen=True)
class Keep:
    """What a workflow vouches to be free of personal data, so that an erasure leaves it.

    By default that is nothing. To keep a claim's amount, but not who made it:

        Keep(input=lambda claim: {"cents": claim["cents"]})
    """

    # Given the input, what stays of it.
    input: Callable[[Any], Any] = _nothing
    # Its results, and the arguments and outputs of the calls that ran, apart from their reasons.
    work: bool = False
    # The names of the events' fields, the labels and the signals that stay.
    event_fields: Set[str] = frozenset()
    labels: Set[str] = frozenset()
    signals: Set[str] = frozenset()


def scrub_entry(entry: Entry, keep: Keep) -> Entry:
    events = [scrub_event(event, keep) for event in entry.read_events()]
    return msgspec.structs.replace(
        entry,
        changes=_scrub_changes(entry.changed, keep).fields,
        events=msgspec.Raw(msgspec.json.encode(events)),
    )


def scrub_event(event: AnyEvent, keep: Keep) -> AnyEvent:
    """It keeps every field's name and kind, so whatever shows events can still show it."""
    kind = event.get("type")
    safe = _ENGINE_WORDS | keep.event_fields | ({"id"} if kind in _WITH_OUR_ID else set())
    if kind != "transition":
        safe -= {"from", "to"}
    if keep.work and kind in ("tool_call", "approval_requested"):
        safe |= {"arguments", "output"}
    left = {}
    for name, value in event.items():
        if name in safe or (name.endswith(_COUNTS) and isinstance(value, int | float)):
            left[name] = _without_prose(value)
        else:
            left[name] = scrub_reason(value) if name == "reason" else blank(value)
    return left


def scrub_reason(reason: Any) -> Any:
    """A `{code, message}` without its message. Anything else is blanked."""
    return {"code": reason["code"], "message": ERASED} if _is_reason(reason) else blank(reason)


def scrub_reason_text(text: str | None) -> str | None:
    return text and as_text(scrub_reason(msgspec.json.decode(text)))


def blank(value: Any) -> Any:
    if isinstance(value, dict | list):
        return type(value)()
    return ERASED if isinstance(value, str) else None


def _scrub_changes(changes: CaseHash, keep: Keep) -> CaseHash:
    left = changes.bookkeeping()
    if reason := scrub_reason_text(left.reason):
        left.reason = reason
    if problem := scrub_reason_text(left.problem):
        left.problem = problem
    for name, text in changes.signals().items():
        if name in keep.signals:
            left.set_signal(name, text)
    for phase, text in changes.results().items():
        result = _without_prose(msgspec.json.decode(text)) if keep.work else None
        left.set_result(phase, as_text(result))
    return left


def _is_reason(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"code", "message"}


def _without_prose(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_prose, value))
    if not isinstance(value, dict):
        return value
    if _is_reason(value):
        return scrub_reason(value)
    return {name: _without_prose(each) for name, each in value.items()}
