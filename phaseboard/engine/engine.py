"""An App on a blackboard: what people and programs can do with the cases of any workflow."""

import asyncio
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Self

import msgspec
import sqlalchemy as sa
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from phaseboard.blackboard import audit, erasure, opening, queries, register, tables
from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.config import Config
from phaseboard.blackboard.intake import Intake
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import INITIAL, SETTLED, Fields, Submission, as_text, case_key
from phaseboard.blackboard.register import Acceptance
from phaseboard.blackboard.watch import Watch
from phaseboard.contracts.errors import Conflict, Invalid, NotFound, Outage
from phaseboard.contracts.rules import Event
from phaseboard.engine.app import App
from phaseboard.phases.case import Case
from phaseboard.phases.workflow import Final, Workflow
from phaseboard.storage import rows
from phaseboard.storage.rows import Row
from phaseboard.tools.call import Resources
from phaseboard.tools.toolbox import Toolbox

MAX_ID_LENGTH = 300
MAX_LABEL_LENGTH = 300
MAX_INPUT_BYTES = 8_000_000
MAX_SIGNAL_BYTES = 100_000
_PLAIN = re.compile(r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]+")


class Engine:
    def __init__(self, app: App, config: Config) -> None:
        app.check()
        self.app = app
        self.board = Blackboard(config)
        self.database = self.board.database
        self.resources = Resources(app.providers, self, self.board, self.database)
        self.toolbox = Toolbox(app.tools, self.resources)
        self._intake = Intake(self.board)
        self._watch = Watch(self.board)

    async def open(self) -> None:
        await opening.open_board(self.board, self.app.definitions())

    async def close(self) -> None:
        self.toolbox.close()
        self._intake.submit.close()
        await self._watch.close()
        await self.resources.close()
        await self.board.close()

    async def __aenter__(self) -> Self:
        try:
            await self.open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def submission(
        self,
        workflow: Workflow[Any],
        case_id: str,
        given: BaseModel,
        actor: str,
        text: str | None = None,
    ) -> Submission:
        """Check a new case. `text` is its input as JSON, for a caller that has a shorter form."""
        if not (len(case_id) <= MAX_ID_LENGTH and _PLAIN.fullmatch(case_id)):
            message = f"An id has 1 to {MAX_ID_LENGTH} characters, and no control characters."
            raise Invalid("invalid_id", message)
        if guard := self.app.submit_guards.get(workflow.name):
            guard(case_id, given)
        text = text or given.model_dump_json(by_alias=True, round_trip=True)
        if len(text) > MAX_INPUT_BYTES:
            raise Invalid("too_large", f"A case's input may take {MAX_INPUT_BYTES:,} bytes.")
        return Submission(
            workflow.name, workflow.table, case_id, text, labels_of(workflow, given), actor
        )

    async def submit(self, submissions: list[Submission]) -> list[Acceptance]:
        return await self._intake.submit(submissions) if submissions else []

    async def submit_and_wait(
        self, submission: Submission, seconds: float
    ) -> tuple[Acceptance, Case]:
        """The case once it is done, waiting or parked, or as it stands after `seconds`."""
        key = case_key(submission.workflow, submission.id)
        if not seconds:
            [outcome] = await self.submit([submission])
            if outcome == "accepted":  # it has only just begun, so spare Redis the question
                first = self.app.tables[submission.table].start
                fields = {"table": submission.table, "current_phase": first, "status": "ready"}
                return outcome, self._case(key, fields | {"run": "1", "input": submission.input})
        else:
            loop = asyncio.get_running_loop()
            end = loop.time() + seconds
            with self._watch.expect([key]) as waiter:
                [outcome] = await self.submit([submission])
                if outcome == "accepted":
                    await self._watch.hear(waiter, seconds)
            seconds = 0 if outcome == "conflict" else end - loop.time()
        return outcome, await self.case(submission.workflow, submission.id, seconds)

    async def cases(self, workflow: str, ids: Sequence[str], wait_seconds: float = 0) -> list[Case]:
        """Those that exist. With `wait_seconds`, once each is done, waiting or parked."""
        keys = [case_key(workflow, case_id) for case_id in ids if _PLAIN.fullmatch(case_id)]
        found = await self.board.read(keys)
        busy = [key for key, fields in found.items() if fields["status"] not in SETTLED]
        if busy and wait_seconds > 0:
            found |= await self._watch.settled(busy, wait_seconds)
        return [self._case(key, found[key]) for key in keys if key in found]

    async def case(self, workflow: str, case_id: str, wait_seconds: float = 0) -> Case:
        for case in await self.cases(workflow, [case_id], wait_seconds):
            return case
        raise NotFound("unknown_case", f"There is no {workflow} {case_id!r}.")

    async def events(self, workflow: str, case_id: str) -> list[Event]:
        """All that has happened to a case, oldest first."""
        key = (await self.case(workflow, case_id)).key
        await self.catch_up()
        entries = (await self.database.read(audit.history, [key])).get(key, [])
        return [
            {"at": timestamp(entry.at), "actor": entry.actor} | event
            for entry in entries
            for event in entry.read_events()
        ]

    async def search(self, wanted: queries.Search) -> tuple[list[Row], str | None]:
        await self.catch_up(roughly=True)
        return await self.database.read(queries.search, wanted)

    async def sums(self, workflow: str) -> queries.Sums:
        def read() -> queries.Sums:
            with self.database.snapshot() as conn:
                return queries.sums(conn, workflow)

        await self.catch_up(roughly=True)
        sums = await asyncio.to_thread(read)
        try:
            counts = (await self.board.census()).counts
        except Outage:
            return sums
        # A claim is not archived, so SQL counts a case that is being worked as ready.
        for (table, phase, status), count in counts.items():
            if status == "working" and table.partition("@")[0] == workflow:
                moved = min(count, sums.counts[phase, "ready"])
                sums.counts.update({(phase, "ready"): -moved, (phase, "working"): moved})
        sums.counts = +sums.counts
        return sums

    async def catch_up(self, *, roughly: bool = False) -> None:
        """Bring SQL up to date if Redis is there. If not, SQL still has all that was archived."""
        try:
            await self.board.catch_up(roughly=roughly)
        except Outage as outage:
            if outage.code.startswith("database"):
                raise

    async def cancel(self, workflow: str, case_id: str, actor: str) -> Case:
        case = await self.case(workflow, case_id)
        if case.fields["status"] == "done":
            return _unless_ended_otherwise(case)
        guard = self.app.cancel_guards.get(workflow)
        name = case.workflow.start if case.current_phase == INITIAL else case.current_phase
        if not (guard or case.workflow.steps[name].undo or case.fields.get("cancel")):
            raise Conflict("no_undo", f"A {workflow} cannot be cancelled in '{name}'.")

        def decide(conn: sa.Connection, outbox: Outbox) -> None:
            outbox.cancel(case.key, actor, (guard and guard(conn, outbox, case)) or ())

        if not case.fields.get("cancel"):
            await self.board.write(decide)
        return _unless_ended_otherwise(await self.case(workflow, case_id))

    async def retry(self, workflow: str, case_id: str, actor: str) -> Case:
        """A parked case goes on. A failed one starts a new run, on the newest table."""
        case = await self.case(workflow, case_id)
        final = case.workflow.finals.get(case.current_phase)
        if case.fields["status"] == "parked":
            await self.board.write(lambda _, outbox: outbox.resume(case.key, actor))
        elif final and final.failed:
            table = self.app.workflow(workflow).table

            def start(conn: sa.Connection, outbox: Outbox) -> list[Row]:
                if register.run_again(conn, case.key, case.run, table):
                    erasure.refuse_if_erased(conn, case.key)  # under the lock that erasing takes
                    outbox.note(case.key, actor, {"type": "retry_requested"})
                return rows.fetch(conn, tables.cases.c.key, [case.key], "key", "partition", "run")

            await self.board.catch_up()
            await self.board.place(await self.board.write(start))
        else:
            state = f"{case.fields['status']} in '{case.current_phase}'"
            message = f"The {workflow} {case_id} is {state}. Only parked or failed ones can retry."
            raise Conflict("cannot_retry", message)
        return await self.case(workflow, case_id)

    async def signal(
        self, workflow: str, case_id: str, name: str, payload: object, actor: str
    ) -> Case:
        """End the case's wait. Its agents find `payload` in `case.signal(name)`."""
        case = await self.case(workflow, case_id)
        if case.fields["status"] == "done":
            raise _already_ended(case)
        if name not in case.workflow.signals:
            message = f"{name!r} is not among the `signals` of the workflow '{workflow}'."
            raise NotFound("unknown_signal", message)
        payload, event = to_jsonable_python(payload), {"type": "signal", "name": name}
        if len(as_text(payload).encode()) > MAX_SIGNAL_BYTES:
            raise Invalid("too_large", f"A signal's payload may take {MAX_SIGNAL_BYTES:,} bytes.")
        await self.board.write(
            lambda _, outbox: outbox.wake(case.key, actor, event, name=name, payload=payload)
        )
        return await self.case(workflow, case_id)

    def _case(self, key: str, fields: Fields) -> Case:
        workflow = self.app.tables.get(fields["table"])
        if workflow is None:  # a version that has been retired, whose cases are still to be seen
            name, _, version = fields["table"].partition("@")
            newest = self.app.workflow(name)
            ended = newest.finals.get(fields["current_phase"], Final(fields["current_phase"]))
            workflow = Workflow(name, version=int(version), input=newest.input, phases=[ended])
        return Case(workflow, key, fields, self.board.now_ms())


