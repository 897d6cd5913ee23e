"""Kinds of job: how an App declares one, queues and reads its jobs, and what a job is handed."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from pkgutil import resolve_name
from typing import Any, TypeVar, get_args

import sqlalchemy as sa
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from phaseboard.blackboard.outbox import Outbox
from phaseboard.client.answers import Json
from phaseboard.client.job_answers import JobState
from phaseboard.contracts.declarations import Declaration
from phaseboard.contracts.errors import Conflict, Misconfigured
from phaseboard.contracts.parts import Part
from phaseboard.engine.engine import Engine
from phaseboard.jobs import store
from phaseboard.jobs.settings import JobSettings
from phaseboard.jobs.store import Job, jobs
from phaseboard.phases.workflow import NAME
from phaseboard.storage import rows
from phaseboard.storage.paging import Page, read_time_cursor, time_cursor

T = TypeVar("T")
Document = Mapping[str, Any] | BaseModel

_SECOND = timedelta(seconds=1)


class RunningJob:
    """What a job's function is handed: the job's `id` and `request`, and the `engine`.

    async def send_statements(job: RunningJob) -> dict[str, int]:
        claims = await job.engine.read(claims_of, job.request["month"])
        job.progress(done=0, total=len(claims))
    """

    def __init__(self, job: Job, engine: Engine, settings: JobSettings) -> None:
        self.id, self.request, self.engine, self.settings = job.id, job.request, engine, settings
        self.created_ms, self.attempts = job.created_ms, job.attempts
        self._job, self._loop = job, asyncio.get_running_loop()

    def progress(self, **standing: object) -> None:
        """Show these as the job's `result` until it ends. Each call is a write to SQL.

        Raises Conflict if the job has been taken from this worker, which should then stop.
        """
        if not self.engine.database.transact(store.update, self._job, result=as_json(standing)):
            raise Conflict("lease_lost", "Another worker has taken over this job.")

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """What a plain function has in place of `await`: `job.wait(job.engine.case(name, id))`."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        work.close()
        raise RuntimeError("job.wait would block for ever in an async function. Use await.")


@dataclass(frozen=True)
class JobKind(Part):
    """Slow work that `phaseboard jobs` runs, each job in a process of its own.

        STATEMENTS = JobKind("statements", send_statements, timeout=timedelta(hours=1))
        app.add(STATEMENTS)

        await engine.write(STATEMENTS.queue, "statements-2031-12", {"month": "2031-12"})

    `function(job)` is async or plain. It takes a `RunningJob`, and returns a dict, a model or None.
    Name it as "package.module:function", and that module is not imported until a job is due.

    A job runs at most once, and fails if it raises or its process dies. One that is `idempotent`
    waits out an Outage, fails at any other `phaseboard.Error`, and otherwise gets three attempts.

    One `phaseboard jobs` runs `slots` of them at a time. At `timeout` a job is killed, and fails.
    With `every`, one runs at each multiple of that period in UTC, unless another is waiting.

    `on_end(conn, outbox, job)` runs in the transaction that ends a job as done or failed, and may
    change `job.result` before it is stored. If it raises, the job fails without it.
    `housekeeping(conn, now_ms)` runs about once a minute, to delete what old jobs have left.
    """

    name: str
    function: Callable[[RunningJob], object] | str
    _: KW_ONLY
    slots: int = 1
    timeout: timedelta = timedelta(minutes=5)
    idempotent: bool = False
    every: timedelta | None = None
    on_end: Callable[[sa.Connection, Outbox, Job], object] | None = None
    housekeeping: Callable[[sa.Connection, int], object] | None = None

    def __post_init__(self) -> None:
        declared = Declaration(f"The kind of job {self.name!r}")
        declared.one(str, "text", name=self.name)
        declared.one((Callable, str), 'a function or "module:function"', function=self.function)
        declared.one(Callable, "a function", on_end=self.on_end, housekeeping=self.housekeeping)
        declared.one(int, "a number", slots=self.slots)
        declared.durations(timeout=self.timeout, every=self.every)
        if not NAME.fullmatch(self.name):
            problem = "its name may have only letters, digits, '_' and '-'"
        elif self.slots < 1:
            problem = "it needs at least one slot"
        elif self.timeout < _SECOND or (self.every is not None and self.every < _SECOND):
            problem = "timeout and every must be at least a second"
        else:
            return
        raise Misconfigured("invalid_app", f"{declared.owner}: {problem}.")

    def queue(
        self, conn: sa.Connection, outbox: Outbox, job_id: str, request: Document | None = None
    ) -> bool:
        """Queue a job if and only if the transaction commits. False if it has a job of that id.

        An id is taken until 30 days after its job has ended, and all kinds share the ids.
        If the request's "case" is a case's key, the job is deleted when that case is erased.
        """
        asked = as_json(request or {})
        job = store.new(job_id, self.name, asked, outbox.now_ms, idempotent=self.idempotent)
        if rows.insert_new(conn, jobs, [job]):
            return True
        if not self.get(conn, job_id):
            raise Conflict("id_taken", f"A job of another kind has the id {job_id!r}.")
        return False

    def get(self, conn: sa.Connection, job_id: str) -> Job | None:
        """One job of this kind: `job = await engine.read(STATEMENTS.get, job_id)`."""
        found = rows.load(conn, Job, jobs.c.id, [job_id])
        return next((job for job in found if job.kind == self.name), None)

    def recent(
        self,
        conn: sa.Connection,
        cursor: str | None = None,
        limit: int = 50,
        states: Collection[JobState] = get_args(JobState),
    ) -> Page[Job]:
        """Its jobs, newest first: `page = await engine.read(STATEMENTS.recent)`."""
        query = sa.select(jobs).where(jobs.c.state.in_(states), jobs.c.kind == self.name)
        if cursor:
            query = query.where(sa.tuple_(jobs.c.created_ms, jobs.c.id) < read_time_cursor(cursor))
        newest = query.order_by(jobs.c.created_ms.desc(), jobs.c.id.desc()).limit(limit + 1)
        found = rows.select(conn, Job, newest)
        return Page.cut(found, limit, lambda job: time_cursor(job.created_ms, job.id))

    def rewrite(self, conn: sa.Connection, job: Job) -> None:
        """Store the `request`, `result` and `error` of a job that has ended, as an Eraser must."""
        changed = {"request": job.request, "result": job.result, "error": job.error}
        conn.execute(jobs.update().filter_by(id=job.id, kind=self.name).values(changed))


def function_of(kind: JobKind) -> Callable[[RunningJob], object]:
    return resolve_name(kind.function) if isinstance(kind.function, str) else kind.function


def as_json(document: object) -> Json:
    plain = to_jsonable_python(document, inf_nan_mode="null")
    if not isinstance(plain, dict):
        raise TypeError(f"A job needs a dict or a model here, not {type(document).__name__}.")
    return plain
