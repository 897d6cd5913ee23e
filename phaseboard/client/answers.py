"""The answers of the HTTP API for any workflow. The server builds and describes the same types."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # the one that pydantic can describe on Python 3.11

from phaseboard.contracts.statuses import Status

Json = dict[str, Any]


class Reason(TypedDict):
    """Why something went as it did. Programs read `code`, and people `message`."""

    code: str
    message: str


class CaseCall(TypedDict):
    """A call of a parked case's phase. If it is open, `cause` says why.

    It is "asked" of an approver, "begun", "pending", "unknown" or "done". One that is `lost` was
    made in a later step, which Redis lost.
    """

    key: str
    tool: str
    state: str
    arguments: Any
    output: Any
    cause: str | None
    lost: bool


class Progress(TypedDict):
    """Where a case stands. `results` has one for each phase that has given one."""

    id: str
    workflow: str
    workflow_version: int
    run: int
    version: int
    current_phase: str
    status: Status
    waiting_on: str | None
    attempt: int
    approved_tools: list[str]
    results: Json
    reason: Reason | None
    calls: NotRequired[list[CaseCall]]  # while it is parked


class Case(Progress):
    """A case of any workflow, as `client.case(workflow, id)` gives it."""

    input: Any
    state: Any


class Cases(TypedDict):
    """A page of cases. `next` is the cursor of the page after it."""

    cases: list[Case]
    next: str | None


class Outcome(TypedDict):
    """What became of one of a batch of submissions."""

    id: str | None
    outcome: Literal["accepted", "duplicate", "conflict", "invalid"]
    error: NotRequired[Reason]


class Outcomes(TypedDict):
    """One for each of a batch, in its order."""

    results: list[Outcome]


class Events(TypedDict):
    """A page of a case's audit log, oldest first. Each has `at`, `actor`, `type` and its fields."""

    events: list[Json]
    next: str | None


class Summary(TypedDict):
    """How many cases there are, and their `amounts` by phase and then by unit."""

    phases: dict[str, int]
    statuses: dict[str, int]
    amounts: dict[str, dict[str, str]]
    confirmed_totals: NotRequired[dict[str, str]]  # of orders


class Approval(TypedDict):
    """A call that waits for a person. Pass its `id` to `client.decide`."""

    id: str
    workflow: str
    case_id: str
    tool: str
    arguments: Json
    reason: str
    submitted_by: str
    asked_at: str
    expires_at: str


class Approvals(TypedDict):
    """A page of open requests, oldest first."""

    approvals: list[Approval]
    next: str | None


class DecidedApproval(Approval):
    """A request, with what was just decided."""

    decision: Literal["approve", "reject"]
    decided_by: str


class Discrepancy(TypedDict):
    """The ledger and a case's history disagree about the call with this `key`."""

    id: str
    workflow: str
    case_id: str
    tool: str
    key: str
    code: str
    message: str
    found_at: str


class Discrepancies(TypedDict):
    """A page of the open ones, oldest first."""

    discrepancies: list[Discrepancy]
    next: str | None


class Controls(TypedDict):
    """The paused phases and the tools that are off, each with who did it."""

    paused: dict[str, str]
    tools_off: dict[str, str]


class Token(TypedDict):
    """Whom a token names, and what they may do."""

    name: str
    role: str
    agent: str | None
    created_at: str


class Tokens(TypedDict):
    """Every token but the admin's."""

    tokens: list[Token]


class CreatedToken(TypedDict):
    """The only answer that shows the `token` itself."""

    name: str
    role: str
    agent: str | None
    token: str


class Erased(TypedDict):
    """How many cases an erasure reached. `notes` say what else follows, and where copies remain."""

    cases: int
    notes: list[str]
