"""A case as agents, tools, gates and conditions see it."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Concatenate, Generic, ParamSpec, cast

import msgspec
from pydantic import BaseModel, ValidationError
from typing_extensions import TypeVar

from phaseboard.blackboard.records import Fields, as_text
from phaseboard.contracts.interrupts import Park
from phaseboard.contracts.rules import Event, Violation, describe, printable
from phaseboard.contracts.state import State
from phaseboard.phases.workflow import Workflow

Input = TypeVar("Input", bound=BaseModel, default=Any)
S = TypeVar("S", bound=BaseModel, default=Any)
R = TypeVar("R", bound=BaseModel)
P = ParamSpec("P")


class Reason(BaseModel):
    """Why a case went the way it did. A result with a `reason` field gives it to the case."""

    code: str
    message: str


def reason_text(code: str, message: str) -> str:
    return as_text({"code": re.sub(r"[^\w.-]", "_", code[:64]), "message": printable(message)})


class Case(Generic[Input, S]):
    def __init__(self, workflow: Workflow[Any], key: str, fields: Fields, now_ms: int) -> None:
        self.workflow = workflow
        self.key = key
        self.id = key[len(workflow.name) + 1 :]
        self.current_phase = fields["current_phase"]
        self.fields = fields
        self.now_ms = now_ms
        # What this turn adds to the audit log, and the state that its result will carry.
        self.events: list[Event] = []
        self.draft: str | None = None
        # The updates in the draft. They join the audit log only if it is stored.
        self.updates: tuple[Event, ...] = ()

    def __repr__(self) -> str:
        return f"Case({self.key!r}, {self.current_phase!r}, version={self.fields.get('version')})"

    def __subject__(self) -> BaseModel:
        return self.input

    @cached_property
    def input(self) -> Input:
        return cast(Input, self._parse(self.workflow.input, "input"))

    @property
    def run(self) -> int:
        return int(self.fields["run"])

    @property
    def attempt(self) -> int:
        """1, and one more after each failure in this phase."""
        return int(self.fields.get("attempt") or 0) + 1

    @property
    def approved_tools(self) -> list[str]:
        phase = self.workflow.steps.get(self.current_phase)
        stored = self.fields.get("approved_tools")
        return msgspec.json.decode(stored) if stored else sorted(phase.tool_names if phase else ())

    @property
    def now(self) -> datetime:
        """The board's time when this turn began. Unlike the machine's, tests can move it."""
        return datetime.fromtimestamp(self.now_ms / 1000, UTC)

    @property
    def entered_at(self) -> datetime:
        return datetime.fromtimestamp(int(self.fields.get("entered") or self.now_ms) / 1000, UTC)

    @property
    def reason(self) -> Reason | None:
        stored = self.fields.get("problem") or self.fields.get("reason")
        return Reason.model_validate_json(stored) if stored else None

    @property
    def results(self) -> dict[str, Any]:
        """Each finished phase's result, as its declared type."""
        return {
            name: self._parse(phase.result, f"result:{name}")
            for name, phase in self.workflow.steps.items()
            if phase.result and f"result:{name}" in self.fields
        }

    def result(self, kind: type[R], phase: str | None = None) -> R:
        """The result of that type. Name the phase if several share it."""
        for name, step in self.workflow.steps.items():
            if step.result is kind and phase in (None, name) and f"result:{name}" in self.fields:
                return self._parse(kind, f"result:{name}")
        raise LookupError(f"Case {self.id} has no {kind.__name__} yet.")

    def signal(self, name: str) -> Any:
        """What was last sent to the case under that name, or None."""
        stored = self.fields.get(f"signal:{name}")
        return msgspec.json.decode(stored) if stored else None

    @property
    def state(self) -> S:
        """A copy: only `update` changes the state."""
        return self._contract().read(self.draft or self.fields.get("state"))

    def update(
        self, change: Callable[Concatenate[S, P], None], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Apply a named update, whole or not at all. It is stored with the phase's result."""
        stored = self.draft or self.fields.get("state")
        try:
            self.draft = self._contract().apply(stored, change, args, kwargs, self.events)
        except Violation as violation:
            self.events.append(violation.event())
            raise
        self.updates += ({"type": "state_update", "update": change.__name__},)

    def _contract(self) -> State[S]:
        if self.workflow.state is None:
            raise LookupError(f"The workflow '{self.workflow.name}' declares no state.")
        return self.workflow.state

    def _parse(self, kind: type[R], field: str) -> R:
        try:
            return kind.model_validate_json(self.fields.get(field, ""))
        except ValidationError as error:
            message = f"The stored {field} cannot be read: {describe(error)}"
            raise Park("unreadable", message) from None
