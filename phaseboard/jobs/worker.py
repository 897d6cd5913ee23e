"""An RQ worker that lives for one job, so that its memory and its limits end with it."""

import asyncio
import os
import shutil
import signal
import tempfile
import threading
from contextvars import ContextVar
from dataclasses import dataclass

import structlog
from redis import Redis
from rq import Queue, SimpleWorker
from rq.serializers import JSONSerializer
from setproctitle import setproctitle

from phaseboard.blackboard.config import Config
from phaseboard.contracts.errors import Error, Outage
from phaseboard.contracts.rules import describe
from phaseboard.engine.app import App
from phaseboard.engine.engine import Engine
from phaseboard.jobs import store
from phaseboard.jobs.settings import JobSettings
from phaseboard.jobs.work import KINDS, Work, finish, postpone, retry

OUTAGE_MS = 2000
FAILURE_SECONDS = 3600  # how long RQ lists a failure, which SQL keeps for longer

log = structlog.get_logger()
_current: ContextVar["Shift"] = ContextVar("shift")


def enqueue(redis: Redis, kind: str, job_id: str) -> None:
    _queue(redis, kind).enqueue(
        perform, job_id, job_timeout=KINDS[kind].seconds, result_ttl=0, failure_ttl=FAILURE_SECONDS
    )


def perform(job_id: str) -> None:
    """The one function that RQ calls."""
    _current.get().perform(job_id)


class _Worker(SimpleWorker):
    def subscribe(self) -> None:
        """Takes no commands: stopping RQ's listener can hang for a minute, and hold the slot."""

    def procline(self, message: str) -> None:
        """Keeps our name for the process."""


@dataclass
class Shift:
    name: str
    kind: str
    app: App
    config: Config
    settings: JobSettings
    worked: bool = False

    def serve(self, redis: Redis, lifeline: tuple[int, int], scratch: str) -> None:
        """The body of a forked process. It dies with the holder of the lifeline's writing end."""
        os.setpgrp()  # so that whatever a tool starts is killed with it
        setproctitle(f"phaseboard job {self.kind}")
        tempfile.tempdir = scratch
        os.close(lifeline[1])
        threading.Thread(target=_follow, args=(lifeline[0], scratch), daemon=True).start()
        _current.set(self)
        queue = _queue(redis, self.kind)
        worker = _Worker([queue], self.name, connection=redis, serializer=JSONSerializer)
        # An id that another worker has dealt with does not count.
        while not self.worked and worker.work(burst=True, max_jobs=1, logging_level="WARNING"):
            pass
        os._exit(0)  # without waiting for threads that a tool left running

    def perform(self, job_id: str) -> None:
        engine = Engine(self.app, self.config)
        board, runner = engine.board, asyncio.Runner()
        try:
            runner.run(board.census())
            until_ms = board.now_ms() + int(self.config.lease_seconds * 1000)
            if job := engine.database.transact(store.claim, job_id, self.name, until_ms):
                self.worked = True
                self._run(Work(job, engine, self.settings, runner))
        except Outage as outage:  # SQL still has the job, and it is handed out again
            log.warning("job_postponed", job=job_id, cause=outage.message)
        finally:
            runner.run(engine.close())

    def _run(self, work: Work) -> None:
        job, board = work.job, work.engine.board
        try:
            ending = board.write(finish, job, KINDS[job["kind"]].load()(work))
        except Outage as outage:
            ending = board.write(postpone, job, OUTAGE_MS, outage.message)
        except Error as error:
            ending = board.write(finish, job, None, error.message)
        except Exception as error:
            log.exception("job_failed", job=job["id"])
            ending = board.write(retry, job, describe(error))
        work.runner.run(ending)


def _queue(redis: Redis, kind: str) -> Queue:
    return Queue(f"phaseboard-{kind}", connection=redis, serializer=JSONSerializer)


def _follow(lifeline: int, scratch: str) -> None:
    os.read(lifeline, 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
