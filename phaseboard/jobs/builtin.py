"""The engine's own kinds of job, which every App has."""

from datetime import timedelta

import sqlalchemy as sa

from phaseboard.blackboard.outbox import Outbox
from phaseboard.contracts.errors import Error, Misconfigured
from phaseboard.engine.app import App
from phaseboard.jobs import webhooks
from phaseboard.jobs.kinds import JobKind
from phaseboard.jobs.store import Job, jobs
from phaseboard.tools import isolated
from phaseboard.tools.tool import MAX_ISOLATED_SECONDS

ACTOR = "jobs"


def _free_id(conn: sa.Connection, outbox: Outbox, job: Job) -> None:
    """The next job for the same endpoint or collector has the same id."""
    conn.execute(jobs.delete().where(jobs.c.id == job.id))


def _answer_case(conn: sa.Connection, outbox: Outbox, job: Job) -> None:
    key, tool = job.request["case"], job.request["tool"]
    event = {"type": "job_ended", "job": job.id, "tool": tool, "error": job.error}
    answer = job.result or isolated.failure(Error("job_failed", f"{tool}: {job.error}"))
    outbox.wake(key, ACTOR, event, name=isolated.signal(job.id), payload=answer)
    job.result = None  # a tool's output belongs to its case


WEBHOOKS = JobKind(
    "webhooks",
    "phaseboard.jobs.sending:run",
    slots=4,
    idempotent=True,
    on_end=_free_id,
    housekeeping=webhooks.forget_old_deliveries,
)
TOOL = JobKind(
    "tool",
    "phaseboard.jobs.isolation:run",
    slots=4,
    timeout=timedelta(seconds=MAX_ISOLATED_SECONDS + 60),
    idempotent=True,  # it raises Outage only before the call. Each job says if its tool is.
    on_end=_answer_case,
)
TRACES = JobKind("traces", "phaseboard.jobs.traces:run", idempotent=True, on_end=_free_id)


def kinds_of(app: App) -> dict[str, JobKind]:
    """These and the App's own, by name."""
    kinds: dict[str, JobKind] = {}
    for kind in (WEBHOOKS, TOOL, TRACES, *app.parts(JobKind)):
        if kinds.setdefault(kind.name, kind) is not kind:
            message = f"The App has two kinds of job called {kind.name!r}. Rename one."
            raise Misconfigured("invalid_app", message)
    return kinds
