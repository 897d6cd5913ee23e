"""What each kind of job is given, and how any job ends."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import cast

import sqlalchemy as sa

from phaseboard.blackboard.outbox import Outbox
from phaseboard.contracts.errors import Error
from phaseboard.contracts.rules import printable
from phaseboard.engine.engine import Engine
from phaseboard.jobs import store
from phaseboard.jobs.settings import JobSettings
from phaseboard.storage.rows import Row
from phaseboard.tools import isolated
from phaseboard.tools.tool import MAX_ISOLATED_SECONDS

ACTOR = "jobs"


@dataclass
class Work:
    """`runner.run(coroutine)` runs on the engine's loop, so a job itself is plain code."""

    job: Row
    engine: Engine
    settings: JobSettings
    runner: asyncio.Runner


@dataclass(frozen=True)
class Kind:
    module: str  # in this folder, with `run(work) -> result`
    slots: int  # how many one `phaseboard jobs` runs at a time
    seconds: int  # after which its process is taken to hang, and is killed

    def load(self) -> Callable[[Work], Row]:
        """Imported on first use, so that an idle system holds none of them in memory."""
        return cast(Callable[[Work], Row], import_module(self.module).run)


# Each has a queue and slots of its own, so a long import holds up no webhook.
KINDS = {
    "webhooks": Kind("phaseboard.jobs.sending", slots=4, seconds=300),
    "tool": Kind("phaseboard.jobs.isolation", slots=4, seconds=MAX_ISOLATED_SECONDS + 60),
    "import": Kind("phaseboard.shop.imports.job", slots=1, seconds=6 * 3600),
    "reconcile": Kind("phaseboard.shop.books.job", slots=1, seconds=12 * 3600),
    "traces": Kind("phaseboard.jobs.traces", slots=1, seconds=300),
}


def finish(
    conn: sa.Connection, outbox: Outbox, job: Row, result: Row | None, error: str | None = None
) -> None:
    """End the job and tell whoever waits for it, in one transaction."""
    error = error and printable(error)
    state = "failed" if error else "done"
    kept = None if job["kind"] == "tool" else result  # a tool's output belongs to its case
    if not store.update(conn, job, state=state, result=kept, error=error, due_ms=outbox.now_ms):
        return
    if job["kind"] in ("webhooks", "traces"):  # its id is free again for what comes next
        conn.execute(store.jobs.delete().where(store.jobs.c.id == job["id"]))
    elif job["kind"] == "tool":
        asked = job["request"]
        event = {"type": "job_ended", "job": job["id"], "tool": asked["tool"], "error": error}
        answer = result or isolated.failure(Error("job_failed", f"{asked['tool']}: {error}"))
        outbox.wake(asked["case"], ACTOR, event, name=isolated.signal(job["id"]), payload=answer)
    elif job["kind"] == "reconcile" and (error or (result and result["count"])):
        found = {"count": result and result["count"], "error": error}
        outbox.note("", ACTOR, {"type": "reconciliation_failed"} | found)


def retry(conn: sa.Connection, outbox: Outbox, job: Row, error: str) -> None:
    """For a job that broke off. It runs again only if that is safe, and not for ever."""
    if job["idempotent"] and job["attempts"] < store.MAX_ATTEMPTS:
        due_ms = outbox.now_ms + 1000 * (job["attempts"] - 1)
        store.update(conn, job, state="queued", due_ms=due_ms, error=printable(error))
    else:
        finish(conn, outbox, job, None, error)


def postpone(conn: sa.Connection, outbox: Outbox, job: Row, by_ms: int, cause: str) -> None:
    """For what is no fault of the job's, and so uses up no attempt."""
    due_ms, attempts = outbox.now_ms + by_ms, job["attempts"] - 1
    store.update(conn, job, state="queued", due_ms=due_ms, attempts=attempts, error=cause)
