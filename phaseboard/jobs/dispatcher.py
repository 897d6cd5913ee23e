"""`phaseboard jobs`: hands the jobs that are due to RQ, and starts and watches a worker for each.

It forks, so it runs no event loop and starts no thread. While nothing is due, it has no workers:
RQ's own pool would keep one alive for every slot.
"""

import asyncio
import multiprocessing
import os
import secrets
import shutil
import signal
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

import sqlalchemy as sa
import structlog
from redis import Redis, RedisError

from phaseboard.blackboard.config import Config
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.register import Register
from phaseboard.contracts.errors import Misconfigured, Outage
from phaseboard.engine.app import App
from phaseboard.engine.engine import Engine
from phaseboard.jobs.builtin import TOOL, kinds_of
from phaseboard.jobs.kinds import JobKind, function_of
from phaseboard.jobs.schedule import Schedule
from phaseboard.jobs.settings import JobSettings
from phaseboard.jobs.store import Job, jobs
from phaseboard.jobs.work import abandon, finish, postpone, retry
from phaseboard.storage import rows
from phaseboard.storage.database import Database

IDLE_SECONDS = 1.0
BUSY_SECONDS = 0.2  # while a worker runs, or a case may be waiting for an isolated tool
DRAIN_SECONDS = 15

log = structlog.get_logger()
_forking = multiprocessing.get_context("fork")


@dataclass
class _Worker:
    kind: str
    process: BaseProcess
    scratch: str  # its temporary folder, which a killed process could not remove

    def end(self) -> int:
        """Kill all that is left of it. Returns its job's exit status, or minus a signal."""
        self.process.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid or 0, signal.SIGKILL)
        self.process.join()
        shutil.rmtree(self.scratch, ignore_errors=True)
        code = self.process.exitcode or 0
        return 128 - code if 128 < code < 128 + signal.NSIG else code


