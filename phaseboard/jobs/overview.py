"""How the jobs stand, for `GET /v1/jobs`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import cast

import sqlalchemy as sa

from phaseboard.blackboard.records import timestamp
from phaseboard.client.job_answers import FailedJob, JobOverview
from phaseboard.contracts.parts import Part
from phaseboard.engine.access import READ, Caller, operation
from phaseboard.engine.engine import Engine
from phaseboard.jobs.builtin import kinds_of
from phaseboard.jobs.store import jobs

LISTED = 50

_COUNTS = sa.select(
    jobs.c.kind, jobs.c.state, sa.func.count(), sa.func.min(jobs.c.due_ms)
).group_by(jobs.c.kind, jobs.c.state)
_FAILED = (
    sa.select(*jobs.c["id", "kind", "error", "due_ms"])
    .where(jobs.c.state == "failed")
    .order_by(jobs.c.due_ms.desc())
    .limit(LISTED)
)


@dataclass(frozen=True)
class JobOverviewKey(Part):
    """A further key in the answer of `GET /v1/jobs`, whose value is `await read(engine)`.

    app.add(JobOverviewKey("statements", last_statements))
    """

    name: str
    read: Callable[[Engine], Awaitable[object]]


@operation(READ)
async def job_overview(engine: Engine, caller: Caller) -> JobOverview:
    found = await engine.read(_read, engine)
    added = {key.name: await key.read(engine) for key in engine.app.parts(JobOverviewKey)}
    return cast(JobOverview, found | added)


def _read(conn: sa.Connection, engine: Engine) -> JobOverview:
    kinds, counts = kinds_of(engine.app), dict[str, dict[str, int]]()
    oldest_ms = now_ms = engine.now_ms()
    for kind, state, count, due_ms in conn.execute(_COUNTS):
        counts.setdefault(kind, {})[state] = count
        # A job of an App that is not loaded waits for that App, which is no sign of overload.
        if state in ("queued", "running") and kind in kinds:
            oldest_ms = min(oldest_ms, due_ms)
    failed = [
        FailedJob(id=job.id, kind=job.kind, error=job.error, at=timestamp(job.due_ms))
        for job in conn.execute(_FAILED)
    ]
    return {"counts": counts, "late_seconds": (now_ms - oldest_ms) // 1000, "failed": failed}
