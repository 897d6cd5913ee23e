"""An App on a blackboard: its stores and resources, and the ways to take in and read cases."""

import asyncio
import hmac
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

import msgspec
import sqlalchemy as sa
from pydantic import BaseModel

from phaseboard.blackboard import audit, queries
from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.config import Config
from phaseboard.blackboard.intake import Intake
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import CaseKey, Submission, timestamp, workflow_of
from phaseboard.blackboard.register import Acceptance
from phaseboard.blackboard.tables import CaseRow
from phaseboard.blackboard.watch import Watch
from phaseboard.client.answers import Json
from phaseboard.contracts.codec import codec_of
from phaseboard.contracts.errors import Invalid, NotFound, Outage
from phaseboard.contracts.sealing import Seal, masked, masked_bytes
from phaseboard.contracts.statuses import SETTLED
from phaseboard.engine import deploys
from phaseboard.engine.app import App
from phaseboard.phases.case import Case
from phaseboard.phases.workflow import Final, Phase, Workflow
from phaseboard.storage import schema
from phaseboard.storage.app_schemas import Schema
from phaseboard.storage.paging import Page
from phaseboard.tools.call import Resources
from phaseboard.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from phaseboard.engine.access import Caller

P = ParamSpec("P")
T = TypeVar("T")

MAX_ID_LENGTH = 300
MAX_LABEL_LENGTH = 300
MAX_INPUT_BYTES = 8_000_000
_PLAIN = re.compile(r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]+")


class Engine:
    """A running App. Operations, pages and jobs are handed it, and tools get `call.use(Engine)`.

        case = await engine.case("claim", "c7")
        total = await engine.read(lambda conn: conn.scalar(sum_of_claims))

    Its methods check no permission: that is for operations. `database` is its SQL database.
    """

    def __init__(self, app: App, config: Config) -> None:
        app.check()
        self.app = app
        self.board = Blackboard(config)
        self.database = self.board.database
        self.seal = Seal(config.audit_key)
        self.seal.open()
        self.resources = Resources(app.providers, self, self.board, self.database, self.seal)
        self.toolbox = Toolbox(app.tools, self.resources)
        # By a token's digest: until when this process may take it to be whose.
        self.known_tokens: dict[str, tuple[float, Caller]] = {}
        self._intake = Intake(self.board)
        self._watch = Watch(self.board)

    async def open(self) -> None:
        """Check Redis and SQL, migrate, and publish the App's tables."""
        await deploys.start(self.app, self.board, self._migrate)

    async def close(self) -> None:
        """Let go of every connection, and of what the App provides."""
        self.toolbox.close()
        self._intake.submit.close()
        await self._watch.close()
        await self.resources.close()
        await self.board.close()
        self.seal.close()

    async def __aenter__(self) -> Self:
        try:
            await self.open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def now_ms(self) -> int:
        """The board's time, in milliseconds since 1970. This machine's own clock may be wrong."""
        return self.board.now_ms()

    def use(self, kind: Callable[..., T]) -> T:
        """Something that the App provides."""
        return self.resources.use(kind)

    async def read(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work(conn, ...)` on a thread. Each statement sees what is committed by then."""
        return await self.database.read(work, *args, **kwargs)

    async def write(
        self,
        work: Callable[Concatenate[sa.Connection, Outbox, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Run `work(conn, outbox, ...)` in one transaction, again if it loses a race.

        What it asks of the `Outbox`, such as waking a case, happens if and only if that commits.
        """
        return await self.board.write(work, *args, **kwargs)

    def keyed_digest(self, text: str) -> bytes:
        """A digest under the audit key, to compare personal data later without keeping it."""
        return hmac.digest(self.board.config.audit_key, text.encode(), "sha256")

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
        codec = codec_of(type(given))
        if codec.has_secrets:  # which only the codec can write
            self.seal.choose()
            text = None
        text = masked(text) if text else codec.dump(given)
        if len(text if text.isascii() else text.encode()) > MAX_INPUT_BYTES:
            raise Invalid("too_large", f"A case's input may take {MAX_INPUT_BYTES:,} bytes.")
        return Submission(
            workflow.name, workflow.table, case_id, text, labels_of(workflow, given), actor
        )

    async def submit(self, submissions: list[Submission]) -> list[Acceptance]:
        """Accept cases. Each is "accepted", a "duplicate", or a "conflict" of ids."""
        return await self._intake.submit(submissions) if submissions else []

    async def submit_and_wait(
        self, submission: Submission, seconds: float
    ) -> tuple[Acceptance, Case]:
        """The case once it is done, waiting or parked, or as it stands after `seconds`."""
        key = CaseKey(submission.workflow, submission.id).text
        if not seconds:
            [outcome] = await self.submit([submission])
            if outcome == "accepted":  # it has only just begun, so spare Redis the question
                first = self.app.tables[submission.table].start
                return outcome, self._case(
                    key, CaseHash.ready(submission.table, first, submission.input)
                )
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
        keys = [CaseKey(workflow, case_id).text for case_id in ids if _PLAIN.fullmatch(case_id)]
        found = await self.board.read(keys)
        busy = [key for key, case in found.items() if case.status not in SETTLED]
        if busy and wait_seconds > 0:
            found |= await self._watch.settled(busy, wait_seconds)
        return [self._case(key, found[key]) for key in keys if key in found]

    async def case(self, workflow: str, case_id: str, wait_seconds: float = 0) -> Case:
        """One case as it is now, or NotFound."""
        self.seal.choose()  # the caller may go on to store something for it
        for case in await self.cases(workflow, [case_id], wait_seconds):
            return case
        raise NotFound("unknown_case", f"There is no {workflow} {case_id!r}.")

    async def events(self, workflow: str, case_id: str) -> list[Json]:
        """All that has happened to a case, oldest first."""
        key = (await self.case(workflow, case_id)).key
        await self.catch_up()
        entries = (await self.database.read(audit.history, [key])).get(key, [])
        return [
            {"at": timestamp(entry.at), "actor": entry.actor, **event}
            for entry in entries
            for event in msgspec.json.decode(masked_bytes(bytes(entry.events)))
        ]

    async def search(self, wanted: queries.Search) -> Page[CaseRow]:
        """The cases that fit, as archived. On a busy board that is up to two seconds ago."""
        await self.catch_up(roughly=True)
        return await self.database.read(queries.search, wanted)

    async def sums(self, workflow: str) -> queries.Sums:
        """How many cases are in each phase and status, and their amounts."""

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
            if status == "working" and workflow_of(table) == workflow:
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

    def _migrate(self, conn: sa.Connection) -> None:
        schemas = self.app.parts(Schema)
        schema.migrate(conn, schemas, {each.name: self.app.workflows_of(each) for each in schemas})

    def _case(self, key: str, stored: CaseHash) -> Case:
        workflow = self.app.tables.get(stored.table) or self._stand_in(stored)
        return Case(workflow, key, stored, self.board.now_ms())

    def _stand_in(self, stored: CaseHash) -> Workflow[Any]:
        """To show a case whose table is retired or, during a deploy, newer than this process."""
        name, _, number = stored.table.partition("@")
        newest, version = self.app.workflow(name), int(number)
        # A newer table's results are best read as the newest known. A retired one's are not read.
        phases = {each.name: each for each in newest.phases if version > newest.version}
        if stored.status == "done":
            phases[stored.phase] = newest.finals.get(stored.phase) or Final(stored.phase)
        else:
            phases[stored.phase] = newest.steps.get(stored.phase) or Phase(stored.phase)
        state = newest.state if version > newest.version else None
        return replace(newest, version=version, phases=list(phases.values()), state=state)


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