class Dispatcher:
    def __init__(self, app: App, config: Config, settings: JobSettings) -> None:
        self._app, self._config, self._settings = app, config, settings
        self._database = Database(config.database_url)
        url = settings.jobs_redis_url or config.redis_url.partition(",")[0].strip()
        try:
            self._redis = Redis.from_url(url, socket_timeout=5, socket_connect_timeout=2)
        except ValueError as error:
            raise Misconfigured("redis_url", f"The Redis URL cannot be read: {error}") from None
        self._kinds = kinds_of(app)
        # Jobs of other kinds are left as they are, for a process that has their App.
        self._jobs = sa.select(jobs).where(jobs.c.kind.in_(self._kinds))
        self._due = (
            self._jobs.with_only_columns(jobs.c.state, jobs.c.kind)
            .where(jobs.c.state.in_(["queued", "running"]), jobs.c.due_ms <= sa.bindparam("now_ms"))
            .distinct()
        )
        self._schedule = Schedule(app, self._database, settings)
        self._lease_ms = int(config.lease_seconds * 1000)
        self._workers: dict[str, _Worker] = {}
        self._renewed_ms = 0
        self._opened = False
        self._drain_until: float | None = None

    def run(self) -> None:
        """Until SIGTERM or Ctrl-C. Jobs under way then get some time to finish."""
        self._lifeline = os.pipe()
        woken, wake = os.pipe()

        def stop(*_: object) -> None:
            self._drain_until = self._drain_until or time.monotonic() + DRAIN_SECONDS
            os.write(wake, b".")

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, stop)
        reported = False
        while not self._drain_until or self._workers:
            try:
                seconds, reported = self._round(), False
            except (Outage, RedisError) as error:
                if not reported:
                    log.error("round_failed", cause=str(error))
                reported, seconds = True, 0
                if self._drain_until and time.monotonic() > self._drain_until:
                    return
                time.sleep(BUSY_SECONDS)
            ends = [worker.process.sentinel for worker in self._workers.values()]
            if woken in wait([woken, *ends], seconds):
                os.read(woken, 1)

    def _round(self) -> float:
        """Returns how long to rest."""
        if not self._opened:
            asyncio.run(self._open())
        seconds, microseconds = self._redis.time()
        now_ms = seconds * 1000 + microseconds // 1000
        self._watch(now_ms)
        if self._drain_until:
            return BUSY_SECONDS
        behind = self._schedule.add_jobs(now_ms)
        with self._database.connect() as conn:
            due = conn.execute(self._due, {"now_ms": now_ms}).all()
        for state, kind in due:
            if state == "running":
                self._take_back(jobs.c.due_ms <= now_ms, None, now_ms)
            else:
                self._start(self._kinds[kind], now_ms)
        busy = self._workers or due or self._schedule.has_isolated_tools
        return 0 if behind else BUSY_SECONDS if busy else IDLE_SECONDS

    async def _open(self) -> None:
        if self._redis.info("cluster").get("cluster_enabled"):
            raise Misconfigured(
                "jobs_on_cluster",
                "RQ cannot work on Redis Cluster. Set PHASEBOARD_JOBS_REDIS_URL to a single "
                "Redis server. It needs no persistence.",
            )
        async with Engine(self._app, self._config):
            self._opened = True

    def _watch(self, now_ms: int) -> None:
        """Renew the leases of living workers, and take back the jobs of the others."""
        drained = self._drain_until and time.monotonic() > self._drain_until
        for name, worker in list(self._workers.items()):
            # An isolated tool is a call under way, and has a time limit of its own.
            if (drained and worker.kind != TOOL.name) or not worker.process.is_alive():
                self._take_back(jobs.c.worker == name, worker.end(), now_ms)
                self._workers.pop(name).process.close()
        if self._workers and now_ms - self._renewed_ms > self._lease_ms // 4:
            ours = jobs.update().where(
                jobs.c.state == "running", jobs.c.worker.in_([*self._workers])
            )
            self._database.transact(
                lambda conn: conn.execute(ours.values(due_ms=now_ms + self._lease_ms))
            )
            self._renewed_ms = now_ms

    def _take_back(self, which: sa.ColumnElement[bool], status: int | None, now_ms: int) -> None:
        running = self._jobs.where(jobs.c.state == "running", which)
        with self._database.connect() as conn:
            found = rows.select(conn, Job, running)
        for job in found:
            try:
                still = running.where(jobs.c.id == job.id).with_for_update()
                self._database.transact(self._break_off, still, status, now_ms)
            except Outage:
                raise
            except Exception as error:
                self._database.transact(abandon, job, error, now_ms)

    def _break_off(
        self, conn: sa.Connection, running: sa.Select[Any], status: int | None, now_ms: int
    ) -> None:
        outbox = Outbox(conn, Register(self._config), now_ms)  # which the controller delivers
        for job in rows.select(conn, Job, running):
            log.warning("job_broke_off", job=job.id, status=status)
            kind = self._kinds[job.kind]
            if status == -signal.SIGALRM:
                finish(conn, outbox, kind, job, None, "It was stopped at its time limit.")
            elif self._drain_until and job.idempotent:
                postpone(conn, outbox, job, 0, "`phaseboard jobs` was stopped.")
            else:
                cause = "went silent" if status is None else f"ended with status {status}"
                retry(conn, outbox, kind, job, f"Its process {cause}.")
        outbox.save()

    def _start(self, kind: JobKind, now_ms: int) -> None:
        free = kind.slots - sum(each.kind == kind.name for each in self._workers.values())
        if not free:
            return
        from phaseboard.jobs.worker import Slot, enqueue

        with suppress(Exception):  # the job meets the same error, and fails with it
            function_of(kind)  # imported here, so that every later worker inherits it
        for job_id in self._database.transact(self._hand_out, kind.name, now_ms, free):
            enqueue(self._redis, kind, job_id)
            name, scratch = secrets.token_hex(8), tempfile.mkdtemp(prefix="phaseboard-job-")
            slot = Slot(
                name, kind, self._app, self._config, self._settings, self._lifeline, scratch
            )
            self._database.engine.dispose()  # an SQL connection must not cross a fork
            process = _forking.Process(target=slot.serve, args=[self._redis])
            process.start()
            self._workers[name] = _Worker(kind.name, process, scratch)

    def _hand_out(self, conn: sa.Connection, kind: str, now_ms: int, limit: int) -> Sequence[str]:
        """They stay queued, and come due again after a lease in case Redis loses them."""
        due = sa.select(jobs.c.id).where(
            jobs.c.state == "queued", jobs.c.kind == kind, jobs.c.due_ms <= now_ms
        )
        oldest = due.order_by(jobs.c.due_ms).limit(limit).with_for_update(skip_locked=True)
        ids = conn.scalars(oldest).all()
        conn.execute(jobs.update().where(jobs.c.id.in_(ids)).values(due_ms=now_ms + self._lease_ms))
        return ids
