"""What people and programs do to a case that they did not leave to its agents."""

import msgspec
import sqlalchemy as sa
from pydantic_core import to_jsonable_python

from phaseboard.blackboard import calls, erasure, inheritance, register, tables
from phaseboard.blackboard.calls import Record
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import INITIAL, Ending, as_text
from phaseboard.blackboard.tables import CasePlace, OutboxKind
from phaseboard.contracts.errors import Conflict, Forbidden, Invalid, NotFound, Refused
from phaseboard.contracts.events import CallResolved, Noted, Signalled
from phaseboard.contracts.rules import describe
from phaseboard.engine.access import APPROVE, MANAGE, Caller, operation
from phaseboard.engine.engine import Engine
from phaseboard.phases.case import Case, reason_text
from phaseboard.storage import rows
from phaseboard.tools import gates, spending
from phaseboard.tools.call import Call

MAX_SIGNAL_BYTES = 100_000
# Every claim of a case carries the signals that it has yet to handle.
MAX_UNHANDLED_BYTES = 5_000_000
# A second "it did not happen" within this time is taken for the same one, sent twice.
REPEAT_MS = 10_000


@operation(MANAGE)
async def cancel_case(engine: Engine, caller: Caller, workflow: str, case_id: str) -> Case:
    """Send a case along its undo edge. Asking twice is harmless; Conflict if it is too late."""
    case = await _known_case(engine, workflow, case_id)
    if case.status == "done":
        return _unless_ended_otherwise(case)
    guard = engine.app.cancel_guards.get(workflow)
    name = case.workflow.start if case.current_phase == INITIAL else case.current_phase
    undo = case.workflow.steps[name].undo

    def decide(conn: sa.Connection, outbox: Outbox) -> None:
        first = (guard and guard(conn, outbox, case)) or ()
        if name not in first and not undo:
            raise Conflict("no_undo", f"A {workflow} cannot be cancelled in '{name}'.")
        if name not in first and undo in case.workflow.finals and "stands" in case.stored.holds:
            message = f"A call in '{name}' has taken effect, and a cancel would not undo it."
            raise Conflict("too_late", message)
        outbox.cancel(case.key, caller.name, first)

    if not case.cancel_requested:
        await engine.write(decide)
    return _unless_ended_otherwise(await engine.case(workflow, case_id))


@operation(MANAGE)
async def retry_case(
    engine: Engine, caller: Caller, workflow: str, case_id: str, repeat_calls: bool = False
) -> Case:
    """A parked case goes on. A failed one starts a new run, on the newest table.

    The new run does not repeat the calls that stand, unless an approver passes `repeat_calls`.
    Only an approver may retry an unknown outcome, which says that it did not happen, or a case
    that has diverged.
    """
    case = await _known_case(engine, workflow, case_id)
    final = case.workflow.finals.get(case.current_phase)
    if case.status == "parked":
        if repeat_calls:
            message = "Only a case that has failed can start anew and repeat its calls."
            raise Conflict("cannot_retry", message)
        await _resume(engine, caller, case)
    elif final and final.failed:
        if repeat_calls:
            _require_approver(caller, "have a case repeat its calls")
        table = engine.app.workflow(workflow).table
        read_only = {name for name, tool in engine.app.tools.items() if tool.read_only}

        def start(conn: sa.Connection, outbox: Outbox) -> list[CasePlace]:
            if register.run_again(conn, case.key, case.run, table):
                erasure.refuse_if_erased(conn, case.key)  # under the lock that erasing takes
                event = {"type": "retry_requested"}
                if not repeat_calls:
                    inheritance.inherit(conn, case.key, case.run, read_only)
                outbox.note(
                    case.key, caller.name, event | ({"repeat_calls": True} if repeat_calls else {})
                )
            return rows.load(conn, CasePlace, tables.cases.c.key, [case.key])

        await engine.board.catch_up()
        await engine.board.place(await engine.write(start))
    else:
        state = f"{case.status} in '{case.current_phase}'"
        message = f"The {workflow} {case_id} is {state}. Only parked or failed ones can retry."
        raise Conflict("cannot_retry", message)
    return await engine.case(workflow, case_id)


