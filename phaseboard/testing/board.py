"""An App on a private Redis and SQLite, whose agents work only when a test says so."""

import asyncio
import itertools
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from threading import Thread
from typing import Self, TypeVar

import structlog

from phaseboard.agents.unattended import settle_unattended
from phaseboard.agents.worker import Worker
from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.config import Config
from phaseboard.blackboard.controller import Controller
from phaseboard.client.answers import Approval
from phaseboard.contracts.errors import Conflict
from phaseboard.engine.access import Caller
from phaseboard.engine.app import App
from phaseboard.engine.approvals import list_approvals
from phaseboard.engine.engine import Engine
from phaseboard.storage import schema
from phaseboard.storage.app_schemas import Schema
from phaseboard.storage.database import Database
from phaseboard.storage.redis_server import RedisServer
from phaseboard.testing.crashes import CrashInjector, Recovered
from phaseboard.testing.live_case import LiveCase

T = TypeVar("T")

LEASE = timedelta(seconds=30)
# A workflow that needs more rounds than this without a pause is taken to be going in circles.
MAX_ROUNDS = 500
# An outage uses up no attempts, so after this many tries its case is left waiting.
MAX_OUTAGES = 5
# The engine's own waits, which end by themselves.
BRIEF_WAITS = ("retry", "call", "pace", "restart")


