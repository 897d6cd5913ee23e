"""Where jobs come from: the archived audit log, deliveries that are due, and the clock."""

from datetime import timedelta

import sqlalchemy as sa
import structlog

from phaseboard.blackboard.audit import decode_entries
from phaseboard.client.answers import Json
from phaseboard.contracts.errors import Outage
from phaseboard.contracts.events import AnyEvent
from phaseboard.engine.app import App
from phaseboard.jobs import cursors, store, webhooks
from phaseboard.jobs.builtin import TOOL, TRACES, WEBHOOKS, kinds_of
from phaseboard.jobs.events import EventCatalog
from phaseboard.jobs.kinds import JobKind
from phaseboard.jobs.settings import JobSettings
from phaseboard.jobs.store import jobs
from phaseboard.jobs.webhook_tables import DeliveryRow, Endpoint, deliveries
from phaseboard.storage import rows
from phaseboard.storage.database import Database

CURSOR = "jobs"
PAGE = 500
HOUSEKEEPING_MS = 60_000
KEEP_MS = 30 * 86_400_000

log = structlog.get_logger()


class Schedule:
    def __init__(self, app: App, database: Database, settings: JobSettings) -> None:
        self._database = database
        self._kinds, self._events = kinds_of(app).values(), EventCatalog(app)
        self.has_isolated_tools = any(tool.isolated for tool in app.tools.values())
        self._periodic = [
            (kind, kind.every // timedelta(milliseconds=1)) for kind in self._kinds if kind.every
        ]
        self._housekeeping_ms = 0
        self._seen_kinds = {kind.name for kind in self._kinds}
        self._tracing = settings.traces_url is not None

    def add_jobs(self, now_ms: int) -> bool:
        """True if there is more of the audit log to read."""
        with self._database.connect() as conn:
            # In this order, so that no row is passed over that a new endpoint should hear of.
            standing = cursors.behind(conn, CURSOR)
            endpoints = webhooks.endpoints(conn)
            untraced = self._tracing and cursors.behind(conn, TRACES.name)
        wanted = [store.new(TRACES.name, TRACES.name, {}, now_ms)] if untraced else []
        behind = False
        for partition, start, head in standing:
            behind |= self._follow(partition, start, head, endpoints, now_ms) < head
        if endpoints:
            with self._database.connect() as conn:
                waiting = webhooks.endpoints_without_job(conn, now_ms)
            wanted += [store.new(endpoint, WEBHOOKS.name, {}, now_ms) for endpoint in waiting]
        if wanted:
            self._database.transact(rows.insert_new, jobs, wanted)
        if now_ms >= self._housekeeping_ms:
            self._keep_house(now_ms)
            periods = [every_ms for _, every_ms in self._periodic]
            self._housekeeping_ms = now_ms + min([HOUSEKEEPING_MS, *periods])
        return behind

    def _follow(
        self, partition: int, start: int, end: int, endpoints: list[Endpoint], now_ms: int
    ) -> int:
        """With nobody to tell, the cursor jumps to the end and no row is read."""
        requested: list[Json] = []
        fresh: list[DeliveryRow] = []
        if endpoints or self.has_isolated_tools:
            end = min(end, start + PAGE)
            with self._database.connect() as conn:
                texts = cursors.read(conn, partition, start, end)
            for text in texts:
                if not (endpoints or '"job_requested"' in text):
                    continue
                for entry in decode_entries(text):
                    for event in entry.read_events():
                        if event["type"] == "job_requested":
                            requested.append(_tool_job(entry.key, event, now_ms))
                        elif message := self._events.message(entry.key, event):
                            fresh += webhooks.deliveries_of(*message, entry.at, endpoints)

        def save(conn: sa.Connection) -> None:
            if cursors.move(conn, CURSOR, partition, start, end):
                rows.insert_new(conn, jobs, requested)
                rows.insert(conn, deliveries, fresh)

        self._database.transact(save)
        return end

    def _keep_house(self, now_ms: int) -> None:
        def queue_and_forget(conn: sa.Connection) -> None:
            for kind, every_ms in self._periodic:
                _queue_next(conn, kind, (now_ms // every_ms + 1) * every_ms)
            ended = jobs.c.state.in_(["done", "failed"])
            conn.execute(jobs.delete().where(ended, jobs.c.due_ms < now_ms - KEEP_MS))

        self._database.transact(queue_and_forget)
        with self._database.connect() as conn:
            queued = set(conn.scalars(sa.select(jobs.c.kind).filter_by(state="queued").distinct()))
        for name in queued - self._seen_kinds:
            log.warning("unknown_job_kind", kind=name, remedy="load its App, and app.add the kind")
        self._seen_kinds |= queued
        for kind in self._kinds:
            try:
                if kind.housekeeping:
                    self._database.transact(kind.housekeeping, now_ms)
            except Outage:
                raise
            except Exception:  # one App's fault must not stop every kind of job
                log.exception("housekeeping_failed", kind=kind.name)


def _queue_next(conn: sa.Connection, kind: JobKind, due_ms: int) -> None:
    """Named after its time, so that any number of processes queue it once."""
    # Runs that take longer than the pause between them must not pile up.
    sooner = (jobs.c.state == "queued", jobs.c.kind == kind.name, jobs.c.due_ms <= due_ms)
    if not conn.scalar(sa.select(sa.exists().where(*sooner))):
        job = store.new(f"{kind.name}-{due_ms}", kind.name, {}, due_ms, idempotent=kind.idempotent)
        rows.insert_new(conn, jobs, [job])


def _tool_job(key: str, event: AnyEvent, now_ms: int) -> Json:
    request = {"case": key, "tool": event["tool"], "key": event["key"]}
    return store.new(event["job"], TOOL.name, request, now_ms, idempotent=event["idempotent"])
