"""An RQ worker that lives for one job. RQ forks the job's process, the "horse", and times it."""

import asyncio
import math
import mmap
import os
import shutil
import signal
import tempfile
import threading
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import rq
import structlog
from redis import Redis
from rq.serializers import JSONSerializer
from setproctitle import setproctitle

from phaseboard.blackboard.config import Config
from phaseboard.contracts.errors import Outage
from phaseboard.engine.app import App
from phaseboard.engine.engine import Engine
from phaseboard.jobs import store, work
from phaseboard.jobs.kinds import JobKind
from phaseboard.jobs.settings import JobSettings

FAILURE_SECONDS = 3600  # how long RQ lists a failure, which SQL keeps for longer
GRACE_SECONDS = 61  # RQ kills a job that is more than a minute past its time limit

log = structlog.get_logger()
_current: ContextVar["Slot"] = ContextVar("slot")


def enqueue(redis: Redis, kind: JobKind, job_id: str) -> None:
    _queue(redis, kind).enqueue(
        perform, job_id, job_timeout=_seconds(kind), result_ttl=0, failure_ttl=FAILURE_SECONDS
    )


def perform(job_id: str) -> None:
    """The one function that RQ calls."""
    _current.get().perform(job_id)


class _Worker(rq.Worker):
    exit_code = 0

    def subscribe(self) -> None:
        """Takes no commands: stopping RQ's listener can hang for a minute, and hold the slot."""

    def procline(self, message: str) -> None:
        """Keeps our name for the process."""

    def setup_work_horse_signals(self) -> None:
        # RQ leaves a job running when its worker dies, and what the job started when it ends.
        # In the worker's process group, one signal ends them all.
        os.setpgid(0, self.pid or 0)
        # A service manager signals every process at once, and the job must still get to finish.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: None)

    def wait_for_horse(self) -> Any:
        """RQ's own handler for a killed job is not called if Redis is away or was emptied."""
        pid, status, usage = super().wait_for_horse()
        code = os.waitstatus_to_exitcode(status or 0)
        self.exit_code = code if code >= 0 else 128 - code  # as a shell reports a signal
        return pid, status, usage


@dataclass
class Slot:
    """One of a kind's slots while it is in use. `name` is its worker's, in RQ and in SQL."""

    name: str
    kind: JobKind
    app: App
    config: Config
    settings: JobSettings
    lifeline: tuple[int, int]  # a pipe whose writing end only the dispatcher keeps open
    scratch: str
    # One byte that the worker shares with the job's process.
    _claimed: mmap.mmap = field(default_factory=lambda: mmap.mmap(-1, 1))

    def serve(self, redis: Redis) -> None:
        """The body of the worker's process, which exits as its job's did."""
        os.setpgrp()
        setproctitle(f"phaseboard job {self.kind.name}")
        tempfile.tempdir = self.scratch
        os.close(self.lifeline[1])
        self._end_with_dispatcher()
        _current.set(self)
        worker = _Worker(
            [_queue(redis, self.kind)],
            self.name,
            connection=redis,
            serializer=JSONSerializer,
            # No heartbeat meanwhile: the lease is in SQL, and one that missed Redis ends the job.
            job_monitoring_interval=_seconds(self.kind) + GRACE_SECONDS,
        )
        try:
            while worker.work(burst=True, max_jobs=1, logging_level="ERROR"):
                if self._claimed[0]:  # an id that another worker has dealt with does not count
                    break
        finally:
            if self._claimed[0]:  # RQ raises if Redis has gone meanwhile
                os._exit(worker.exit_code)

    def perform(self, job_id: str) -> None:
        """The body of the job's process."""
        self._end_with_dispatcher()  # even if the worker is killed along with it
        # RQ's alarm would raise an exception, which code can catch or never return to Python for.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        # Not asyncio.run, which would wait for threads that a tool left running.
        asyncio.Runner().run(self._perform(job_id))

    async def _perform(self, job_id: str) -> None:
        engine = Engine(self.app, self.config)
        try:
            await engine.board.census()  # which sets the engine's clock
            until_ms = engine.now_ms() + int(self.config.lease_seconds * 1000)
            if job := engine.database.transact(store.claim, job_id, self.name, until_ms):
                self._claimed[0] = 1
                await work.run(engine, self.settings, self.kind, job)
        except Outage as outage:  # SQL still has the job, and it is handed out again
            log.warning("job_postponed", job=job_id, cause=outage.message)
        finally:
            await engine.close()

    def _end_with_dispatcher(self) -> None:
        def follow() -> None:
            os.read(self.lifeline[0], 1)
            shutil.rmtree(self.scratch, ignore_errors=True)
            os.killpg(0, signal.SIGKILL)

        threading.Thread(target=follow, daemon=True).start()


def _queue(redis: Redis, kind: JobKind) -> rq.Queue:
    return rq.Queue(f"phaseboard-{kind.name}", connection=redis, serializer=JSONSerializer)


def _seconds(kind: JobKind) -> int:
    return math.ceil(kind.timeout.total_seconds())
