"""Reconciliation as a job, and what it last found."""

from datetime import timedelta
from typing import TypedDict

import sqlalchemy as sa
import structlog

from phaseboard.ext.cases import Engine, Outbox, timestamp
from phaseboard.ext.jobs import Job, JobKind, JobState, RunningJob

LISTED = 200
PROVIDER_DAYS = 7  # asking about every payment ever made would take longer each day

log = structlog.get_logger()


class Findings(TypedDict):
    count: int
    findings: list[str]


class Reconciliation(Findings):
    at: str
    state: JobState
    error: str | None


async def _run(job: RunningJob) -> Findings:
    from phaseboard.shop.books.reconcile import reconcile

    findings = [str(finding) for finding in await reconcile(job.engine, PROVIDER_DAYS)]
    if findings:
        log.error("reconciliation_failed", count=len(findings), first=findings[0])
    return {"count": len(findings), "findings": findings[:LISTED]}


def _note_failure(conn: sa.Connection, outbox: Outbox, job: Job) -> None:
    count = job.result["count"] if job.result else None
    if job.error or count:
        event = {"type": "reconciliation_failed", "count": count, "error": job.error}
        outbox.note("", "jobs", event)


RECONCILE = JobKind(
    "reconcile", _run, timeout=timedelta(hours=12), idempotent=True, on_end=_note_failure
)


async def latest(engine: Engine) -> Reconciliation | None:
    for job in (await engine.read(RECONCILE.recent, limit=1, states=["done", "failed"])).items:
        found = job.result or {}
        return {
            "at": timestamp(job.due_ms),
            "state": job.state,
            "error": job.error,
            "count": found.get("count", 0),
            "findings": found.get("findings", []),
        }
    return None
