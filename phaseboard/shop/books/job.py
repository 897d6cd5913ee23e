"""Reconciliation on a schedule, and what it last found."""

import sqlalchemy as sa
import structlog

from phaseboard.blackboard.records import timestamp
from phaseboard.engine.engine import Engine
from phaseboard.jobs import store
from phaseboard.jobs.store import jobs
from phaseboard.jobs.work import Work
from phaseboard.storage import rows
from phaseboard.storage.rows import Row

LISTED = 200
PROVIDER_DAYS = 7  # asking about every payment ever made would take longer each day

log = structlog.get_logger()


def schedule(conn: sa.Connection, now_ms: int, every_ms: int) -> None:
    """Named after its time, so that any number of processes schedule it once."""
    due_ms = (now_ms // every_ms + 1) * every_ms
    # Runs that take longer than the pause between them must not pile up.
    sooner = (jobs.c.state == "queued", jobs.c.kind == "reconcile", jobs.c.due_ms <= due_ms)
    if not conn.scalar(sa.select(sa.exists().where(*sooner))):
        rows.insert_new(conn, jobs, [store.new(f"reconcile-{due_ms}", "reconcile", {}, due_ms)])


def run(work: Work) -> Row:
    from phaseboard.shop.books.reconcile import reconcile

    findings = [str(finding) for finding in work.runner.run(reconcile(work.engine, PROVIDER_DAYS))]
    if findings:
        log.error("reconciliation_failed", count=len(findings), first=findings[0])
    return {"count": len(findings), "findings": findings[:LISTED]}


async def latest(engine: Engine) -> Row | None:
    ended = sa.select(jobs).where(jobs.c.state.in_(["done", "failed"]), jobs.c.kind == "reconcile")
    for job in await engine.database.read(store.select, ended.order_by(-jobs.c.due_ms).limit(1)):
        found: Row = job["result"] or {"count": 0, "findings": []}
        return {
            "at": timestamp(job["due_ms"]),
            "state": job["state"],
            "error": job["error"],
        } | found
    return None
