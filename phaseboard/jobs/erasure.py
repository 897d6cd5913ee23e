"""Erases what side work keeps of cases: tools' answers, webhook deliveries and uploaded files."""

from collections.abc import Set

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard.records import CaseKey, as_text
from phaseboard.blackboard.scrubbing import ERASED, scrub_reason
from phaseboard.contracts.errors import Conflict
from phaseboard.engine.erasure import Eraser, Erasure
from phaseboard.jobs.store import jobs
from phaseboard.jobs.webhooks import log
from phaseboard.shop.imports.uploads import chunks
from phaseboard.storage import rows

_FREE_TEXT = ("reason", "tracking")


class JobEraser(Eraser):
    def find(self, conn: sa.Connection, erasure: Erasure) -> None:
        require_no_import(conn)

    def finish(self, conn: sa.Connection, erasure: Erasure) -> None:
        erase(conn, erasure.keys)


def require_no_import(conn: sa.Connection) -> None:
    busy = sa.select(jobs.c.id).where(jobs.c.state.in_(["queued", "running"]))
    if found := conn.scalar(busy.where(jobs.c.kind == "import")):
        message = f"The upload {found} is still being read, and may name them. Erase after it."
        raise Conflict("import_under_way", message)


def erase(conn: sa.Connection, keys: Set[str]) -> None:
    of_cases = rows.among(conn, jobs.c.request["case"].as_string(), keys)
    conn.execute(jobs.delete().where(of_cases))
    _erase_deliveries(conn, keys)
    _erase_uploads(conn)


def _erase_deliveries(conn: sa.Connection, keys: Set[str]) -> None:
    """One that is still to be sent goes out without its free text."""
    wordy = sa.or_(*(log.c.body.contains(f'"{name}":') for name in _FREE_TEXT))
    for delivery in conn.execute(sa.select(*log.c["id", "type", "body"]).where(wordy)).all():
        body = msgspec.json.decode(delivery.body)
        data = body["data"]
        if CaseKey(delivery.type.rpartition(".")[0], data.get("id", "")).text in keys:
            data |= {name: scrub_reason(data[name]) for name in _FREE_TEXT if name in data}
            conn.execute(log.update().filter_by(id=delivery.id).values(body=as_text(body)))


def _erase_uploads(conn: sa.Connection) -> None:
    """Rows cannot be cut out of a spreadsheet, so every file of orders goes, whoever is in it."""
    ended = sa.select(jobs).where(jobs.c.state.in_(["done", "failed"]), jobs.c.kind == "import")
    for job in conn.execute(ended).mappings().all():
        if job["request"]["kind"] != "orders":
            continue
        report = job["result"] if job["state"] == "done" else None
        files = [file["id"] for file in job["request"]["files"]]
        if report:
            files.append(report["rejected_id"] or "")
            report = report | {"rejected_id": None, "rejected_file": None}
            for name in ("rejected", "failed"):  # a reason may quote a cell
                report[name] = [problem | {"reason": ERASED} for problem in report[name]]
        conn.execute(chunks.delete().where(rows.among(conn, chunks.c.file, files)))
        rows.upsert(conn, jobs, [dict(job, result=report, error=job["error"] and ERASED)])
