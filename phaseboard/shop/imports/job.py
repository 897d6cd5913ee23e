"""The job that reads an uploaded file into the shop, just as `phaseboard import` would."""

import re
import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from pydantic import ValidationError

from phaseboard.contracts.errors import Conflict, Error, Invalid, Overloaded
from phaseboard.contracts.rules import describe
from phaseboard.jobs import store
from phaseboard.jobs.work import Work
from phaseboard.shop.imports import files, uploads
from phaseboard.shop.imports.importing import Document, Problem, import_orders, import_products
from phaseboard.shop.inventory import catalog
from phaseboard.shop.orders import views as orders
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.storefronts import updates as sources
from phaseboard.storage.rows import Row

LISTED = 1000  # the file of rejected rows has them all
PROGRESS_SECONDS = 0.5
BACKLOG_SECONDS = 0.5
# An upload does not say how old it is, and an old count would undo the sales made since.
UNDATED = datetime.fromtimestamp(0, UTC)


def run(work: Work) -> Row:
    asked = work.job["request"]
    request = uploads.Request.model_validate(asked)
    options, shop = files.Options(**request.options), _Shop(work)
    with TemporaryDirectory(prefix="phaseboard-import-") as folder:
        paths = [_fetch(work, file, Path(folder, file["id"])) for file in asked["files"]]
        rejects = Path(folder, "rejected")
        read: files.OrderFile | files.ProductFile
        if request.kind == "orders":
            read = files.read_orders(paths[0], options, *paths[1:])
            report = import_orders(shop, read, shop.progress, dry_run=request.dry_run)
            if rejected := report.rejected:
                read.save_rejected({each.id: each.reason for each in rejected}, rejects)
            result: Row = {
                "counts": {"accepted": report.accepted, "duplicates": report.duplicates},
                "outcomes": dict(report.outcomes),
                "totals": {code: f"{total:f}" for code, total in report.totals.items()},
                "failed": _listed(report.failed),
            }
        else:
            read = files.read_products(paths[0], options)
            saved = import_products(
                shop,
                read,
                shop.progress,
                counted_at=request.saved_at or UNDATED,
                force=request.force,
                dry_run=request.dry_run,
            )
            if rejected := saved.rejected:
                entries = (files.ProductEntry(p.id, p.line, None, p.reason) for p in rejected)
                read.save_rejected(entries, rejects)
            result = {"counts": dict(saved.outcomes), "outcomes": {}, "totals": {}, "failed": []}
        return result | {
            "total": len(read),
            "unread_columns": read.unread_columns,
            "rejected": _listed(rejected),
            "rejected_count": len(rejected),
            "rejected_file": f"rejected{read.suffix}" if rejected else None,
            "rejected_id": _keep(work, rejects) if rejected else None,
        }


class _Shop:
    """`shop.importing.Shop`, straight on the engine."""

    def __init__(self, work: Work) -> None:
        self._job, self._engine, self._wait = work.job, work.engine, work.runner.run
        self._actor: str = work.job["request"]["by"]
        self._reported = 0.0

    def progress(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() - self._reported >= PROGRESS_SECONDS:
            self._reported = time.monotonic()
            standing = {"stage": stage, "done": done, "total": total}
            if not self._engine.database.transact(store.update, self._job, result=standing):
                raise Conflict("lease_lost", "Another worker has taken over this import.")

    def lookup_products(self, skus: Iterable[str]) -> Sequence[Document]:
        return self._wait(self._engine.database.read(catalog.products, list(skus)))

    def put_products(self, products: Sequence[Document], *, force: bool) -> Sequence[Document]:
        checked = [_checked(lambda each: catalog.Counted(**each), each) for each in products]
        valid = [each for each in checked if not isinstance(each, Error)]
        saving = self._engine.board.write(catalog.save_products, valid, force, self._actor)
        return _outcomes(checked, self._wait(saving))

    def submit_orders(self, given: Sequence[Document]) -> Sequence[Document]:
        def check(each: Document) -> object:
            return orders.submission(self._engine, Order.model_validate(each), self._actor)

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
        return self._wait(sources.report(self._engine, known, source, self._actor, changed))

    def lookup_orders(self, ids: Iterable[str], *, wait: float | None) -> Sequence[Document]:
        cases = self._wait(self._engine.cases(ORDER.name, list(ids), wait or 0))
        views = self._wait(orders.views(self._engine, cases))
        return msgspec.json.decode(msgspec.json.encode(views), type=list[Row])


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


def _listed(problems: list[Problem]) -> list[Row]:
    return [asdict(problem) for problem in problems[:LISTED]]


def _fetch(work: Work, file: Row, folder: Path) -> Path:
    folder.mkdir()
    # Messages name the file, so it keeps as much of its name as is safe in a path.
    path = folder / (re.sub(r"[^\w. -]", "_", file["name"])[-60:].lstrip(".") or "upload")
    with path.open("wb") as copy, work.engine.database.snapshot() as conn:
        for number in count():
            if not copy.write(uploads.read_chunk(conn, file["id"], number)):
                break
    return path


def _keep(work: Work, path: Path) -> str:
    file_id, engine = secrets.token_hex(12), work.engine
    with path.open("rb") as file:
        for number, data in enumerate(iter(lambda: file.read(uploads.CHUNK_BYTES), b"")):
            engine.database.transact(
                uploads.add_chunk, file_id, number, data, engine.board.now_ms()
            )
    return file_id
