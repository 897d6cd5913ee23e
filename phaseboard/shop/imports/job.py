"""The job that reads an uploaded file into the shop, just as `phaseboard import` would."""

import re
import secrets
import time
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from pydantic import ValidationError

from phaseboard import Conflict, Error, Invalid, Overloaded
from phaseboard.ext.jobs import RunningJob
from phaseboard.ext.values import describe
from phaseboard.shop.imports import files, uploads
from phaseboard.shop.imports.importing import Document, Problem, import_orders, import_products
from phaseboard.shop.imports.upload_answers import ImportProblem, ImportReport
from phaseboard.shop.inventory import catalog
from phaseboard.shop.inventory.operations import save_batch
from phaseboard.shop.orders import views
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.storefronts import updates

LISTED = 1000  # the file of rejected rows has them all
PROGRESS_SECONDS = 0.5
BACKLOG_SECONDS = 0.5


class StoredReport(ImportReport):
    rejected_id: str | None  # the file of rejected rows


def run(job: RunningJob) -> StoredReport:
    request = uploads.Request.model_validate(job.request)
    options, shop = files.Options(**request.options), _Shop(job, request.by)
    with TemporaryDirectory(prefix="phaseboard-import-") as folder:
        paths = [_fetch(job, file, Path(folder, file.id)) for file in request.files]
        rejects = Path(folder, "rejected")
        read: files.OrderFile | files.ProductFile
        if request.kind == "orders":
            read = files.read_orders(paths[0], options, *paths[1:])
            report = import_orders(shop, read, shop.progress, dry_run=request.dry_run)
            if rejected := report.rejected:
                read.save_rejected({each.id: each.reason for each in rejected}, rejects)
            counts = {"accepted": report.accepted, "duplicates": report.duplicates}
            outcomes, totals, failed = dict(report.outcomes), report.totals, report.failed
        else:
            read = files.read_products(paths[0], options)
            saved = import_products(
                shop,
                read,
                shop.progress,
                counted_at=request.counted_at,
                force=request.force,
                dry_run=request.dry_run,
            )
            if rejected := saved.rejected:
                entries = (files.ProductEntry(p.id, p.line, None, p.reason) for p in rejected)
                read.save_rejected(entries, rejects)
            counts, outcomes, totals, failed = dict(saved.outcomes), {}, {}, []
        stored: StoredReport = {
            "counts": counts,
            "outcomes": outcomes,
            "totals": {code: f"{total:f}" for code, total in totals.items()},
            "failed": _listed(failed),
            "total": len(read),
            "unread_columns": read.unread_columns,
            "rejected": _listed(rejected),
            "rejected_count": len(rejected),
            "rejected_file": f"rejected{read.suffix}" if rejected else None,
            "encoding": read.encoding,
            "rejected_id": _keep(job, rejects) if rejected else None,
        }
    if request.kind == "products":
        stored["counts_left"] = saved.counts_left()
        if request.dry_run:
            stored["changes"], stored["change_count"] = saved.changes[:LISTED], len(saved.changes)
    return stored


class _Shop:
    """`importing.Shop`, straight on the engine."""

    def __init__(self, job: RunningJob, actor: str) -> None:
        self._job, self._engine, self._wait, self._actor = job, job.engine, job.wait, actor
        self._reported = 0.0

    def progress(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() - self._reported >= PROGRESS_SECONDS:
            self._reported = time.monotonic()
            self._job.progress(stage=stage, done=done, total=total)

    def lookup_products(self, skus: Iterable[str]) -> Sequence[Document]:
        return self._wait(self._engine.read(catalog.products, list(skus)))

    def put_products(
        self, products: Sequence[Document], *, force: bool, dry_run: bool
    ) -> Sequence[Document]:
        return self._wait(save_batch(self._engine, products, force, dry_run, self._actor))

    def submit_orders(self, given: Sequence[Document]) -> Sequence[Document]:
        def check(each: Document) -> object:
            return views.submission(self._engine, Order.model_validate(each), self._actor)

        checked = [_checked(check, each) for each in given]
        valid = [each for each in checked if not isinstance(each, Error)]
        taken = Conflict("id_taken", "There is already an order of this id, with other content.")
        while True:
            try:
                outcomes = self._wait(self._engine.submit(valid))
            except Overloaded:
                time.sleep(BACKLOG_SECONDS)
            else:
                return _outcomes(checked, [taken if o == "conflict" else o for o in outcomes])

    def report_orders(
        self, given: Sequence[Document], *, source: bool, changed: Sequence[str]
    ) -> Sequence[Document]:
        known = [Order.model_validate(each) for each in given]
        return self._wait(updates.report(self._engine, known, source, self._actor, changed))

    def lookup_orders(self, ids: Iterable[str], *, wait: float | None) -> Sequence[Document]:
        cases = self._wait(self._engine.cases(ORDER.name, list(ids), wait or 0))
        answers = self._wait(views.views(self._engine, cases))
        return msgspec.json.decode(msgspec.json.encode(answers), type=list[dict[str, Any]])


def _checked(check: Any, given: Document) -> Any:
    try:
        return check(given)
    except ValidationError as error:
        return Invalid("invalid", describe(error))
    except Invalid as error:
        return error


def _outcomes(checked: Sequence[object], of_the_valid: Iterable[str | Error]) -> list[Document]:
    outcomes = iter(of_the_valid)
    return [
        {"outcome": "invalid", "error": {"message": each.message}}
        if isinstance(each, Error)
        else {"outcome": each}
        for each in (one if isinstance(one, Error) else next(outcomes) for one in checked)
    ]


def _listed(problems: list[Problem]) -> list[ImportProblem]:
    return [{"id": each.id, "line": each.line, "reason": each.reason} for each in problems[:LISTED]]


def _fetch(job: RunningJob, file: uploads.StoredFile, folder: Path) -> Path:
    folder.mkdir()
    # Messages name the file, so it keeps as much of its name as is safe in a path.
    path = folder / (re.sub(r"[^\w. -]", "_", file.name)[-60:].lstrip(".") or "upload")
    with path.open("wb") as copy, job.engine.database.snapshot() as conn:
        for number in count():
            if not copy.write(uploads.read_chunk(conn, file.id, number)):
                break
    return path


def _keep(job: RunningJob, path: Path) -> str:
    file_id, engine = secrets.token_hex(12), job.engine
    with path.open("rb") as file:
        for number, data in enumerate(iter(lambda: file.read(uploads.CHUNK_BYTES), b"")):
            engine.database.transact(uploads.add_chunk, file_id, number, data, engine.now_ms())
    return file_id
