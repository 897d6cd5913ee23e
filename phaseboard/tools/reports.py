"""What a worker saw of a call, told to the ledger after it has lost the case or ended its turn."""

from dataclasses import dataclass

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard import calls, discrepancies
from phaseboard.blackboard.calls import Record
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.tables import LedgerKind, LedgerRow
from phaseboard.contracts.events import CallResolved
from phaseboard.tools import spending
from phaseboard.tools.spending import Spend

ACTOR = "late worker"


@dataclass(frozen=True)
class Report:
    case_key: str
    run: int
    call: str
    record: Record  # as its try left it
    idempotent: bool


def outcome_of(record: Record) -> LedgerKind:
    return "done" if record.state == "done" else "not_done" if record.state == "new" else "ended"


def wanted(call: str, record: Record) -> tuple[str, list[Spend], bool]:
    """What `spending.spend` takes. Only a call that is about to begin can be held to a limit."""
    spends = msgspec.json.decode(record.spends, type=list[Spend])
    return call, spends, record.approved or record.state == "done"


def hear(conn: sa.Connection, outbox: Outbox, told: list[Report]) -> list[None]:
    for report in told:
        _hear(conn, outbox, report)
    return [None] * len(told)


def _hear(conn: sa.Connection, outbox: Outbox, report: Report) -> None:
    key, call, record, kind = report.case_key, report.call, report.record, outcome_of(report.record)
    of_call = calls.rows_of_call(conn, key, call)
    own = [
        row.number
        for row in of_call
        if row.kind == "try" and calls.decode_record(row.detail).try_id == record.try_id
    ]
    if not own:  # it never began
        return
    since = [row for row in of_call if row.number > own[0]]
    code = _clash(kind, since, report.idempotent)
    if code and (event := discrepancies.add(conn, key, call, record.tool, code, outbox.now_ms)):
        outbox.note(key, ACTOR, event)

    happened = None if kind == "ended" else kind == "done"
    said = CallResolved(type="call_reported", tool=record.tool, key=call, happened=happened)
    # Whatever came later speaks for the call, unless that has missed an effect.
    if since and not (code and kind == "done"):
        outbox.note(key, ACTOR, said)
        return
    outcome = Record(record.state, output=record.output, try_id=record.try_id)
    calls.add_rows(conn, key, [(kind, call, outcome)])
    if record.spends and kind == "done":
        spending.spend(conn, [wanted(call, record)], outbox.now_ms)
    elif record.spends and kind == "not_done":
        spending.give_back(conn, [call])
    outbox.add("report", key, ACTOR, said)


def _clash(kind: LedgerKind, since: list[LedgerRow], idempotent: bool) -> str | None:
    """How the outcome of a try contradicts the rows that its call has had since."""
    kinds = [row.kind for row in since if row.kind != "ended"]
    if kind == "not_done":
        return "did_not_happen" if kinds[:1] == ["done"] else None
    if "not_done" not in kinds or (idempotent and kinds[-1] != "not_done"):
        return None
    if kind == "ended":  # it may still have been at work when that was said
        return "may_have_happened"
    return "happened" if kinds[-1] == "not_done" else "happened_twice"
