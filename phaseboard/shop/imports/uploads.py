"""Uploaded imports. Their files are kept in SQL, which the API and every worker can reach."""

import secrets
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, cast

import msgspec
import sqlalchemy as sa
from fastapi import UploadFile
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from phaseboard import Conflict, Invalid, NotFound
from phaseboard.ext.api import Body, Filter
from phaseboard.ext.cases import ADMINISTER, SUBMIT, Caller, Engine, Outbox, operation, timestamp
from phaseboard.ext.jobs import Job, JobKind
from phaseboard.ext.sql import Key, Page, column, table
from phaseboard.ext.values import describe, printable
from phaseboard.shop.imports.upload_answers import Import, ImportProgress, ImportReport
from phaseboard.shop.settings import ShopSettings

KEEP_MS = 7 * 86_400_000  # uploads hold personal data
CHUNK_BYTES = 2**20  # one transaction each, so that an upload holds up no order

chunks = table(
    "file_chunks",
    column("file", Key, primary_key=True),
    column("number", sa.Integer, primary_key=True),
    column("created_ms", sa.BigInteger, index=True),
    column("data", sa.LargeBinary),
)


class NewImport(Body):
    """The fields from `currency` on are the options of `phaseboard import`."""

    kind: Literal["orders", "products"]
    file: UploadFile
    orders: UploadFile | None = Field(None, description="The orders, if `file` has only lines.")
    dry_run: bool = Field(False, description="A preview, which can then be confirmed.")
    set_stock: bool = Field(False, description="The undated counts are right as of this upload.")
    saved_at: AwareDatetime | None = Field(None, description="Or they were right at this time.")
    force: bool = Field(False, description="Take every count, even if stock has moved since.")
    map: list[str] = Field([], description="Each is FIELD=HEADING.")
    currency: Filter = None
    payment: Filter = None
    source: Filter = None
    decimal: Filter = None
    date_order: Filter = None
    timezone: Filter = None
    sheet: Filter = None
    encoding: Filter = None


class StoredFile(BaseModel):
    id: str
    name: str


class Request(BaseModel):
    """What an import's job is queued with."""

    kind: Literal["orders", "products"]
    options: dict[str, Any]  # those of `files.Options`
    dry_run: bool
    # For products: when the undated counts were right, and whether to take even stale ones.
    counted_at: AwareDatetime | None = None
    force: bool
    files: list[StoredFile]  # a second one holds the orders, if the first holds only their lines
    by: str


def _forget_old_files(conn: sa.Connection, now_ms: int) -> None:
    """Whole files, so that none is ever read in part."""
    old = sa.select(chunks.c.file).where(chunks.c.created_ms < now_ms - KEEP_MS)
    conn.execute(chunks.delete().where(chunks.c.file.in_(old)))


IMPORT = JobKind(
    "import",
    "phaseboard.shop.imports.job:run",
    timeout=timedelta(hours=6),
    idempotent=True,
    housekeeping=_forget_old_files,
)


@operation(SUBMIT)
async def start_import(engine: Engine, caller: Caller, new: NewImport) -> Import:
    """Products need the admin."""
    from phaseboard.shop.imports.files import Options

    if new.kind == "products":
        ADMINISTER.check(caller)
    if not all("=" in pair for pair in new.map):
        raise Invalid("bad_option", "map takes FIELD=HEADING, such as sku=Item no.")
    given = new.model_dump(include=set(Options.model_fields))
    given["columns"] = dict(pair.split("=", 1) for pair in new.map)
    given = {name: value for name, value in given.items() if value}
    try:
        options = Options(**{"timezone": engine.use(ShopSettings).timezone} | given)
    except ValidationError as error:
        raise Invalid("bad_option", describe(error)) from None
    if new.orders and new.kind == "products":
        raise Invalid("bad_option", "Products come in one file.")
    # Not the time of the import: goods may ship before a preview is confirmed.
    now = datetime.fromtimestamp(engine.now_ms() / 1000, UTC)
    request = Request(
        kind=new.kind,
        options=options.model_dump(mode="json"),
        dry_run=new.dry_run,
        counted_at=new.saved_at or (now if new.set_stock else None),
        force=new.force,
        files=[await _store(engine, file) for file in (new.file, new.orders) if file],
        by=caller.name,
    )
    return await _queue(engine, f"import-{secrets.token_hex(8)}", request)


