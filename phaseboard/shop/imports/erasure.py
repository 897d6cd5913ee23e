"""Erases uploaded files of orders, and what their reports quote from them."""

import sqlalchemy as sa

from phaseboard import Conflict
from phaseboard.ext.cases import ERASED, Eraser, Erasure
from phaseboard.ext.jobs import Job
from phaseboard.ext.sql import among, every_page
from phaseboard.shop.imports.uploads import IMPORT, Request, chunks


class UploadEraser(Eraser):
    def find(self, conn: sa.Connection, erasure: Erasure) -> None:
        for job in IMPORT.recent(conn, limit=1, states=["queued", "running"]).items:
            message = f"The upload {job.id} is still being read, and may name them. Erase after it."
            raise Conflict("import_under_way", message)

    def finish(self, conn: sa.Connection, erasure: Erasure) -> None:
        """Rows cannot be cut out of a spreadsheet, so every file goes, whoever is in it."""
        for ended in every_page(lambda at: IMPORT.recent(conn, at, states=["done", "failed"])):
            for job in ended:
                request = Request.model_validate(job.request)
                if request.kind == "orders":
                    _erase(conn, job, [file.id for file in request.files])


def _erase(conn: sa.Connection, job: Job, file_ids: list[str]) -> None:
    if report := job.result:
        file_ids = [*file_ids, report["rejected_id"] or ""]
        report |= {"rejected_id": None, "rejected_file": None}
        for name in ("rejected", "failed"):  # a reason may quote a cell
            report[name] = [problem | {"reason": ERASED} for problem in report[name]]
    job.error = job.error and ERASED
    conn.execute(chunks.delete().where(among(conn, chunks.c.file, file_ids)))
    IMPORT.rewrite(conn, job)