@operation(APPROVE)
async def resolve_case(
    engine: Engine,
    caller: Caller,
    workflow: str,
    case_id: str,
    happened: bool,
    output: object = None,
    note: str | None = None,
    key: str | None = None,
) -> Case:
    """Say whether the open call of a parked case took effect, as for `outcome_unknown`.

    If it did, `output` is what its tool would have returned. `key` names the call, and is needed
    if several are unknown.
    """
    case = await _known_case(engine, workflow, case_id)
    unknown = {call: record for call, record in _open_calls(case).items() if key in (None, call)}
    if len(unknown) > 1:
        unknown = _unknown(case) or unknown
    if not unknown:
        message = (
            f"The {workflow} {case_id} has no {'such ' if key else ''}unknown outcome: "
            f"it is {case.status} in '{case.current_phase}'."
        )
        raise Conflict("nothing_unknown", message)
    if len(unknown) > 1:
        message = (
            f"Several calls are unknown, so name one as `key`: {', '.join(list(unknown)[:5])}."
        )
        raise Invalid("several_unknown", message)
    [(call, record)] = unknown.items()
    if not happened and output is not None:
        raise Invalid("invalid_request", "A call that did not happen has no output.")
    text = _checked_output(engine, case, call, record, output) if happened else None
    # A case that was on its way out, as after its deadline, goes on out. A retry starts it afresh.
    kind: OutboxKind = (
        "report" if case.reason and case.reason.code == "outcome_unknown" else "resume"
    )
    await engine.write(_resolve, caller, case, call, record, text, note, kind)
    return await engine.case(workflow, case_id)


@operation(APPROVE)
async def end_case(
    engine: Engine, caller: Caller, workflow: str, case_id: str, note: str | None = None
) -> Case:
    """Let a parked case end as it is, although a call of it has taken effect."""
    case = await _known_case(engine, workflow, case_id)
    if (ending := ending_of(case)) is None:
        message = f"The {workflow} {case_id} is not kept from its end by a call that stands."
        raise Conflict("cannot_end", message)
    event = Noted(type="ended_as_it_is", note=note)
    await engine.write(
        lambda _, outbox: outbox.add("resume", case.key, caller.name, event, None, as_text(ending))
    )
    return await engine.case(workflow, case_id)


def ending_of(case: Case) -> Ending | None:
    """How `end_case` would end it, or None if that would be refused."""
    holds, phase = case.stored.holds.split(), case.workflow.steps.get(case.current_phase)
    if case.status != "parked" or not phase or {"open", "stoppable"} & set(holds):
        return None
    ending = Ending(phase.undo or "", reason_text("cancelled", "The case was cancelled."))
    if case.stored.ending:
        ending = msgspec.json.decode(case.stored.ending, type=Ending)
    held = {"stands", "unreached"} & set(holds) and ending.to in case.workflow.finals
    return Ending(ending.to, ending.reason, as_it_is=True) if held else None


@operation(MANAGE)
async def signal_case(
    engine: Engine, caller: Caller, workflow: str, case_id: str, name: str, payload: object
) -> Case:
    """End the case's wait. Its agents find `payload` in `case.signal(name)`."""
    case = await _known_case(engine, workflow, case_id)
    if case.status == "done":
        raise _already_ended(case)
    if name not in case.workflow.signals:
        message = f"{name!r} is not among the `signals` of the workflow '{workflow}'."
        raise NotFound("unknown_signal", message)
    payload = to_jsonable_python(payload)
    event, size = (
        Signalled(type="signal", name=name, payload=payload),
        len(as_text(payload).encode()),
    )
    if size > MAX_SIGNAL_BYTES:
        raise Invalid("too_large", f"A signal's payload may take {MAX_SIGNAL_BYTES:,} bytes.")
    waiting = [len(text.encode()) + 100 for _, _, text in case.stored.signals_sent()]
    if size + sum(waiting) > MAX_UNHANDLED_BYTES:
        message = (
            f"The case has {len(waiting):,} signals that no phase has handled. Try again later."
        )
        raise Conflict("too_many_signals", message)
    await engine.write(
        lambda _, outbox: outbox.wake(case.key, caller.name, event, name=name, payload=payload)
    )
    return await engine.case(workflow, case_id)


async def _known_case(engine: Engine, workflow: str, case_id: str) -> Case:
    """During a deploy, a case may be on a version of its table that only the new App has."""
    case = await engine.case(workflow, case_id)
    if case.status != "done" and case.stored.table not in engine.app.tables:
        message = f"This process does not have {case.stored.table}. Ask one that runs the new App."
        raise Conflict("unknown_version", message)
    return case


