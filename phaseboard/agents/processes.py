"""What an agent's process and the controller's do, from start to stop."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import structlog

from phaseboard.agents.leases import Patience
from phaseboard.agents.worker import SLOTS, Worker
from phaseboard.blackboard.config import Config
from phaseboard.blackboard.controller import Controller, rest
from phaseboard.blackboard.partition import BLOCK_MS
from phaseboard.contracts.errors import Error, Misconfigured, Outage, first_cause
from phaseboard.engine.app import App
from phaseboard.engine.engine import Engine
from phaseboard.tools.pool import POOL

T = TypeVar("T")

# With this many threads stuck in plain agents and tools whose turns are over, a process stops.
HUNG_THREADS = 256
PLAIN_SWITCH_SECONDS = 0.005

log = structlog.get_logger()


class _Threads(ThreadPoolExecutor):
    """For an App's `asyncio.to_thread`. Like POOL, it knows when each of its jobs began."""

    def __init__(self) -> None:
        # Python's default would let only a few of the turns go on. Threads start on demand.
        super().__init__(2 * SLOTS)
        self.began: dict[Future[Any], float] = {}

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = super().submit(fn, *args, **kwargs)
        self.began[future] = time.monotonic()
        future.add_done_callback(self.began.pop)
        return future


async def run_agent(app: App, config: Config, name: str, stop: asyncio.Event) -> None:
    """Work until `stop` is set. Raises Error if only a new process can free its threads."""
    asyncio.get_running_loop().set_default_executor(threads := _Threads())
    async with running(app, config) as engine:
        worker = Worker(engine, name)
        if all(each.is_plain for each in app.assignments.values() if each.agent == name):
            # Its work is on threads, which make way by themselves whenever they wait.
            sys.setswitchinterval(PLAIN_SWITCH_SECONDS)
        if await open_when_ready(engine, stop):
            hung = asyncio.create_task(_stop_if_hung(threads, worker, stop))
            await worker.run(stop)
            if await hung:
                raise Error("threads_hung", "The process has stopped to free its hung threads.")


async def _stop_if_hung(threads: _Threads, worker: Worker, stop: asyncio.Event) -> bool:
    """Python cannot end a thread. One that is older than every turn under way serves none."""
    while not stop.is_set():
        oldest = worker.oldest_turn_began
        began = [*POOL.began.copy().values(), *threads.began.copy().values()]
        if (hung := sum(at < oldest for at in began)) >= HUNG_THREADS:
            remedy = "This process stops, to be started again. Give what they wait for a timeout."
            log.error("threads_hung", count=hung, remedy=remedy)
            stop.set()
            return True
        await rest(1, stop)
    return False


def drain_seconds(app: App, config: Config) -> float:
    """The longest that any process takes to stop, for the sake of the calls under way."""
    patience = (Patience.of(app, assignment, config) for assignment in app.assignments.values())
    turns = (max((each.drain_ms for each in patience), default=0) + BLOCK_MS) / 1000
    return max([turns, *(t.timeout.total_seconds() for t in app.tools.values() if t.isolated)])


async def run_controller(app: App, config: Config, stop: asyncio.Event) -> None:
    async with running(app, config) as engine:
        if await open_when_ready(engine, stop):
            await Controller(engine.board).run(stop)


@asynccontextmanager
async def running(app: App, config: Config) -> AsyncIterator[Engine]:
    engine = Engine(app, config)
    try:
        yield engine
    except* Misconfigured as group:
        raise first_cause(group) from None
    finally:
        await engine.close()


async def open_when_ready(engine: Engine, stop: asyncio.Event) -> bool:
    """Wait for Redis and SQL, which may start after us. False if told to stop first."""
    reported = ""
    while not stop.is_set():
        try:
            await engine.open()
            return True
        except Outage as outage:
            if reported != outage.code:
                log.warning("waiting_to_start", cause=outage.message)
            reported = outage.code
            await rest(0.1, stop)
    return False
