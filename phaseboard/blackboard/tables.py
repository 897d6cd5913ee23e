"""The blackboard's SQL tables, each followed by the records that its rows are read as."""

from typing import Literal

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard.records import CaseKey, workflow_of
from phaseboard.contracts.statuses import Status
from phaseboard.storage.rows import Key, column, table

# One row per id, for good. Intake writes it in the phase "initial"; only the archive moves it.
cases = table(
    "cases",
    column("key", Key, primary_key=True),
    column("workflow", Key),
    column("table_name", Key),
    column("partition", sa.Integer),
    column("run", sa.Integer),
    column("accepted_us", sa.BigInteger),
    column("phase", Key),
    column("status", Key),
    column("submitted_by", sa.Text, nullable=True),
    # Personal data stands here and in `labels`. The audit log has only the keyed digest.
    column("input", sa.Text, nullable=True),
    column("digest", sa.Text, nullable=True),
    column("waiting_on", sa.Text, nullable=True),
    column("entered_ms", sa.BigInteger, nullable=True),
    column("reason", sa.Text, nullable=True),
    column("problem", sa.Text, nullable=True),
    column("amount", sa.Text, nullable=True),
    column("reason_code", sa.Text, nullable=True),  # of the problem, or else of the reason
    sa.Index("cases_by_group", "workflow", "phase", "status", "accepted_us"),
)


class CasePlace(msgspec.Struct, gc=False):
    """Where on the board a run belongs."""

    key: str
    partition: int
    run: int

    @property
    def id(self) -> str:
        """The id that the case was submitted under."""
        return CaseKey.parse(self.key).id


class CaseStatus(CasePlace, gc=False):
    workflow: str
    table_name: str
    accepted_us: int
    phase: str
    status: Status


class NewCase(CaseStatus, gc=False):
    """What intake writes."""

    submitted_by: str
    input: str
    digest: str


class CaseProgress(CaseStatus, gc=False):
    """What the archive keeps up to date. A `reason` or `problem` is JSON."""

    waiting_on: str | None
    entered_ms: int | None
    reason: str | None
    problem: str | None
    reason_code: str | None
    amount: str | None


class CaseRow(CaseProgress, gc=False):
    """A case's row in the table `cases`, as last archived. Its `input` is JSON."""

    submitted_by: str
    input: str
    digest: str


labels = table(
    "labels",
    column("label", Key, primary_key=True),  # "workflow/name:value"
    column("accepted_us", sa.BigInteger, primary_key=True),
    column("key", Key, primary_key=True),
    sqlite_with_rowid=False,
)

# A row holds the entries of one case that were archived together, as a JSON array.
audit = table(
    "audit",
    column("partition", sa.Integer, primary_key=True),
    column("seq", sa.BigInteger, primary_key=True),
    column("key", Key, index=True),
    column("entries", sa.Text),
    column("mac", sa.Text),
    # Set when personal data is erased from `entries`: the digest that `mac` was made from.
    column("erased_digest", sa.Text, nullable=True),
    # Compressing an ordinary row would cost more than writing it does.
    postgresql_with={"toast_tuple_target": 8160},
)


class AuditRow(msgspec.Struct, gc=False):
    partition: int
    seq: int
    key: str
    entries: str
    mac: str


# Where the archive of each partition stands. Whoever archives holds this row's lock.
partitions = table(
    "partitions",
    column("partition", sa.Integer, primary_key=True),
    column("position", sa.Text),
    column("seq", sa.BigInteger),
    column("mac", sa.Text),  # a seal over the last row's, so that a cut tail cannot be made to fit
)


class PartitionRow(msgspec.Struct):
    partition: int
    position: str
    seq: int
    mac: str


# Sums over `cases`, so that a summary costs the same at any size. Amounts are decimal text.
totals = table(
    "totals",
    column("partition", sa.Integer, primary_key=True),
    column("table_name", Key, primary_key=True),
    column("phase", Key, primary_key=True),
    column("status", Key, primary_key=True),
    column("unit", Key, primary_key=True),
    column("count", sa.BigInteger),
    column("amount", sa.Text),
)


