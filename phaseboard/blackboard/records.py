"""What passes between the blackboard and those who use it."""

from typing import Any, Literal

import msgspec

from phaseboard.contracts.rules import Event

# A case as the board holds it: a hash of text. Results, journal entries and signals are the
# fields "result:PHASE", "call:KEY" and "signal:NAME".
Fields = dict[str, str]

INITIAL = "initial"
SETTLED = ("done", "waiting", "parked")
STATUSES = ("ready", "working", *SETTLED)


def case_key(workflow: str, case_id: str) -> str:
    return f"{workflow}/{case_id}"


def as_text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def event_list(events: list[Event]) -> str | None:
    """Events as Lua joins them: a JSON array without its brackets."""
    return as_text(events)[1:-1] or None


class Submission(msgspec.Struct):
    workflow: str
    table: str
    id: str
    input: str
    labels: list[str]
    actor: str


class Commit(msgspec.Struct, omit_defaults=True):
    """See lua/commit.lua."""

    key: str
    lease: str
    agent: str
    phase: str
    kind: Literal["move", "wait", "park", "note"]
    to: str | None = None
    waiting_on: str | None = None
    delay_ms: int | None = None
    problem: str | None = None
    fields: Fields | None = None
    events: str | None = None


class Entry(msgspec.Struct, omit_defaults=True):
    """One atomic step in the log. Applying a run's `changes` in order rebuilds its case.

    Version 0 marks an entry that changed nothing, such as a refusal. The key "" is the system's.
    """

    key: str
    run: int
    version: int
    at: int
    actor: str
    changes: Fields
    events: msgspec.Raw
    outbox: str = ""

    def read_events(self) -> list[dict[str, Any]]:
        return msgspec.json.decode(self.events, type=list[dict[str, Any]])


class Controls(msgspec.Struct):
    """Operators' switches, each with who threw it: paused "workflow/phase"s, and tools off."""

    paused: dict[str, str] = {}
    tools_off: dict[str, str] = {}


class Claim(msgspec.Struct):
    lease: str
    cases: list[tuple[str, Fields]]
    controls: Controls
    suspects_wait: bool


class Census(msgspec.Struct):
    """Who is on the board: cases by (table, phase, status), and live workers by agent."""

    counts: dict[tuple[str, str, str], int] = {}
    workers: dict[str, set[str]] = {}
