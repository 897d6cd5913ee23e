"""Jobs in SQL, which is the truth. RQ only carries their ids to a worker."""

import sqlalchemy as sa

from phaseboard.blackboard.records import timestamp
from phaseboard.engine.engine import Engine
from phaseboard.storage import rows
from phaseboard.storage.rows import Key, Row, column, table

MAX_ATTEMPTS = 3
LISTED = 50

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


def new(job_id: str, kind: str, request: Row, due_ms: int, *, idempotent: bool = True) -> Row:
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


def select(conn: sa.Connection, query: sa.Executable) -> list[Row]:
    return [dict(row) for row in conn.execute(query).mappings()]


def claim(conn: sa.Connection, job_id: str, worker: str, until_ms: int) -> Row | None:
    """RQ may carry an id twice, and only one worker gets the job."""
    waiting = jobs.update().where(jobs.c.id == job_id, jobs.c.state == "queued")
    taken = waiting.values(
        state="running", worker=worker, due_ms=until_ms, attempts=jobs.c.attempts + 1
    )
    row = conn.execute(taken.returning(jobs)).mappings().first()
    return dict(row) if row else None


def update(conn: sa.Connection, job: Row, /, **values: object) -> bool:
    """False, with nothing written, if the job has been taken from its worker."""
    held = (jobs.c.id == job["id"], jobs.c.state == "running", jobs.c.worker == job["worker"])
    return bool(conn.execute(jobs.update().where(*held).values(values)).rowcount)


def get(conn: sa.Connection, job_id: str) -> Row | None:
    return next(iter(rows.fetch(conn, jobs.c.id, [job_id])), None)


async def overview(engine: Engine) -> Row:
    """How many jobs there are, how late the latest is, and those that failed last."""
    counted = sa.select(
        jobs.c.kind,
        jobs.c.state,
        sa.func.count().label("n"),
        sa.func.min(jobs.c.due_ms).label("at"),
    ).group_by(jobs.c.kind, jobs.c.state)
    failed = sa.select(*jobs.c["id", "kind", "error", "due_ms"]).where(jobs.c.state == "failed")
    groups = await engine.database.read(select, counted)
    last = await engine.database.read(select, failed.order_by(jobs.c.due_ms.desc()).limit(LISTED))
    counts: dict[str, dict[str, int]] = {}
    for group in groups:
        counts.setdefault(group["kind"], {})[group["state"]] = group["n"]
    now_ms = engine.board.now_ms()
    due = [group["at"] for group in groups if group["state"] in ("queued", "running")]
    for job in last:
        job["at"] = timestamp(job.pop("due_ms"))
    return {
        "counts": counts,
        "late_seconds": (now_ms - min([now_ms, *due])) // 1000,
        "failed": last,
    }
