"""A case as agents, tools, gates and conditions see it."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Concatenate, Generic, ParamSpec, cast

import msgspec
from pydantic import BaseModel
from typing_extensions import TypeVar

from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.records import as_text
from phaseboard.contracts.codec import codec_of
from phaseboard.contracts.events import Event, StateUpdate
from phaseboard.contracts.interrupts import Park
from phaseboard.contracts.rules import Violation, describe, printable
from phaseboard.contracts.state import State
from phaseboard.contracts.statuses import Status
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
    """One piece of work on its way through a workflow. Agents are handed it, tools get `call.case`.

        async def pay(case: Case[Refund], tools: Tools) -> Paid:
            checked = case.result(Checked)  # of an earlier phase
            return await tools.call(send, Payment(cents=case.input.cents, to=checked.account))

    `id` is what it was submitted under, `key` is "workflow/id", and `current_phase` is where it is.
    """

    def __init__(
        self,
        workflow: Workflow[Any],
        key: str,
        stored: CaseHash,
        now_ms: int,
        *,
        dry_run: bool = False,
    ) -> None:
        self.workflow = workflow
        self.key = key
        self.id = key[len(workflow.name) + 1 :]
        self.current_phase = stored.phase
        self.stored = stored
        self.now_ms = now_ms
        # In an evaluation or a shadow run, which must leave no trace.
        self.dry_run = dry_run
        # What this turn adds to the audit log, and the state that its result will carry.
        self.events: list[Event] = []
        self.draft: str | None = None
        # The updates in the draft. They join the audit log only if it is stored.
        self.updates: tuple[StateUpdate, ...] = ()
        # The names of the signals that this turn has looked at, and so handles with its result.
        self.signals_read: set[str] = set()

    def __repr__(self) -> str:
        return f"Case({self.key!r}, {self.current_phase!r}, version={self.stored.version})"

    def __subject__(self) -> BaseModel:
        return self.input

    @cached_property
    def input(self) -> Input:
        """What it was submitted with, as the workflow's input model."""
        return cast(Input, _parse(self.workflow.input, self.stored.input, "input"))

    @property
    def input_json(self) -> str:
        """The input as stored, its secrets sealed, for code that needs a little of a large one."""
        return self.stored.input

    @property
    def run(self) -> int:
        """1, and one more each time that it is run again after it failed."""
        return self.stored.run

    @property
    def attempt(self) -> int:
        """1, and one more after each failure in this phase."""
        return self.stored.failures + 1

    @property
    def status(self) -> Status:
        """One of "ready", "working", "waiting", "parked" and "done", as it was when read."""
        return self.stored.status

    @property
    def waiting_on(self) -> str | None:
        """What a waiting case waits for, such as "approval"."""
        return self.stored.waiting_on or None

    @property
    def amount(self) -> str | None:
        """What the workflow's `amount` gave, such as "12.50 USD", once that is known."""
        return self.stored.amount or None

    @property
    def cancel_requested(self) -> bool:
        """Whether someone has asked to cancel it."""
        return bool(self.stored.cancel)

    @property
    def approved_tools(self) -> list[str]:
        """The names of the tools that may be called in this phase."""
        if stored := self.stored.approved_tools:
            names: list[str] = msgspec.json.decode(stored)
            return names
        phase = self.workflow.steps.get(self.current_phase)
        return sorted(phase.tool_names if phase else ())

    @property
    def now(self) -> datetime:
        """The board's time when this turn began. Unlike the machine's, tests can move it."""
        return datetime.fromtimestamp(self.now_ms / 1000, UTC)

    @property
    def entered_at(self) -> datetime:
        """When it entered this phase."""
        return datetime.fromtimestamp((self.stored.entered_ms or self.now_ms) / 1000, UTC)

    @property
    def reason(self) -> Reason | None:
        """Why it is parked or will try again, or else why it went the way it did."""
        stored = self.stored.shown_reason
        return Reason.model_validate_json(stored) if stored else None

    @property
    def results(self) -> dict[str, Any]:
        """Each finished phase's result, as its declared type."""
        return {
            name: _parse(phase.result, text, f"result:{name}")
            for name, phase in self.workflow.steps.items()
            if phase.result and (text := self.stored.result(name))
        }

    def result(self, kind: type[R], phase: str | None = None) -> R:
        """The result of that type: `case.result(Checked)`. Name the phase if several share it."""
        for name, step in self.workflow.steps.items():
            if step.result is kind and phase in (None, name) and (text := self.stored.result(name)):
                return _parse(kind, text, f"result:{name}")
        raise LookupError(f"Case {self.id} has no {kind.__name__} yet.")

    def result_json(self, phase: str) -> str | None:
        """A phase's result as stored, or None if it has given none."""
        return self.stored.result(phase) or None

    def signal(self, name: str) -> Any:
        """What was last sent to the case under that name, or None."""
        self.signals_read.add(name)
        stored = self.stored.signal(name)
        return msgspec.json.decode(stored) if stored else None

    def signals(self, name: str) -> list[Any]:
        """Each payload sent under that name, oldest first, that no earlier phase has handled.

        A phase that has read the name and gives its result has handled those that it saw.
        """
        self.signals_read.add(name)
        sent = self.stored.signals_sent()
        return [msgspec.json.decode(text) for _, under, text in sent if under == name]

    @property
    def state(self) -> S:
        """A copy: only `update` changes the state."""
        return self._contract().read(self.draft or self.stored.state)

    def update(
        self, change: Callable[Concatenate[S, P], None], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Apply a named update, whole or not at all. It is stored with the phase's result.

        case.update(spend, 2_500)
        """
        stored = self.draft or self.stored.state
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


def _parse(kind: type[R], text: str, what: str) -> R:
    try:
        return codec_of(kind).load(text)
    except ValueError as error:
        raise Park("unreadable", f"The stored {what} cannot be read: {describe(error)}") from None
