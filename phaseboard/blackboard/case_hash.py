"""A case as Redis holds it. Apart from the Lua scripts, only this module names its fields."""

from collections.abc import Container
from typing import Generic, Self, TypeVar

from phaseboard.contracts.statuses import Status

# The hash as it travels to and from Redis, and as the audit log keeps changes to it.
Fields = dict[str, str]
Text = TypeVar("Text", bound=str)

# Fields that hold nothing of the input or of what agents made of it, but for a reason's message.
_BOOKKEEPING = {
    "table", "current_phase", "status", "waiting_on", "visit", "entered", "amount", "attempt",
    "stalls", "crashes", "deadline", "cancel", "approval", "approval_expires", "reason", "problem",
    "lap", "ledger",
}  # fmt: skip


class _Text(Generic[Text]):
    """Reads as "" if it is absent. Redis cannot set and delete in one command, so "" clears it."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, case: "CaseHash", _: object) -> Text:
        return case.fields.get(self.name, "")  # type: ignore[return-value]

    def __set__(self, case: "CaseHash", value: Text) -> None:
        case.fields[self.name] = value


class _Number:
    """Reads as 0 if it is absent."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, case: "CaseHash", _: object) -> int:
        return int(case.fields.get(self.name) or 0)

    def __set__(self, case: "CaseHash", value: int) -> None:
        case.fields[self.name] = str(value)


class CaseHash:
    """A whole case, or just the changes that one step makes to it. JSON stays encoded."""

    __slots__ = ("fields",)

    table = _Text[str]("table")  # "workflow@version"
    phase = _Text[str]("current_phase")
    status = _Text[Status]("status")
    run = _Number("run")  # one more each time that a failed case is run again
    version = _Number("version")  # one more with each step of the run
    visit = _Number("visit")  # one more with each phase that the run enters
    lap = _Number("lap")  # which visit to this phase it is
    entered_ms = _Number("entered")
    deadline_ms = _Number("deadline")
    waiting_on = _Text[str]("waiting_on")
    failures = _Number("attempt")  # attempts used up in this phase
    outages = _Number("stalls")  # in this phase
    amount = _Text[str]("amount")  # such as "12.50 USD"
    # Set once a cancel is asked for: between spaces, the phases that the case must pass first.
    cancel = _Text[str]("cancel")
    approval = _Text[str]("approval")  # the id of its request for a person's decision
    approval_expires_ms = _Number("approval_expires")
    ledger = _Number("ledger")  # how many of its rows in the call ledger it has read
    ledger_told = _Number("told")  # how many it has heard that there are
    unread = _Text[str]("unread")  # set while there may be more, as after a lost worker
    holds = _Text[str]("holds")  # how its calls keep it from moving: see lua/cases.lua
    restored_ms = _Number("restored")  # when its database came from a backup
    restored_run = _Number("restored_run")  # and the run that was under way then

    # JSON
    open_calls = _Text[str]("open_calls")  # for the log, should it leave them to an undo phase
    left_open = _Text[str]("left_open")  # those that the phase before left to this one
    ending = _Text[str]("ending")
    input = _Text[str]("input")
    state = _Text[str]("state")
    approved_tools = _Text[str]("approved_tools")
    reason = _Text[str]("reason")  # why the case went the way it did
    problem = _Text[str]("problem")  # why it is parked or will try again, until it moves on
    remote_turn = _Text[str]("turn")  # what one request of a remote agent leaves for the next

    def __init__(self, fields: Fields | None = None) -> None:
        self.fields = {} if fields is None else fields

    @classmethod
    def ready(cls, table: str, phase: str, input: str, run: int = 1) -> Self:
        """A case that no agent has had yet."""
        given = {"table": table, "current_phase": phase, "input": input}
        return cls(given | {"status": "ready", "run": str(run)})

    def __bool__(self) -> bool:
        return bool(self.fields)

    def __or__(self, changes: "CaseHash") -> "CaseHash":
        return CaseHash(self.fields | changes.fields)

    def update(self, changes: "CaseHash") -> None:
        self.fields.update(changes.fields)

    @property
    def shown_reason(self) -> str:
        return self.problem or self.reason

    @property
    def is_behind(self) -> bool:
        """Whether its ledger may have rows that it has not read."""
        fields = self.fields
        return bool(fields.get("unread")) or ("told" in fields and self.ledger_told > self.ledger)

    @property
    def changes_approval(self) -> bool:
        return "approval" in self.fields

    def result(self, phase: str) -> str:
        return self.fields.get(f"result:{phase}", "")

    def set_result(self, phase: str, text: str) -> None:
        self.fields[f"result:{phase}"] = text

    def results(self) -> dict[str, str]:
        return self._under("result:")

    def call(self, key: str) -> str:
        """The journal's record of a call."""
        return self.fields.get(f"call:{key}", "")

    def set_call(self, key: str, text: str) -> None:
        self.fields[f"call:{key}"] = text

    def calls(self) -> dict[str, str]:
        return self._under("call:")

    def signal(self, name: str) -> str:
        return self.fields.get(f"signal:{name}", "")

    def set_signal(self, name: str, text: str) -> None:
        self.fields[f"signal:{name}"] = text

    def signals(self) -> dict[str, str]:
        return self._under("signal:")

    def signals_sent(self) -> list[tuple[str, str, str]]:
        """The field, name and payload of each signal that no phase has handled, oldest first."""
        sent = ((*place.split(":", 1), text) for place, text in self._under("sent:").items())
        return [
            (f"sent:{version}:{name}", name, text)
            for version, name, text in sorted(sent, key=lambda each: int(each[0]))
        ]

    def spent_fields(self, kept_calls: Container[str]) -> list[str]:
        """What a case that moves on has no more use for, so that a loop does not make it grow."""
        return [
            name
            for name in self.fields
            if name.startswith(("signal:approval:", "signal:job:"))
            or (name.startswith("call:") and name[5:] not in kept_calls)
        ]

    def bookkeeping(self) -> "CaseHash":
        """A copy without the input, the state, results, calls and signals."""
        return CaseHash({name: text for name, text in self.fields.items() if name in _BOOKKEEPING})

    def _under(self, prefix: str) -> dict[str, str]:
        size = len(prefix)
        return {
            name[size:]: text
            for name, text in self.fields.items()
            if name[:size] == prefix and text
        }