class TestBoard:
    """An App on a private Redis and SQLite. Its agents work only while a method here runs.

    with TestBoard(app) as board:
        board.run(Refund(cents=2_500)).expect("paid")
    """

    __test__ = False

    def __init__(
        self,
        app: App,
        *,
        now: datetime | None = None,
        skip_backoff: bool = True,
        redis_url: str | None = None,
        database_url: str | None = None,
        partitions: int = 1,
        crash_at: int | None = None,
        down_for: timedelta = LEASE,
    ) -> None:
        """`now` sets the clock. With `skip_backoff`, it jumps ahead to each retry.

        The agents die at the step numbered `crash_at`, and others take over after `down_for`.
        """
        self.app, self.skip_backoff = app, skip_backoff
        self._ids = itertools.count(1)
        self._crash: CrashInjector | None = None
        self._down_for = max(down_for, LEASE)
        if not structlog.is_configured():  # its default tracebacks are slow, and pages long
            plain = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
            structlog.configure(processors=[plain])
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="phaseboard-")))
            if not database_url:
                (folder / "board.db").write_bytes(_empty_database(*app.parts(Schema)))
            if not redis_url:
                redis = RedisServer(folder)
                stack.callback(redis.kill)  # a clean stop takes longer than most tests do
                redis.start()
                redis_url = redis.url
            self.config = Config(
                redis_url,
                database_url or f"sqlite:///{folder / 'board.db'}",
                audit_key=b"a key for tests only",
                partitions=partitions,
                lease_seconds=LEASE.total_seconds(),
            )
            self._start_loop(stack)
            stack.callback(lambda: self.wait(self._stop()))
            self._engines: list[Engine] = []
            self.wait(self._start(crash_at))
            if now:
                self.wait(self._move_clock(now.astimezone(UTC) - self.now))
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop it, and remove its stores. A `with` block does this for you."""
        self._stack.close()

    @property
    def engine(self) -> Engine:
        """The running App, for calling an operation: `board.wait(settle(board.engine, ...))`."""
        if not self._engines:
            raise RuntimeError("The TestBoard is closed. Read its cases inside the `with` block.")
        return self._engines[0]

    @property
    def now(self) -> datetime:
        """The board's time, which `advance` moves."""
        return datetime.fromtimestamp(self.engine.board.now_ms() / 1000, UTC)

    def wait(self, work: Awaitable[T]) -> T:
        """Run a coroutine on the engine's event loop."""

        async def run() -> T:
            return await work

        return asyncio.run_coroutine_threadsafe(run(), self.loop).result()

    def use(self, kind: Callable[..., T]) -> T:
        """Something that the App provides."""
        return self.engine.resources.use(kind)

    def submit(
        self, given: object, *, id: str | None = None, workflow: str | None = None, by: str = "test"
    ) -> LiveCase:
        """Accept a case and leave it ready. `given` is its input, as a model or a dict."""
        table = self.app.workflow(workflow or self._workflow_for(given))
        table.refuse_unknown_fields(given)
        case_id = str(next(self._ids)) if id is None else id
        submission = self.engine.submission(table, case_id, table.input.model_validate(given), by)
        if self.wait(self.engine.submit([submission])) == ["conflict"]:
            raise Conflict("conflict", f"There is a {table.name} {case_id} with other input.")
        return LiveCase(self, table.name, case_id)

    def run(
        self, given: object, *, id: str | None = None, workflow: str | None = None, by: str = "test"
    ) -> LiveCase:
        """Submit a case, and work until every case is done, waiting or parked."""
        case = self.submit(given, id=id, workflow=workflow, by=by)
        self.settle()
        return case

    def case(self, id: str, workflow: str | None = None) -> LiveCase:
        """A case that was submitted earlier. Name its workflow if the App has several."""
        return LiveCase(self, workflow or self._workflow_for(None), id)

    def step(self, agent: str) -> int:
        """Give one agent a turn at each case that is ready for it. Returns how many."""
        return self.wait(self._step(agent))

    def settle(self) -> None:
        """Work until every case is done, waiting or parked."""
        self.wait(self._settle())

    def run_jobs(self) -> None:
        """Run the jobs that are due, in this process and with no time limit, and settle."""
        from phaseboard.jobs.in_process import run_due_jobs  # most Apps have none

        self.wait(run_due_jobs(self.engine))
        self.settle()

    def advance(self, by: timedelta | None = None, /, **units: float) -> None:
        """Move the clock in one jump, as in `advance(hours=24)`, and settle."""
        self.wait(self._move_clock((by or timedelta()) + timedelta(**units)))
        self.settle()

    def restart(self) -> None:
        """Start the engine anew on the same Redis and SQL, forgetting all that was in memory."""
        self.wait(self._stop())
        self.wait(self._start(None))

    def approvals(self) -> list[Approval]:
        """The open requests for a person's decision, oldest first."""
        return self.wait(list_approvals(self.engine, Caller("test", "viewer"))).items

    def _workflow_for(self, given: object) -> str:
        workflows = self.app.workflows
        names = [n for n, w in workflows.items() if type(given) is w.input] or list(workflows)
        if len(names) != 1:
            raise ValueError(f"Pass workflow=, as one of: {', '.join(names)}.")
        return names[0]

    def _start_loop(self, stack: ExitStack) -> None:
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self.loop = runner.get_loop()
        stop = asyncio.Event()

        def serve() -> None:
            with runner:
                runner.run(stop.wait())

        thread = Thread(target=serve, name="phaseboard-test", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(self.loop.call_soon_threadsafe, stop.set)

    async def _start(self, crash_at: int | None) -> None:
        if crash_at is not None:
            self._crash = CrashInjector(crash_at)
        await self._start_engine()
        if self._crash and crash_at is not None:  # the agents get an engine of their own to crash
            await self._start_engine()
            self._crash.attach(self._engines[1])

    async def _start_engine(self) -> None:
        self._engines.append(engine := Engine(self.app, self.config))
        engine.toolbox.isolating = False  # no `phaseboard jobs` runs here
        if self._crash:
            self._crash.watch(engine)
        await engine.open()
        self._workers = {name: Worker(engine, name) for name in self.app.agent_names}

    async def _stop(self) -> None:
        while self._engines:
            await self._engines.pop().close()

    async def _settle(self) -> None:
        for _ in range(MAX_ROUNDS):
            work = [await partition.fire_timers() for partition in self.engine.board.partitions]
            work += [await self._step(agent) for agent in self.app.agent_names]
            work.append(await settle_unattended(self.engine))
            if not (any(work) or (self.skip_backoff and await self._skip_to_retry())):
                return
        counts = (await self.engine.board.census()).counts
        busy = [f"{t} '{p}'" for (t, p, status), n in counts.items() if n and status != "done"]
        raise AssertionError(f"After {MAX_ROUNDS} rounds, cases still move in {', '.join(busy)}.")

    async def _step(self, agent: str) -> int:
        worker = self._workers.get(agent) or Worker(self.engine, agent)  # which names the others
        crash = self._crash if len(self._engines) > 1 else None
        step = asyncio.create_task(worker.step())
        happened = asyncio.create_task((crash.happened if crash else asyncio.Event()).wait())
        try:
            while not happened.done():
                await asyncio.wait(
                    [step, happened], timeout=0.1, return_when=asyncio.FIRST_COMPLETED
                )
                if step.done():
                    break
                # Not on an engine that is to crash, which would freeze this task too.
                for partition in () if crash else self.engine.board.partitions:
                    await worker._renew(partition)
        finally:
            step.cancel()
            happened.cancel()
        if not (crash and crash.happened.is_set()):
            return step.result()
        await worker.abandon()
        crash.release()
        await self._engines.pop().close()
        self._workers = {name: Worker(self.engine, name) for name in self._workers}
        crash.note_timers([case for _, case, _ in await self._timers()], self.engine.now_ms())
        await self._move_clock(self._down_for)
        await Controller(self.engine.board).sweep()
        if crash.ends_scenario:
            raise Recovered
        return 1

    async def _timers(self) -> list[tuple[str, CaseHash, int]]:
        """Each case that has a timer, with its key and when that is due."""
        found = []
        for partition in self.engine.board.partitions:
            link = partition.link
            timers = await link.send(("ZRANGE", f"{link.prefix}timers", 0, -1, "WITHSCORES"))
            keys, due_ms = timers[::2], (int(float(at)) for at in timers[1::2])
            found += list(zip(keys, await partition.read(keys), due_ms, strict=True))
        return found

    async def _skip_to_retry(self) -> bool:
        due_ms = [
            at_ms
            for _, case, at_ms in await self._timers()
            if case.waiting_on in BRIEF_WAITS and case.outages < MAX_OUTAGES
        ]
        if due_ms:
            ahead_ms = max(0, min(due_ms) - self.engine.board.now_ms()) + 1
            await self._move_clock(timedelta(milliseconds=ahead_ms))
        return bool(due_ms)

    async def _move_clock(self, by: timedelta) -> None:
        by_ms = by // timedelta(milliseconds=1)
        for partition in self.engine.board.partitions:
            link = partition.link
            await link.send(("HINCRBY", link.meta_key, "clock_offset_ms", by_ms))
        for engine in self._engines:
            await engine.board.census()  # any script's answer sets a link's clock


@cache
def _empty_database(*schemas: Schema) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        database = Database(f"sqlite:///{folder}/empty.db")
        database.alter(schema.migrate, schemas)
        database.close()
        return Path(folder, "empty.db").read_bytes()
