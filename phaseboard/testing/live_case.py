"""A case on a TestBoard: where it stands, how it got there, and what people can do to it."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import BaseModel

from phaseboard.blackboard.records import CaseKey, as_text
from phaseboard.client.answers import Approval, CaseCall, Json
from phaseboard.contracts.events import Choice
from phaseboard.engine import interventions
from phaseboard.engine.access import Caller, Role
from phaseboard.engine.approvals import decide, list_approvals
from phaseboard.engine.cases import calls_answer
from phaseboard.phases.case import Case, Reason

if TYPE_CHECKING:
    from phaseboard.testing.board import TestBoard

R = TypeVar("R", bound=BaseModel)

_UNTOLD = ("at", "actor", "type", "ms", "input_digest", "input_hash", "key", "call_key")


class LiveCase:
    """A case on a TestBoard, as it is now. Each action settles the board, and returns the case.

    board.run(Refund(cents=50_000)).expect(waiting_on="approval").approve().expect("paid")
    """

    def __init__(self, board: "TestBoard", workflow: str, id: str) -> None:
        self.board, self.workflow, self.id = board, workflow, id

    def __repr__(self) -> str:
        waiting_on, reason = self.waiting_on, self.reason
        status = f"{self.status} on {waiting_on}" if waiting_on else self.status
        why = f" ({reason.code}: {reason.message})" if reason else ""
        return f"{self.workflow} {self.id} is {status} in '{self.phase}'{why}"

    def read(self) -> Case:
        """The case as its agents see it."""
        return self.board.wait(self.board.engine.case(self.workflow, self.id))

    @property
    def phase(self) -> str:
        """The phase that it is in."""
        return self.read().current_phase

    @property
    def status(self) -> str:
        """One of "ready", "working", "waiting", "parked" and "done"."""
        return self.read().status

    @property
    def waiting_on(self) -> str | None:
        """What it waits for, such as "approval"."""
        return self.read().waiting_on

    @property
    def reason(self) -> Reason | None:
        """Why it is parked, or went the way it did."""
        return self.read().reason

    @property
    def state(self) -> Any:
        """Its workflow's state."""
        return self.read().state

    @property
    def path(self) -> list[str]:
        """The phases that it has entered, in order."""
        return [event["to"] for event in self.events("transition")]

    @property
    def approval(self) -> Approval:
        """The open request for a person's decision."""
        listing = list_approvals(self.board.engine, Caller("test", "viewer"), self._key)
        for request in self.board.wait(listing).items:
            return request
        raise AssertionError(f"No approval is open.\n{self.story()}")

    @property
    def calls(self) -> list[CaseCall]:
        """The calls of its present phase that wait for a person, or that may have had effect."""
        return calls_answer(self.read())

    def result(self, kind: type[R], phase: str | None = None) -> R:
        """The result of that type. Fails with its history if there is none."""
        try:
            return self.read().result(kind, phase)
        except LookupError as error:
            raise AssertionError(f"{error}\n{self.story()}") from None

    def events(self, *types: str) -> list[Json]:
        """Its audit log, or only the events of these types."""
        events = self.board.wait(self.board.engine.events(self.workflow, self.id))
        return [event for event in events if not types or event["type"] in types]

    def story(self) -> str:
        """Where it is and how it got there."""
        lines = [f"{self!r}. Its history:"]
        for event in self.events():
            facts = [f"{k}={as_text(v)[:200]}" for k, v in event.items() if v and k not in _UNTOLD]
            lines.append(f"  {event['actor']}: {event['type']} {' '.join(facts)}")
        return "\n".join(lines)

    def expect(
        self,
        phase: str | None = None,
        *,
        status: str | None = None,
        waiting_on: str | None = None,
        reason: str | None = None,
    ) -> Self:
        """Fail, with the case's history, unless all that is given holds. `reason` is a code."""
        __tracebackhide__ = True
        wanted = {"phase": phase, "status": status, "waiting_on": waiting_on, "reason": reason}
        for name, value in wanted.items():
            if value is not None and value != getattr(found := getattr(self, name), "code", found):
                raise AssertionError(f"Expected {name} {value!r}, but {self.story()}")
        return self

    def approve(
        self, *, by: str = "approver", note: str | None = None, edit: dict[str, Any] | None = None
    ) -> Self:
        """Approve its open request. `edit` changes arguments, as in `edit={"cents": 500}`."""
        return self._decide("approve", by, note, edit)

    def reject(self, *, by: str = "approver", note: str | None = None) -> Self:
        """Reject its open request."""
        return self._decide("reject", by, note, None)

    def cancel(self, *, by: str = "test") -> Self:
        """Cancel it. Raises Conflict if that is refused."""
        return self._manage(interventions.cancel_case, by)

    def retry(self, *, by: str = "approver", repeat_calls: bool = False) -> Self:
        """As an approver, let it go on if it is parked, or run it again if it has failed.

        With `repeat_calls`, a new run makes again the calls that stand.
        """
        return self._manage(interventions.retry_case, by, repeat_calls, role="approver")

    def resolve(
        self,
        happened: bool,
        *,
        output: object = None,
        note: str | None = None,
        key: str | None = None,
        by: str = "approver",
    ) -> Self:
        """Say whether its unknown call happened: `case.resolve(True, output=Receipt(id="r1"))`."""
        said = (happened, output, note, key)
        return self._manage(interventions.resolve_case, by, *said, role="approver")

    def end(self, *, note: str | None = None, by: str = "approver") -> Self:
        """Let it end as it is, although a call of it has taken effect."""
        return self._manage(interventions.end_case, by, note, role="approver")

    def signal(self, name: str, payload: object = True, *, by: str = "test") -> Self:
        """End its wait. Its agent finds `payload` in `case.signal(name)`."""
        return self._manage(interventions.signal_case, by, name, payload)

    @property
    def _key(self) -> str:
        return CaseKey(self.workflow, self.id).text

    def _decide(
        self, decision: Choice, by: str, note: str | None, edit: dict[str, Any] | None
    ) -> Self:
        approver, request = Caller(by, "approver"), self.approval["id"]
        return self._do(decide(self.board.engine, approver, request, decision, note, edit))

    def _manage(
        self, act: Callable[..., Awaitable[Case]], by: str, *more: object, role: Role = "submitter"
    ) -> Self:
        return self._do(act(self.board.engine, Caller(by, role), self.workflow, self.id, *more))

    def _do(self, action: Awaitable[object]) -> Self:
        self.board.wait(action)
        self.board.settle()
        return self
