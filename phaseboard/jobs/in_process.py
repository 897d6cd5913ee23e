"""Runs jobs without `phaseboard jobs`, for tests."""

import asyncio

import sqlalchemy as sa

from phaseboard.engine.engine import Engine
from phaseboard.jobs import store, work
from phaseboard.jobs.builtin import kinds_of
from phaseboard.jobs.schedule import Schedule
from phaseboard.jobs.settings import JobSettings
from phaseboard.jobs.store import Job, jobs
from phaseboard.storage import rows


async def run_due_jobs(engine: Engine, settings: JobSettings | None = None) -> int:
    """Run jobs in this process until none is due, with no time limit. Returns the number of runs.

        board.wait(run_due_jobs(board.engine))

    It also queues the next job of each periodic kind, for a call after the clock has moved on.
    """
    kinds, settings, runs = kinds_of(engine.app), settings or JobSettings(), 0
    queued = sa.select(jobs).where(jobs.c.state == "queued", jobs.c.kind.in_(kinds))
    lease_ms = int(engine.board.config.lease_seconds * 1000)
    while True:
        await engine.catch_up()
        now_ms = engine.now_ms()
        # A new one each round, so that it queues the next period's job without a pause.
        schedule = Schedule(engine.app, engine.database, settings)
        behind = await asyncio.to_thread(schedule.add_jobs, now_ms)
        oldest = queued.where(jobs.c.due_ms <= now_ms).order_by(jobs.c.due_ms)
        due = await engine.read(rows.select, Job, oldest)
        if not (due or behind):
            return runs
        for each in due:
            if job := await engine.database.write(store.claim, each.id, "test", now_ms + lease_ms):
                await work.run(engine, settings, kinds[job.kind], job)
                runs += 1
