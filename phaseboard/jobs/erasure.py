"""Erases what jobs keep of cases: their requests and answers, and webhook deliveries."""

import sqlalchemy as sa

from phaseboard.engine.erasure import Eraser, Erasure
from phaseboard.jobs.events import CASE_EVENTS
from phaseboard.jobs.store import jobs
from phaseboard.storage import rows


class JobEraser(Eraser):
    def finish(self, conn: sa.Connection, erasure: Erasure) -> None:
        of_cases = rows.among(conn, jobs.c.request["case"].as_string(), erasure.keys)
        conn.execute(jobs.delete().where(of_cases))
        for event in CASE_EVENTS.values():  # an App's own events are among its erasers
            event.finish(conn, erasure)
