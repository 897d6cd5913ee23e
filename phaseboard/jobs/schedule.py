"""Where jobs come from: the archived audit log, deliveries that are due, and the clock."""

import sqlalchemy as sa

from phaseboard.blackboard.audit import decode_entries
from phaseboard.contracts.events import AnyEvent
from phaseboard.engine.app import App
from phaseboard.jobs import cursors, store, webhooks
from phaseboard.jobs.settings import JobSettings
from phaseboard.jobs.store import jobs
from phaseboard.shop.books import job as reconciliation
from phaseboard.shop.imports import uploads
from phaseboard.shop.settings import ShopSettings
from phaseboard.storage import rows
from phaseboard.storage.database import Database
from phaseboard.storage.rows import Row

CURSOR = "jobs"
PAGE = 500
HOUSEKEEPING_MS = 60_000
DAY_MS = 86_400_000
KEEP_MS = 30 * DAY_MS
KEEP_FILES_MS = 7 * DAY_MS  # uploads hold personal data


class Schedule:
    def __init__(self, app: App, database: Database, settings: JobSettings) -> None:
        self._database = database
        self.has_isolated_tools = any(tool.isolated for tool in app.tools.values())
        has_shop = ShopSettings in app.providers
        hours = app.providers[ShopSettings](None).reconcile_hours if has_shop else 0  # type: ignore[arg-type]
        self._reconcile_ms = int(hours * 3_600_000)
        self._housekeeping_ms = 0
        self._tracing = settings.traces_url is not None

    def add_jobs(self, now_ms: int) -> bool:
        """True if there is more of the audit log to read."""
        with self._database.connect() as conn:
            # In this order, so that no row is passed over that a new endpoint should hear of.
            standing = cursors.behind(conn, CURSOR)
            endpoints = store.select(conn, webhooks.ENDPOINTS)
            untraced = self._tracing and cursors.behind(conn, "traces")
        if untraced:
            job = store.new("traces", "traces", {}, now_ms)
            self._database.transact(rows.insert_new, jobs, [job])
        behind = False
        for partition, start, head in standing:
            behind |= self._follow(partition, start, head, endpoints, now_ms) < head
        if endpoints:
            with self._database.connect() as conn:
                wanted = webhooks.jobs_wanted(conn, now_ms)
            if wanted:
                self._database.transact(rows.insert_new, jobs, wanted)
        if now_ms >= self._housekeeping_ms:
            self._database.transact(self._keep_house, now_ms)
            self._housekeeping_ms = now_ms + min(HOUSEKEEPING_MS, self._reconcile_ms or DAY_MS)
        return behind

    def _follow(
        self, partition: int, start: int, end: int, endpoints: list[Row], now_ms: int
    ) -> int:
        """With nobody to tell, the cursor jumps to the end and no row is read."""
        requested: list[Row] = []
        deliveries: list[Row] = []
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
                        deliveries += webhooks.deliveries_of(entry, event, endpoints)

        def save(conn: sa.Connection) -> None:
            if cursors.move(conn, CURSOR, partition, start, end):
                rows.insert_new(conn, jobs, requested)
                rows.insert(conn, webhooks.log, deliveries)

        self._database.transact(save)
        return end

    def _keep_house(self, conn: sa.Connection, now_ms: int) -> None:
        if self._reconcile_ms:
            reconciliation.schedule(conn, now_ms, self._reconcile_ms)
        ended = jobs.c.state.in_(["done", "failed"])
        conn.execute(jobs.delete().where(ended, jobs.c.due_ms < now_ms - KEEP_MS))
        webhooks.forget(conn, now_ms - KEEP_MS)
        uploads.forget(conn, now_ms - KEEP_FILES_MS)


def _tool_job(key: str, event: AnyEvent, now_ms: int) -> Row:
    request = {"case": key, "tool": event["tool"], "key": event["key"]}
    return store.new(event["job"], "tool", request, now_ms, idempotent=event["idempotent"])