def _open_calls(case: Case) -> dict[str, Record]:
    """Those of a parked case, which the engine is not at work on."""
    found = calls.present_calls(case.key, case.stored) if case.status == "parked" else {}
    return {key: record for key, record in found.items() if record.state in calls.OPEN}


def _unknown(case: Case) -> dict[str, Record]:
    return {key: record for key, record in _open_calls(case).items() if record.state == "unknown"}


def _require_approver(caller: Caller, to: str) -> None:
    if not APPROVE.allows(caller):
        raise Forbidden("forbidden", f"Only an approver may {to}.")


async def _resume(engine: Engine, caller: Caller, case: Case) -> None:
    code = case.reason and case.reason.code
    # Whoever retries for another reason, such as a deadline, says nothing about a call.
    unknown, diverged = _unknown(case) if code == "outcome_unknown" else {}, code == "diverged"
    if unknown or diverged:
        what = (
            "an unknown outcome, which says that it did not happen"
            if unknown
            else "a case that has diverged"
        )
        _require_approver(caller, f"retry {what}")

    def resume(conn: sa.Connection, outbox: Outbox) -> None:
        for call, record in unknown.items():
            _resolve(conn, outbox, caller, case, call, record, None, None, "resume")
        if diverged:
            _require_no_news(conn, case, prefix := calls.run_prefix(case.key, case.run))
            calls.add_rows(conn, case.key, [("excused", prefix, Record())])
        if not unknown:
            outbox.resume(case.key, caller.name)

    await engine.write(resume)


def _checked_output(engine: Engine, case: Case, key: str, record: Record, output: object) -> str:
    tool = engine.app.tools[record.tool]
    try:
        if not record.arguments:
            return tool.outputs.dump(tool.outputs.check(output))
        call = Call(tool.arguments.load(record.arguments), case, key, engine.resources)
        return tool.outputs.dump(gates.check_output(tool, call, output))
    except (Refused, ValueError) as error:
        said = error.message if isinstance(error, Refused) else describe(error)
        needs = f"{tool.name} has an output, so give what it would have returned. "
        raise Invalid("output_contract", f"{needs if output is None else ''}{said}") from None


def _resolve(
    conn: sa.Connection,
    outbox: Outbox,
    caller: Caller,
    case: Case,
    call: str,
    record: Record,
    output: str | None,
    note: str | None,
    kind: OutboxKind,
) -> None:
    _require_no_news(conn, case, call)
    happened = output is not None
    if not happened:
        _require_no_repeat(conn, case, call, outbox.now_ms)
    outcome = Record(output=output or "", try_id=record.try_id, said_ms=outbox.now_ms)
    calls.add_rows(conn, case.key, [("done" if happened else "not_done", call, outcome)])
    if record.spends and not happened:
        spending.give_back(conn, [call])
    event = CallResolved(
        type="call_resolved", tool=record.tool, key=call, happened=happened, note=note
    )
    outbox.add(kind, case.key, caller.name, event)


def _require_no_news(conn: sa.Connection, case: Case, call: str) -> None:
    """Of two people at once, or a person and a late worker, the second must look again."""
    # Taking the next number first makes any other writer of this case wait, or go first.
    calls.add_rows(conn, case.key, [("fence", "", Record())])
    news = calls.rows_after(conn, case.key, case.stored.ledger)
    if any(row.call == call and row.kind in ("done", "not_done", "excused") for row in news):
        raise Conflict("already_resolved", "That has just been settled. Look at the case again.")


def _require_no_repeat(conn: sa.Connection, case: Case, call: str, now_ms: int) -> None:
    """The try that the first one allowed may have failed at once, and nobody has looked into it."""
    said = (calls.decode_record(row.detail) for row in calls.rows_of_call(conn, case.key, call))
    if any(abs(now_ms - each.said_ms) < REPEAT_MS for each in said):
        message = (
            "That was said a moment ago. The call has been tried again since, and that try may "
            f"have happened. Find out, and answer after {REPEAT_MS // 1000} seconds."
        )
        raise Conflict("already_resolved", message)


def _unless_ended_otherwise(case: Case) -> Case:
    if case.status == "done" and not (case.reason and case.reason.code == "cancelled"):
        raise _already_ended(case)
    return case


def _already_ended(case: Case) -> Conflict:
    message = f"The {case.workflow.name} {case.id} has already ended in '{case.current_phase}'."
    return Conflict("already_ended", message)
