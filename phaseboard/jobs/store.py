"""Jobs in SQL, which is the truth. RQ only carries their ids to a worker."""

import msgspec
import sqlalchemy as sa

from phaseboard.client.answers import Json
from phaseboard.client.job_answers import JobState
from phaseboard.storage.rows import Key, column, table

jobs = table(
    "jobs",
    column("id", Key, primary_key=True),
    column("kind", Key),
    column("state", Key),  # queued, running, done or failed
    column("created_ms", sa.BigInteger),
    # Queued: when to hand it to RQ (again). Running: when its lease ends. Else: when it ended.
    column("due_ms", sa.BigInteger),
    column("idempotent", sa.Boolean),
    column("attempts", sa.Integer),
    column("worker", sa.Text, nullable=True),
    column("request", sa.JSON),
    column("result", sa.JSON, nullable=True),  # its progress, until it is done
    column("error", sa.Text, nullable=True),
    sa.Index("jobs_by_state", "state", "kind", "due_ms"),
)


class Job(msgspec.Struct):
    """One job, as `JobKind.get` and `JobKind.recent` give it.

    `request` is what it was queued with. `result` is what it returned once `state` is "done", and
    until then its last progress. `error` says why its last attempt broke off or failed. Once it
    has ended, `due_ms` says when.
    """

    id: str
    kind: str
    state: JobState
    created_ms: int
    due_ms: int
    idempotent: bool
    attempts: int
    worker: str | None
    request: Json
    result: Json | None
    error: str | None


def new(job_id: str, kind: str, request: Json, due_ms: int, *, idempotent: bool = True) -> Json:
    """The values to insert for a job that is to be queued."""
    return {
        "id": job_id,
        "kind": kind,
        "state": "queued",
        "created_ms": due_ms,
        "due_ms": due_ms,
        "idempotent": idempotent,
        "attempts": 0,
        "request": request,
    }


def claim(conn: sa.Connection, job_id: str, worker: str, until_ms: int) -> Job | None:
    """RQ may carry an id twice, and only one worker gets the job."""
    waiting = jobs.update().where(jobs.c.id == job_id, jobs.c.state == "queued")
    taken = waiting.values(
        state="running", worker=worker, due_ms=until_ms, attempts=jobs.c.attempts + 1
    )
    row = conn.execute(taken.returning(jobs)).mappings().first()
    return Job(**row) if row else None


def update(conn: sa.Connection, job: Job, /, **values: object) -> bool:
    """False, with nothing written, if the job has been taken from its worker."""
    held = (jobs.c.id == job.id, jobs.c.state == "running", jobs.c.worker == job.worker)
    return bool(conn.execute(jobs.update().where(*held).values(values)).rowcount)
