"""Running one job that has been claimed, and the ways in which it can end."""

import msgspec
import sqlalchemy as sa
import structlog

from phaseboard.blackboard.outbox import Outbox
from phaseboard.client.answers import Json
from phaseboard.contracts.errors import Error, Outage
from phaseboard.contracts.rules import describe, printable
from phaseboard.engine.engine import Engine
from phaseboard.jobs import store
from phaseboard.jobs.kinds import JobKind, RunningJob, as_json, function_of
from phaseboard.jobs.settings import JobSettings
from phaseboard.jobs.store import Job, jobs
from phaseboard.tools.threads import as_async

MAX_ATTEMPTS = 3
OUTAGE_MS = 2000

log = structlog.get_logger()


async def run(engine: Engine, settings: JobSettings, kind: JobKind, job: Job) -> None:
    try:
        returned = await as_async(function_of(kind))(RunningJob(job, engine, settings))
        ending = engine.write(finish, kind, job, None if returned is None else as_json(returned))
    except Outage as outage:
        if kind.idempotent:
            ending = engine.write(postpone, job, OUTAGE_MS, outage.message)
        else:
            ending = engine.write(finish, kind, job, None, outage.message)
    except Error as error:
        ending = engine.write(finish, kind, job, None, error.message or error.code)
    except Exception as error:
        log.exception("job_failed", job=job.id)
        ending = engine.write(retry, kind, job, describe(error))
    try:
        await ending
    except Outage:
        raise
    except Exception as error:
        await engine.database.write(abandon, job, error, engine.now_ms())


def finish(
    conn: sa.Connection,
    outbox: Outbox,
    kind: JobKind,
    job: Job,
    result: Json | None,
    error: str | None = None,
) -> None:
    """End the job and let its kind act on that, in one transaction."""
    error = error and printable(error)
    end = {"state": "failed" if error else "done", "error": error, "due_ms": outbox.now_ms}
    if not store.update(conn, job, result=None, **end):
        return
    job = msgspec.structs.replace(job, result=result, **end)
    if kind.on_end:
        kind.on_end(conn, outbox, job)
    if job.result is not None:
        conn.execute(jobs.update().filter_by(id=job.id).values(result=job.result))


def retry(conn: sa.Connection, outbox: Outbox, kind: JobKind, job: Job, error: str) -> None:
    """For a job that broke off. It runs again only if that is safe, and not for ever."""
    if job.idempotent and job.attempts < MAX_ATTEMPTS:
        due_ms = outbox.now_ms + 1000 * (job.attempts - 1)
        store.update(conn, job, state="queued", due_ms=due_ms, error=printable(error))
    else:
        finish(conn, outbox, kind, job, None, error)


def postpone(conn: sa.Connection, outbox: Outbox, job: Job, by_ms: int, cause: str) -> None:
    """For what is no fault of the job's, and so uses up no attempt."""
    due_ms, attempts = outbox.now_ms + by_ms, job.attempts - 1
    store.update(conn, job, state="queued", due_ms=due_ms, attempts=attempts, error=cause)


def abandon(conn: sa.Connection, job: Job, error: Exception, now_ms: int) -> None:
    """For a job whose `on_end` raised, which would otherwise stay running for ever."""
    log.error("job_end_failed", job=job.id, exc_info=error)
    cause = printable(f"It could not be ended: {describe(error)}")
    store.update(conn, job, state="failed", result=None, error=cause, due_ms=now_ms)