def _unless_ended_otherwise(case: Case) -> Case:
    if case.fields["status"] == "done" and not (case.reason and case.reason.code == "cancelled"):
        raise _already_ended(case)
    return case


def _already_ended(case: Case) -> Conflict:
    message = f"The {case.workflow.name} {case.id} has already ended in '{case.current_phase}'."
    return Conflict("already_ended", message)


def labels_of(workflow: Workflow[Any], given: BaseModel) -> list[str]:
    if workflow.labels is None:
        return []
    return list(
        {
            queries.label(workflow.name, name, value[:MAX_LABEL_LENGTH].replace("\0", ""))
            for name, values in workflow.labels(given).items()
            for value in ([values] if isinstance(values, str) else values)
        }
    )


def view(case: Case) -> dict[str, Any]:
    """A case as JSON for msgspec to encode. It parses no stored text, so it cannot fail on one."""
    fields = case.fields
    reason = fields.get("problem") or fields.get("reason")
    return {
        "id": case.id,
        "workflow": case.workflow.name,
        "workflow_version": case.workflow.version,
        "run": case.run,
        "version": int(fields.get("version", 0)),
        "current_phase": case.current_phase,
        "status": fields["status"],
        "waiting_on": fields.get("waiting_on") or None,
        "attempt": case.attempt,
        "approved_tools": case.approved_tools,
        "results": {
            name.removeprefix("result:"): msgspec.Raw(text)
            for name, text in fields.items()
            if name.startswith("result:")
        },
        "reason": msgspec.Raw(reason) if reason else None,
    }


def timestamp(ms: int) -> str:
    moment = datetime.fromtimestamp(ms / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
