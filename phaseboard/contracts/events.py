"""The events that the engine writes in a case's audit log. `type` tells them apart.

Arguments and outputs are JSON that is kept encoded on its way to the log, and decoded when read.
"""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict

# An event of any type, an App's own included. It has at least a "type".
AnyEvent = Mapping[str, Any]
Choice = Literal["approve", "reject"]


class Submitted(TypedDict):
    type: Literal["submitted"]
    run: int
    input_digest: str


# `ms` is the time spent in the phase that the case leaves.
Transition = TypedDict(
    "Transition", {"type": Literal["transition"], "from": str, "to": str, "ms": int}
)


class Waiting(TypedDict):
    type: Literal["waiting"]
    on: str


class Parked(TypedDict):
    type: Literal["parked"]
    reason: dict[Literal["code", "message"], str]


class TurnFailed(TypedDict):
    type: Literal["error", "outage"]
    code: str
    message: str
    attempt: NotRequired[int]  # an outage uses none


class StateUpdate(TypedDict):
    type: Literal["state_update"]
    update: str


class ToolCall(TypedDict):
    type: Literal["tool_call"]
    tool: str
    arguments: Any
    cached: NotRequired[bool]
    output: NotRequired[Any]
    key: NotRequired[str]  # a read has none
    gates: NotRequired[list[str]]
    # Who said that it happened, if its own turn did not see that.
    found_by: NotRequired[Literal["lookup", "ledger"]]


class CallSettled(TypedDict):
    """The engine found that a call did not happen, or took over one that Redis had lost."""

    type: Literal["call_not_done", "call_adopted"]
    tool: str
    key: str
    arguments: NotRequired[Any]


class CallResolved(TypedDict):
    """A person said whether a call happened, or a worker that had lost its case did."""

    type: Literal["call_resolved", "call_reported"]
    tool: str
    key: str
    happened: bool | None  # None if the worker does not know
    note: NotRequired[str | None]


class CallsLeftOpen(TypedDict):
    """The case took its undo edge, whose agent must stop their late effects."""

    type: Literal["calls_left_open"]
    keys: list[str]


class Discrepancy(TypedDict):
    type: Literal["discrepancy"]
    id: str
    tool: str
    key: str
    code: str
    message: str


class Noted(TypedDict):
    """An approver ended a case with its calls standing, or has dealt with a discrepancy."""

    type: Literal["ended_as_it_is", "discrepancy_dismissed"]
    note: str | None
    id: NotRequired[str]


class Refusal(TypedDict):
    """Something was turned down or, if "observed", would have been."""

    type: Literal["refusal", "observed", "approval_lapsed"]
    code: str
    message: str
    # Where a contract or a gate said no.
    contract: NotRequired[str]
    rule: NotRequired[str]
    input_hash: NotRequired[str]
    line: NotRequired[str]
    expected: NotRequired[Any]
    # Where a call was refused.
    tool: NotRequired[str]
    arguments: NotRequired[Any]
    id: NotRequired[str]  # of the approval that lapsed


class ApprovalRequested(TypedDict):
    type: Literal["approval_requested"]
    id: str
    tool: str
    call_key: str
    arguments: Any
    reason: str
    expires_ms: int


class ApprovalClosed(TypedDict):
    type: Literal["approval_closed"]
    id: str


class Decision(TypedDict):
    """What a person said of a request for approval. It reaches the case as a signal."""

    decision: Choice
    by: str
    note: str | None
    arguments: Any  # None unless they were edited


class Decided(Decision):
    type: Literal["decision"]
    id: str
    tool: str


class Signalled(TypedDict):
    type: Literal["signal"]
    name: str
    payload: NotRequired[Any]


class JobRequested(TypedDict):
    type: Literal["job_requested"]
    job: str
    tool: str
    key: str
    idempotent: bool
    gates: list[str]


class JobEnded(TypedDict):
    type: Literal["job_ended"]
    job: str
    tool: str
    error: str | None


class Claimed(TypedDict):
    """A remote agent took the case, with the token of this name."""

    type: Literal["claimed"]
    token: str


# The App's own agent finished the turn `for` a remote one.
FinishedByCode = TypedDict("FinishedByCode", {"type": Literal["finished_by_code"], "for": str})


class ModelCall(TypedDict):
    type: Literal["model_call"]
    prompt: str
    model: str
    answered_by: str
    cached: bool
    input_tokens: int
    output_tokens: int
    seconds: float


class ModelFailed(TypedDict):
    type: Literal["model_failed"]
    prompt: str
    model: str
    code: str
    message: str


class ModelReplaced(TypedDict):
    """Plain code took the turn, because no model could."""

    type: Literal["model_replaced"]
    code: str


class Confidence(TypedDict):
    type: Literal["confidence"]
    value: float
    votes: int


class Erased(TypedDict):
    type: Literal["erased"]
    vouchers: dict[str, str]


class Marker(TypedDict):
    """An event whose type says all."""

    type: Literal[
        "cancel_requested", "cancel_dropped", "retry_requested", "deadline_passed", "lease_expired",
        "rebuilt", "pace_reached",
    ]  # fmt: skip


Event = (
    Submitted | Transition | Waiting | Parked | TurnFailed | StateUpdate | ToolCall | Refusal
    | ApprovalRequested | ApprovalClosed | Decided | Signalled | JobRequested | JobEnded | Claimed
    | FinishedByCode | ModelCall | ModelFailed | ModelReplaced | Confidence | Erased | Marker
    | CallSettled | CallResolved | CallsLeftOpen | Discrepancy | Noted
)  # fmt: skip
