"""What people and programs do to a case that they did not leave to its agents."""

import sqlalchemy as sa
from pydantic_core import to_jsonable_python

from phaseboard.blackboard import erasure, register, tables
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import INITIAL, as_text
from phaseboard.blackboard.tables import CasePlace
from phaseboard.contracts.errors import Conflict, Invalid, NotFound
from phaseboard.contracts.events import Marker, Signalled
from phaseboard.engine.access import MANAGE, Caller, operation
from phaseboard.engine.engine import Engine
from phaseboard.phases.case import Case
from phaseboard.storage import rows

MAX_SIGNAL_BYTES = 100_000


@operation(MANAGE)
async def cancel_case(engine: Engine, caller: Caller, workflow: str, case_id: str) -> Case:
    """Send a case along its undo edge. Asking twice is harmless; Conflict if it is too late."""
    case = await engine.case(workflow, case_id)
    if case.status == "done":
        return _unless_ended_otherwise(case)
    guard = engine.app.cancel_guards.get(workflow)
    name = case.workflow.start if case.current_phase == INITIAL else case.current_phase
    if not (guard or case.workflow.steps[name].undo or case.cancel_requested):
        raise Conflict("no_undo", f"A {workflow} cannot be cancelled in '{name}'.")

    def decide(conn: sa.Connection, outbox: Outbox) -> None:
        outbox.cancel(case.key, caller.name, (guard and guard(conn, outbox, case)) or ())

    if not case.cancel_requested:
        await engine.write(decide)
    return _unless_ended_otherwise(await engine.case(workflow, case_id))


@operation(MANAGE)
async def retry_case(engine: Engine, caller: Caller, workflow: str, case_id: str) -> Case:
    """A parked case goes on. A failed one starts a new run, on the newest table."""
    case = await engine.case(workflow, case_id)
    final = case.workflow.finals.get(case.current_phase)
    if case.status == "parked":
        await engine.write(lambda _, outbox: outbox.resume(case.key, caller.name))
    elif final and final.failed:
        table = engine.app.workflow(workflow).table

        def start(conn: sa.Connection, outbox: Outbox) -> list[CasePlace]:
            if register.run_again(conn, case.key, case.run, table):
                erasure.refuse_if_erased(conn, case.key)  # under the lock that erasing takes
                outbox.note(case.key, caller.name, Marker(type="retry_requested"))
            return rows.load(conn, CasePlace, tables.cases.c.key, [case.key])

        await engine.board.catch_up()
        await engine.board.place(await engine.write(start))
    else:
        state = f"{case.status} in '{case.current_phase}'"
        message = f"The {workflow} {case_id} is {state}. Only parked or failed ones can retry."
        raise Conflict("cannot_retry", message)
    return await engine.case(workflow, case_id)


@operation(MANAGE)
async def signal_case(
    engine: Engine, caller: Caller, workflow: str, case_id: str, name: str, payload: object
) -> Case:
    """End the case's wait. Its agents find `payload` in `case.signal(name)`."""
    case = await engine.case(workflow, case_id)
    if case.status == "done":
        raise _already_ended(case)
    if name not in case.workflow.signals:
        message = f"{name!r} is not among the `signals` of the workflow '{workflow}'."
        raise NotFound("unknown_signal", message)
    payload, event = to_jsonable_python(payload), Signalled(type="signal", name=name)
    if len(as_text(payload).encode()) > MAX_SIGNAL_BYTES:
        raise Invalid("too_large", f"A signal's payload may take {MAX_SIGNAL_BYTES:,} bytes.")
    await engine.write(
        lambda _, outbox: outbox.wake(case.key, caller.name, event, name=name, payload=payload)
    )
    return await engine.case(workflow, case_id)


def _unless_ended_otherwise(case: Case) -> Case:
    if case.status == "done" and not (case.reason and case.reason.code == "cancelled"):
        raise _already_ended(case)
    return case


def _already_ended(case: Case) -> Conflict:
    message = f"The {case.workflow.name} {case.id} has already ended in '{case.current_phase}'."
    return Conflict("already_ended", message)