class TotalRow(msgspec.Struct):
    partition: int
    table_name: str
    phase: str
    status: Status
    unit: str
    count: int
    amount: str

    @property
    def workflow(self) -> str:
        return workflow_of(self.table_name)


# Transitions per minute. `reason` is the code with which a case ended, if this edge ended it.
flows = table(
    "flows",
    column("workflow", Key, primary_key=True),
    column("minute", sa.BigInteger, primary_key=True),
    column("source", Key, primary_key=True),
    column("target", Key, primary_key=True),
    column("reason", Key, primary_key=True),
    column("partition", sa.Integer, primary_key=True),
    column("count", sa.BigInteger),
    column("total_ms", sa.BigInteger),
)

# A row stays until its event is archived, so a Redis that lost it hears it again.
outbox = table(
    "outbox",
    column("id", Key, primary_key=True),
    column("key", Key, index=True),
    column("partition", sa.Integer),
    column("written_us", sa.BigInteger, index=True),
    column("kind", sa.Text),
    column("actor", sa.Text),
    column("name", sa.Text, nullable=True),
    column("payload", sa.Text, nullable=True),
    column("event", sa.Text),
    column("ledger", sa.Integer, nullable=True),  # how many rows the case's ledger had by then
)

OutboxKind = Literal["wake", "cancel", "resume", "report", "note"]


class OutboxRow(msgspec.Struct):
    id: str
    key: str
    partition: int
    written_us: int
    kind: OutboxKind
    actor: str
    name: str | None
    payload: str | None
    event: str
    ledger: int | None = None


approvals = table(
    "approvals",
    column("id", Key, primary_key=True),
    column("key", Key, index=True),
    column("tool", sa.Text),
    column("call_key", sa.Text),
    column("arguments", sa.Text),
    column("reason", sa.Text),
    column("asked_ms", sa.BigInteger),
    column("expires_ms", sa.BigInteger),
    column("state", Key),  # open, approved, rejected, or closed without a decision
    column("decided_by", sa.Text, nullable=True),
    sa.Index("approvals_by_state", "state", "asked_ms"),
)


class ApprovalRow(msgspec.Struct):
    id: str
    key: str
    tool: str
    call_key: str
    arguments: str
    reason: str
    asked_ms: int
    expires_ms: int
    state: Literal["open", "approved", "rejected", "closed"] = "open"
    decided_by: str | None = None


# The call ledger: see calls.py. `call` is a call's key, and `detail` its record.
ledger = table(
    "ledger",
    column("key", Key, primary_key=True),
    column("number", sa.Integer, primary_key=True),
    column("kind", sa.Text),
    column("call", sa.Text),
    column("detail", sa.Text),
    sqlite_with_rowid=False,
)

# try: one is about to begin. done, not_done: the call's outcome. ended: a try has, with no outcome.
# fence: a new worker took over. inherited: from an earlier run. excused: an approver lets the agent
# diverge. restored: the database came from a backup. closed: the run has ended.
LedgerKind = Literal[
    "try", "done", "not_done", "ended", "fence", "inherited", "excused", "restored", "closed"
]


class LedgerRow(msgspec.Struct, gc=False):
    key: str
    number: int
    kind: LedgerKind
    call: str
    detail: str


discrepancies = table(
    "discrepancies",
    column("id", Key, primary_key=True),
    column("key", Key, index=True),
    column("call", sa.Text),
    column("tool", sa.Text),
    column("code", sa.Text),
    column("at_ms", sa.BigInteger),
    column("state", Key),  # open or dismissed
    sa.Index("discrepancies_by_state", "state", "at_ms"),
)


class DiscrepancyRow(msgspec.Struct):
    id: str
    key: str
    call: str
    tool: str
    code: str
    at_ms: int
    state: Literal["open", "dismissed"] = "open"


workflow_tables = table(
    "workflow_tables",
    column("name", Key, primary_key=True),  # "workflow@version"
    column("definition", sa.Text),
)

# Small facts about the whole installation, such as its id and the operators' switches.
facts = table("facts", column("name", Key, primary_key=True), column("value", sa.Text))