@operation(SUBMIT)
async def confirm_import(engine: Engine, caller: Caller, import_id: str) -> Import:
    """Import for real what a preview has read. Asking twice gives the same import."""
    job = await _job(engine, import_id)
    request = Request.model_validate(job.request)
    if request.kind == "products":
        ADMINISTER.check(caller)
    if not (request.dry_run and job.state == "done"):
        raise Conflict("not_a_preview", "Only a preview that has finished can be confirmed.")
    request.dry_run, request.by = False, caller.name
    return await _queue(engine, f"{import_id}-run", request)


@operation(SUBMIT)
async def get_import(engine: Engine, caller: Caller, import_id: str) -> Import:
    return _answer(await _job(engine, import_id))


@operation(SUBMIT)
async def list_imports(
    engine: Engine, caller: Caller, cursor: str | None = None, limit: int = 50
) -> Page[Import]:
    page = await engine.read(IMPORT.recent, cursor, limit)
    return Page([_answer(job) for job in page.items], page.next)


@operation(SUBMIT)
async def download_rejected(engine: Engine, caller: Caller, import_id: str) -> StreamingResponse:
    """A file of the rejected rows, to fix and import again."""
    job = await _job(engine, import_id)
    if not (job.state == "done" and job.result and job.result["rejected_file"]):
        raise NotFound("no_rejects", "This import has no rejected rows.")
    file_id, name = job.result["rejected_id"], job.result["rejected_file"]
    first = await engine.read(read_chunk, file_id, 0)

    async def content() -> AsyncIterator[bytes]:
        data, number = first, 0
        while data:
            yield data
            number += 1
            data = await engine.read(read_chunk, file_id, number)

    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(content(), headers=headers, media_type="application/octet-stream")


def add_chunk(conn: sa.Connection, file_id: str, number: int, data: bytes, now_ms: int) -> None:
    conn.execute(chunks.insert().values(file=file_id, number=number, data=data, created_ms=now_ms))


def read_chunk(conn: sa.Connection, file_id: str, number: int) -> bytes:
    """Empty past the file's end."""
    query = sa.select(chunks.c.data).where(chunks.c.file == file_id, chunks.c.number == number)
    data = conn.scalar(query)
    if data is None and not number:
        raise NotFound("file_expired", "The file is no longer kept. Upload it again.")
    return bytes(data or b"")


async def _store(engine: Engine, upload: UploadFile) -> StoredFile:
    file_id, number = secrets.token_hex(12), 0
    # An empty file has one empty chunk.
    while (data := await upload.read(CHUNK_BYTES)) or not number:
        await engine.database.write(add_chunk, file_id, number, data, engine.now_ms())
        number += 1
    return StoredFile(id=file_id, name=printable((upload.filename or "upload")[-200:]))


async def _queue(engine: Engine, import_id: str, request: Request) -> Import:
    def add(conn: sa.Connection, outbox: Outbox) -> None:
        if IMPORT.queue(conn, outbox, import_id, request) and not request.dry_run:
            event = {"type": "import_started", "id": import_id, "of": request.kind}
            outbox.note("", request.by, event)

    await engine.write(add)
    return _answer(await _job(engine, import_id))


async def _job(engine: Engine, import_id: str) -> Job:
    if not (job := await engine.read(IMPORT.get, import_id)):
        raise NotFound("unknown_import", f"There is no import {import_id!r}.")
    return job


def _answer(job: Job) -> Import:
    request, progress, report = Request.model_validate(job.request), None, None
    if job.result and job.state == "done":
        # This leaves out "rejected_id". Not every stored report has an encoding.
        report = msgspec.convert({"encoding": None} | job.result, ImportReport)
    elif job.result:
        progress = cast(ImportProgress, job.result)
    return {
        "id": job.id,
        "kind": request.kind,
        "filename": request.files[0].name,
        "dry_run": request.dry_run,
        "by": request.by,
        "state": job.state,
        "created_at": timestamp(job.created_ms),
        "error": job.error,
        "progress": progress,
        "report": report,
    }
