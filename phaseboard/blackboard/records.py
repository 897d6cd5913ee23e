"""What passes between the blackboard and those who use it."""

from datetime import UTC, datetime
from typing import Literal, NamedTuple, cast

import msgspec

from phaseboard.blackboard.case_hash import CaseHash, Fields
from phaseboard.contracts.events import Event
from phaseboard.contracts.statuses import Status

# The phase of a case that SQL has accepted and the archive has not yet seen on the board.
INITIAL = "initial"


class CaseKey(NamedTuple):
    """What names a case. Stores hold it as text, and so does `case.key`.

    CaseKey("order", "1001").text == "order/1001"
    CaseKey.parse(case.key).id == "1001"
    """

    workflow: str
    id: str

    @classmethod
    def parse(cls, text: str) -> "CaseKey":
        """An id may hold slashes, and a workflow's name cannot."""
        workflow, _, case_id = text.partition("/")
        return cls(workflow, case_id)

    @property
    def text(self) -> str:
        """As "workflow/id"."""
        return f"{self.workflow}/{self.id}"


def workflow_of(table_name: str) -> str:
    """A table's name is "workflow@version"."""
    return table_name.partition("@")[0]


def timestamp(ms: int) -> str:
    """Milliseconds since 1970 as every answer writes a time: "2031-12-24T18:00:00.000Z"."""
    moment = datetime.fromtimestamp(ms / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def as_text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def event_list(events: list[Event]) -> str | None:
    """Events as Lua joins them: a JSON array without its brackets."""
    return as_text(events)[1:-1] or None


class Submission(msgspec.Struct):
    """A new case that has been checked. `engine.submission` makes one."""

    workflow: str
    table: str
    id: str
    input: str
    labels: list[str]
    actor: str


class Creation(msgspec.Struct, omit_defaults=True, gc=False):
    """See lua/create.lua."""

    key: str
    run: int
    table: str
    input: str
    actor: str
    events: str | None
    fields: Fields | None = None


CommitKind = Literal["move", "wait", "park", "release", "note"]


class Ending(msgspec.Struct):
    """A way out of its phase that a case has chosen, and that its calls hold up."""

    to: str  # "" for parking
    reason: str  # JSON, or ""
    as_it_is: bool = False  # an approver lets it end with its calls standing


class Commit(msgspec.Struct, omit_defaults=True):
    """See lua/commit.lua."""

    key: str
    lease: str
    agent: str
    phase: str
    kind: CommitKind
    to: str | None = None
    waiting_on: str | None = None
    delay_ms: int | None = None
    problem: str | None = None
    fields: Fields | None = None
    events: str | None = None
    holds: str | None = None
    drop: list[str] | None = None
    leaving: bool = False
    notes: int = 0
    gives_up: bool = False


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

    @property
    def changed(self) -> CaseHash:
        return CaseHash(self.changes)

    def read_events(self) -> list[Event]:
        """An App's own events are among them, under types that `Event` does not list."""
        return cast(list[Event], msgspec.json.decode(self.events))


class Controls(msgspec.Struct):
    """Operators' switches, each with who set it: paused "workflow/phase"s, and tools off."""

    paused: dict[str, str] = {}
    tools_off: dict[str, str] = {}


class Claim(msgspec.Struct):
    lease: str
    cases: list[tuple[str, CaseHash]]
    controls: Controls
    suspects_wait: bool


class Census(msgspec.Struct):
    """Who is on the board: cases by (table, phase, status), and live workers by agent."""

    counts: dict[tuple[str, str, Status], int] = {}
    workers: dict[str, set[str]] = {}
