"""The job that follows the archived audit log, and sends each case's trace to an OTLP collector."""

import time
from collections import Counter, defaultdict

import httpx
import sqlalchemy as sa
import structlog
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from phaseboard.blackboard import audit, tables
from phaseboard.blackboard.records import Entry
from phaseboard.contracts.errors import Outage
from phaseboard.engine.app import App
from phaseboard.jobs import cursors
from phaseboard.jobs.kinds import RunningJob
from phaseboard.jobs.spans import attributes, spans_of
from phaseboard.storage import rows

CURSOR = "traces"
PAGE = 200
WORK_SECONDS = 120  # then a new job takes over, well before this one would be killed
SEND_SECONDS = 10
# When traces are first switched on, only this many older rows of a partition are sent.
BACKFILL = 10_000
# The collector will never take this page, so sending it again would hold up all that follow.
_UNFIT = (400, 413)

log = structlog.get_logger()


def run(job: RunningJob) -> None:
    database, settings = job.engine.database, job.settings
    headers = settings.traces_headers | {"Content-Type": "application/x-protobuf"}
    end_at = time.monotonic() + WORK_SECONDS
    with httpx.Client(headers=headers, timeout=SEND_SECONDS, trust_env=False) as http:
        while time.monotonic() < end_at:
            with database.connect() as conn:
                standing = cursors.behind(conn, CURSOR)
            for partition, at, head in standing:
                start = at or max(0, head - BACKFILL)
                end = min(head, start + PAGE)
                with database.connect() as conn:
                    request = _request(conn, job.engine.app, partition, start, end)
                if request.resource_spans:
                    _send(http, str(settings.traces_url), request)
                database.transact(cursors.move, CURSOR, partition, at, end)
            if all(head - at <= PAGE for _, at, head in standing):
                break


def _send(http: httpx.Client, url: str, request: ExportTraceServiceRequest) -> None:
    try:
        answer = http.post(url, content=request.SerializeToString())
        if answer.status_code in _UNFIT:
            log.error("traces_dropped", status=answer.status_code)
        if answer.is_success or answer.status_code in _UNFIT:
            return
        cause = f"it answered {answer.status_code}"
    except httpx.TransportError as error:
        cause = type(error).__name__
    log.warning("traces_postponed", cause=cause)
    raise Outage("collector_down", f"The collector did not take the traces: {cause}.")


def _request(
    conn: sa.Connection, app: App, partition: int, start: int, end: int
) -> ExportTraceServiceRequest:
    """The spans that end in these rows. They may have begun in any earlier one."""
    logged = tables.audit.c
    page = (logged.partition == partition, logged.seq > start, logged.seq <= end)
    keys = set(conn.scalars(sa.select(logged.key).where(*page))) - {""}
    entries, seen = defaultdict[str, list[Entry]](list), Counter[str]()
    whole = rows.among(conn, logged.key, keys), logged.seq <= end
    stored = conn.execute(sa.select(*logged["key", "seq", "entries"]).where(*whole))
    for key, seq, text in sorted(stored, key=lambda row: row.seq):
        entries[key] += audit.decode_entries(text)
        if seq <= start:
            seen[key] = len(entries[key])
    by_service = defaultdict[str, list[Span]](list)
    for key, history in entries.items():
        for service, span in spans_of(app, key, history, seen[key]):
            by_service[service].append(span)
    request = ExportTraceServiceRequest()
    for service, spans in by_service.items():
        batch = request.resource_spans.add()
        batch.resource.attributes.extend(attributes({"service.name": service}))
        batch.scope_spans.add(spans=spans).scope.name = "phaseboard"
    return request
