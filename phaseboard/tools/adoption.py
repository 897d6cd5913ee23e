"""Takes into a case's journal the ledger rows that it had not read."""

import msgspec
from msgspec.structs import replace

from phaseboard.blackboard import calls
from phaseboard.blackboard.calls import OPEN, CallState, Record
from phaseboard.blackboard.tables import LedgerRow
from phaseboard.contracts.events import CallSettled, ToolCall
from phaseboard.tools.journal import Journal
from phaseboard.tools.ledger import TurnOver
from phaseboard.tools.toolbox import Toolbox


def adopt(journal: Journal, toolbox: Toolbox, added: list[LedgerRow]) -> None:
    case = journal.case
    this_run = calls.run_prefix(case.key, case.run)
    for row in added:
        if row.call.startswith(this_run):
            _adopt_row(journal, toolbox, row, calls.decode_record(row.detail))
    for key, record in list(journal.records.items()):
        if record.ahead and key.startswith(journal.prefix):  # the case is there again
            reached = replace(record, ahead="")
            logged = record.state == "done" and not record.key
            journal.put(key, reached, done_event(key, reached, "ledger") if logged else None)
    journal.known, journal.unread = max(journal.known, added[-1].number), False
    journal.is_current = True


def done_event(key: str, record: Record, found_by: str) -> ToolCall:
    """For a call whose own turn did not log it."""
    return {
        "type": "tool_call",
        "tool": record.tool,
        "arguments": msgspec.Raw(record.arguments or "null"),
        "output": msgspec.Raw(record.output),
        "key": record.key or key,
        "found_by": "lookup" if found_by == "lookup" else "ledger",
    }


def _adopt_row(journal: Journal, toolbox: Toolbox, row: LedgerRow, given: Record) -> None:
    key, record = row.call, journal.records.get(row.call)
    if row.kind == "closed":  # the controller will find that Redis has lost its end
        raise TurnOver
    if row.kind == "restored":
        for each in (journal.changes, journal.case.stored):
            each.restored_ms, each.restored_run = given.began_ms, given.tries or journal.case.run
    elif row.kind == "excused":
        for key, record in list(journal.records.items()):
            owed = "" if key.startswith(journal.prefix) else record.owed
            journal.put(key, replace(record, owed=owed, ahead=record.ahead.replace(" undoing", "")))
    elif row.kind == "inherited":
        journal.put(key, given)
    elif row.kind == "try":
        if record is None or (record.state != "done" and given.try_id not in ("", record.try_id)):
            _adopt_try(journal, toolbox, key, given)
    elif record and record.state != "done":
        _adopt_outcome(journal, row, record, given)


def _adopt_try(journal: Journal, toolbox: Toolbox, key: str, record: Record) -> None:
    if key.startswith(journal.prefix):
        journal.put(key, record)
        return
    case, tool = journal.case, toolbox.tools.get(record.tool)
    phase, undoing = calls.phase_of(key, case.key), case.workflow.undo_phases
    holds = not tool or tool.needs_undo
    if phase in undoing:  # what came before has been undone, if the case gets here again
        for earlier, other in list(journal.records.items()):
            if other.ahead and calls.phase_of(earlier, case.key) != phase:
                holds |= "lost" not in other.ahead  # in that call's place
                _mark_undone(journal, earlier, True)
    words = ["unreached" if holds else "lost"]
    words.append("undoing" if phase in undoing else "ahead")  # a cancel waits only for the second
    event = CallSettled(type="call_adopted", tool=record.tool, key=key)
    event["arguments"] = msgspec.Raw(record.arguments or "null")
    known = journal.get(key).ahead
    journal.put(key, replace(record, ahead=" ".join(words)), None if known else event)


def _adopt_outcome(journal: Journal, row: LedgerRow, record: Record, given: Record) -> None:
    key, present = row.call, row.call.startswith(journal.prefix)
    record = replace(record, tool=record.tool or calls.tool_of(key, journal.prefix))
    if row.kind == "done":
        done = replace(record, state="done", output=given.output, alive="", cause="", owed="unseen")
        journal.put(
            key, done, done_event(key, done, "ledger") if present and not done.ahead else None
        )
    elif row.kind == "not_done":
        journal.put(key, not_done(record))
        if "undoing" in record.ahead and not journal.lost_an_undo():
            for earlier, other in list(journal.records.items()):
                if "undone" in other.ahead:
                    _mark_undone(journal, earlier, False)
    elif record.state in OPEN and record.try_id == given.try_id:
        # After a poll that failed, running the tool again is a new try.
        state: CallState = "pending" if record.state == given.state == "pending" else "begun"
        journal.put(key, replace(record, state=state, alive=""))


def _mark_undone(journal: Journal, key: str, undone: bool) -> None:
    """A call that was lost holds its case, unless it needs no undoing or an undo's call does so."""
    words = [word for word in journal.get(key).ahead.split() if word not in ("undone", "unreached")]
    if undone or "lost" not in words:
        words.insert(0, "undone" if undone else "unreached")
    journal.put(key, replace(journal.get(key), ahead=" ".join(words)))


def not_done(record: Record) -> Record:
    """Its approval stays with the call."""
    return replace(record, state="new", alive="", cause="", owed="", ahead="")
