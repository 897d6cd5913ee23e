"""Uploaded imports. Their files are kept in SQL, which the API and every worker can reach."""

import secrets
from collections.abc import AsyncIterator
from typing import Any, Literal, Protocol

import sqlalchemy as sa
from pydantic import AwareDatetime, BaseModel, ValidationError

from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import timestamp
from phaseboard.contracts.errors import Conflict, Invalid, NotFound
from phaseboard.contracts.rules import describe, printable
from phaseboard.engine.engine import Engine
from phaseboard.jobs import store
from phaseboard.jobs.store import jobs
from phaseboard.shop.policy import Policy
from phaseboard.storage import rows
from phaseboard.storage.rows import Key, Row, column, table

CHUNK_BYTES = 2**20  # one transaction each, so that an upload holds up no order

chunks = table(
    "file_chunks",
    column("file", Key, primary_key=True),
    column("number", sa.Integer, primary_key=True),
    column("created_ms", sa.BigInteger, index=True),
    column("data", sa.LargeBinary),
)


class Request(BaseModel):
    kind: Literal["orders", "products"]
    options: dict[str, Any] = {}  # those of `orders.files.Options`
    dry_run: bool = True
    # For products: when the file's counts were right, and whether to take them even if stale.
    saved_at: AwareDatetime | None = None
    force: bool = False


class Upload(Protocol):
    @property
    def filename(self) -> str | None: ...
    async def read(self, size: int = ...) -> bytes: ...


async def start(
    engine: Engine, request: Request, actor: str, file: Upload, second: Upload | None = None
) -> Row:
    """`second` holds the orders, if `file` holds only their lines."""
    from phaseboard.shop.imports.files import Options

    given = {name: value for name, value in request.options.items() if value}
    try:
        options = Options(**{"timezone": engine.resources.use(Policy).timezone} | given)
    except ValidationError as error:
        raise Invalid("bad_option", describe(error)) from None
    if second and request.kind == "products":
        raise Invalid("bad_option", "Products come in one file.")
    files = []
    for upload in (file, second) if second else (file,):
        file_id, number = secrets.token_hex(12), 0
        # An empty file has one empty chunk.
        while (data := await upload.read(CHUNK_BYTES)) or not number:
            await engine.database.write(add_chunk, file_id, number, data, engine.board.now_ms())
            number += 1
        files.append({"id": file_id, "name": printable((upload.filename or "upload")[-200:])})
    asked = request.model_dump(mode="json") | {"options": options.model_dump(mode="json")}
    return await _queue(engine, f"import-{secrets.token_hex(8)}", asked | {"files": files}, actor)


async def confirm(engine: Engine, import_id: str, actor: str) -> Row:
    """Import for real what a preview has read. Asking twice gives the same import."""
    job = await _job(engine, import_id)
    if not (job["request"]["dry_run"] and job["state"] == "done"):
        raise Conflict("not_a_preview", "Only a preview that has finished can be confirmed.")
    return await _queue(engine, f"{import_id}-run", job["request"] | {"dry_run": False}, actor)


async def get(engine: Engine, import_id: str) -> Row:
    return _view(await _job(engine, import_id))


async def recent(engine: Engine) -> list[Row]:
    states = jobs.c.state.in_(["queued", "running", "done", "failed"])  # lets the index serve
    query = sa.select(jobs).where(states, jobs.c.kind == "import")
    newest = query.order_by(jobs.c.created_ms.desc()).limit(store.LISTED)
    return list(map(_view, await engine.database.read(store.select, newest)))


async def rejected(engine: Engine, import_id: str) -> tuple[str, AsyncIterator[bytes]]:
    """The name and content of a file of the rejected rows, to fix and import again."""
    job = await _job(engine, import_id)
    if not (job["state"] == "done" and job["result"]["rejected_file"]):
        raise NotFound("no_rejects", "This import has no rejected rows.")
    file_id = job["result"]["rejected_id"]
    first = await engine.database.read(read_chunk, file_id, 0)

    async def content() -> AsyncIterator[bytes]:
        data, number = first, 0
        while data:
            yield data
            number += 1
            data = await engine.database.read(read_chunk, file_id, number)

    return job["result"]["rejected_file"], content()


def add_chunk(conn: sa.Connection, file_id: str, number: int, data: bytes, now_ms: int) -> None:
    conn.execute(chunks.insert().values(file=file_id, number=number, data=data, created_ms=now_ms))


def read_chunk(conn: sa.Connection, file_id: str, number: int) -> bytes:
    """Empty past the file's end."""
    query = sa.select(chunks.c.data).where(chunks.c.file == file_id, chunks.c.number == number)
    data = conn.scalar(query)
    if data is None and not number:
        raise NotFound("file_expired", "The file is no longer kept. Upload it again.")
    return bytes(data or b"")


def forget(conn: sa.Connection, before_ms: int) -> None:
    """Whole files, so that none is ever read in part."""
    old = sa.select(chunks.c.file).where(chunks.c.created_ms < before_ms)
    conn.execute(chunks.delete().where(chunks.c.file.in_(old)))


async def _queue(engine: Engine, import_id: str, asked: Row, actor: str) -> Row:
    def add(conn: sa.Connection, outbox: Outbox) -> None:
        job = store.new(import_id, "import", asked | {"by": actor}, outbox.now_ms)
        if rows.insert_new(conn, jobs, [job]) and not asked["dry_run"]:
            outbox.note("", actor, {"type": "import_started", "id": import_id, "of": asked["kind"]})

    await engine.board.write(add)
    return await get(engine, import_id)


async def _job(engine: Engine, import_id: str) -> Row:
    job = await engine.database.read(store.get, import_id)
    if not job or job["kind"] != "import":
        raise NotFound("unknown_import", f"There is no import {import_id!r}.")
    return job


def _view(job: Row) -> Row:
    asked, done = job["request"], job["state"] == "done"
    report = {k: v for k, v in job["result"].items() if k != "rejected_id"} if done else None
    return {
        "id": job["id"],
        "kind": asked["kind"],
        "filename": asked["files"][0]["name"],
        "dry_run": asked["dry_run"],
        "by": asked["by"],
        "state": job["state"],
        "created_at": timestamp(job["created_ms"]),
        "error": job["error"],
        "progress": None if done else job["result"],
        "report": report,
    }
