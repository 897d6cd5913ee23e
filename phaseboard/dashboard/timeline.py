"""A case in words: why it is where it is, and its events as the steps of a timeline."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from phaseboard.client.answers import Approval
from phaseboard.contracts.events import AnyEvent
from phaseboard.dashboard.calls import CODES
from phaseboard.dashboard.formats import awaited, duration, words
from phaseboard.dashboard.overview import Overview
from phaseboard.engine.app import App
from phaseboard.phases.case import Case

MAX_STEPS = 400
# An event of more than the first is shown in full only while such events add up to the second.
SMALL_EVENT_BYTES, LARGE_EVENTS_BYTES = 4000, 1_000_000

_SAID_ELSEWHERE = {"type", "at", "actor", "message"}
# An event's title, which may name its fields, and its tone. Others are named after their type.
_KINDS = {
    "submitted": ("Submitted", "plain"),
    "tool_call": ("Called", "good"),
    "refusal": ("Refused", "bad"),
    "observed": ("Broke a contract that only observes", "warn"),
    "approval_requested": ("Asked a person about", "warn"),
    "approval_lapsed": ("The facts changed, so the approval lapsed for", "warn"),
    "approval_closed": ("The request for approval was closed", "plain"),
    "error": ("The attempt failed", "bad"),
    "outage": ("Something it depends on was away", "warn"),
    "parked": ("Parked for a person", "bad"),
    "deadline_passed": ("The phase's deadline passed", "warn"),
    "call_not_done": ("Found that it had not called", "plain"),
    "call_adopted": ("Redis had lost a call, and the ledger gave it back:", "warn"),
    "calls_left_open": (
        "Turned back with calls still open, which its next agent must stop",
        "warn",
    ),
    "cancel_dropped": ("The cancel came too late, because a call had taken effect", "warn"),
    "ended_as_it_is": ("Ended as it was, with its calls standing", "warn"),
    "discrepancy": ("The ledger and this history disagree about", "bad"),
    "discrepancy_dismissed": ("The discrepancy was dismissed", "plain"),
    "pace_reached": ("Woken, because its turn was near", "plain"),
}
_WHY_WAITING = {
    "call": "A try that was cut off may still be at work, until its tool's timeout has passed.",
    "pace": "Its tool takes only so many calls at a time.",
    "restart": "Its agent's process was stopping, and another goes on with it.",
}
_FOUND_BY = {
    "lookup": "Its lookup found that it had called",
    "ledger": "The ledger shows that it had called",
}
_HAPPENED = {True: "happened", False: "did not happen", None: "may have happened"}
_FOR_MACHINES = {"input_digest", "input_hash", "key", "call_key", "expires_ms", "vouchers"}


@dataclass
class Step:
    at: str
    actor: str
    title: str
    tone: str
    tool: str | None = None
    text: str | None = None
    gates: list[str] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)  # sections of facts, by heading


def why(case: Case, app: App, overview: Overview, approval: Approval | None) -> str:
    status, phase = case.status, words(case.current_phase).lower()
    reason = case.reason.message if case.reason else ""
    if status == "done":
        ended = f"It has ended in “{words(case.current_phase)}”"
        return f"{ended}. {reason}" if reason else f"{ended}, and nothing is left to do."
    if status == "parked" and case.reason and case.reason.code in CODES:
        return f"It is parked in {phase}. {reason}"
    if status == "parked":
        return f"It is parked in {phase} until a person retries or cancels it. {reason}"
    if approval:
        return f"It waits for a person to approve {approval['tool']}. {approval['reason']}"
    if overview.census is None:
        return f"It was last seen in {phase}, and goes on when Redis is back."
    if (waiting_on := case.waiting_on) == "retry":
        return f"It will try {phase} again shortly. {reason}"
    if waiting_on:
        cause = _WHY_WAITING.get(waiting_on, "")
        return f"It waits in {phase} for {awaited(waiting_on)}. {cause}".strip()
    if by := overview.controls.paused.get(f"{case.workflow.name}/{case.current_phase}"):
        return f"It is queued in {phase}, which {by} has paused."
    if not (assignment := app.assignments.get((case.workflow.table, case.current_phase))):
        return "It has been accepted, and is about to begin."
    if assignment.agent not in overview.census.workers:
        return f"It is queued in {phase}, but the {assignment.agent} agent is not running."
    if status == "working":
        return f"The {assignment.agent} agent is working on it in {phase}."
    return f"It is queued in {phase} for the {assignment.agent} agent."


class Timeline:
    """Takes a case's events, page by page. A long history keeps its beginning and its end."""

    def __init__(self) -> None:
        self.erased = self.has_effects = False
        self._first: list[Step] = []
        self._last = deque[Step](maxlen=MAX_STEPS // 2)
        self._count, self._room_bytes = 0, LARGE_EVENTS_BYTES

    def add(self, events: Sequence[AnyEvent]) -> None:
        for event in events:
            step = _step(event)
            if (size := len(msgspec.json.encode(event))) > max(SMALL_EVENT_BYTES, self._room_bytes):
                step.text = step.text and str(step.text)[:SMALL_EVENT_BYTES]
                step.data = {"details": {"left out": f"{size:,} bytes, which the API lists"}}
            elif size > SMALL_EVENT_BYTES:
                self._room_bytes -= size
            (self._first if self._count < MAX_STEPS // 2 else self._last).append(step)
            self._count += 1
            self.erased |= event["type"] == "erased"
            self.has_effects |= event["type"] == "tool_call" and "key" in event

    def steps(self) -> list[Step]:
        if (extra := self._count - MAX_STEPS) <= 0:
            return [*self._first, *self._last]
        gap = Step(self._first[-1].at, "", f"{extra:,} more events, which the API lists", "plain")
        return [*self._first, gap, *self._last]


def _step(event: AnyEvent) -> Step:
    kind = event["type"]
    title, tone = _KINDS.get(kind, (words(kind), "plain"))
    step = Step(event["at"], event["actor"], title, tone, text=event.get("message"))
    rest = {k: v for k, v in event.items() if k not in _SAID_ELSEWHERE | _FOR_MACHINES}
    step.tool, step.gates = rest.pop("tool", None), rest.pop("gates", [])
    if kind == "transition":
        step.title, step.tone = words(rest.pop("to")), "phase"
        source, ms = rest.pop("from"), rest.pop("ms", 0)
        step.text = (
            None if source == "initial" else f"after {duration(ms)} in {words(source).lower()}"
        )
    elif kind == "decision":
        approved = rest.pop("decision") == "approve"
        step.title, step.tone = ("Approved", "good") if approved else ("Rejected", "bad")
        step.text = rest.pop("note", None)
        rest = {"arguments": rest.get("arguments")}
    elif kind == "waiting":
        step.title = f"Began to wait for {awaited(rest.pop('on'))}"
    elif kind == "tool_call":
        step.title = _FOUND_BY.get(rest.pop("found_by", ""), title)
    elif kind in ("call_resolved", "call_reported"):
        who = "An approver said" if kind == "call_resolved" else "A late worker reported"
        step.title, step.tone = f"{who} that the call {_HAPPENED[rest.pop('happened')]}:", "warn"
        step.text = rest.pop("note", None)
    elif kind in ("ended_as_it_is", "discrepancy", "discrepancy_dismissed"):
        step.text, rest = step.text or rest.get("note"), {}
    elif kind == "parked":
        step.text = rest.pop("reason")["message"]
    elif kind == "approval_requested":
        step.text, rest = rest["reason"], {"arguments": rest["arguments"]}
    elif kind == "submitted" and (run := rest.pop("run", 1)) > 1:
        step.title = f"Began run {run}"
    elif kind == "refusal" and step.tool:
        gate = {"mismatch": "check", "stale": "state"}.get(event["code"])
        step.title = f"The {gate} gate refused" if gate else title
    if isinstance(right := rest.get("expected"), dict) and isinstance(rest.get("arguments"), dict):
        rest["expected"] = rest["arguments"] | right
    parts = {name: rest.pop(name, None) for name in ("arguments", "expected", "output")}
    step.data = {k: v for k, v in (parts | {"details": rest}).items() if v not in (None, {})}
    return step
