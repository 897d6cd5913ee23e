"""Erasing a person's data. It reaches every store, so the operation stands here, above them all."""

from collections.abc import Collection, Sequence
from typing import Annotated, Self

import sqlalchemy as sa
from fastapi import Request
from pydantic import Field, StrictBool, StringConstraints, model_validator

from phaseboard.api import wire
from phaseboard.api.access import allowed
from phaseboard.blackboard import erasure, tables
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import CaseKey
from phaseboard.client.answers import Erased
from phaseboard.contracts.errors import Conflict, NotFound
from phaseboard.engine.access import ADMINISTER, Caller, operation
from phaseboard.engine.app import App
from phaseboard.engine.engine import MAX_LABEL_LENGTH, Engine
from phaseboard.engine.erasure import Eraser, Erasure
from phaseboard.jobs.erasure import JobEraser
from phaseboard.jobs.events import WebhookEvent
from phaseboard.storage import app_schemas, rows
from phaseboard.storage.app_schemas import Schema

# Cases to a transaction. Every other writer waits for SQLite's one write lock meanwhile.
PAGE = 100

router = wire.Routes("people")
Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=500, pattern=r"^[^\x00]*$"),
]


class ErasureRequest(wire.Body):
    value: Name | None = Field(None, description="The label's value, such as a customer's id.")
    label: Name = "customer"
    case: Name | None = Field(None, description="One case instead, as WORKFLOW/ID.")
    dry_run: StrictBool = False

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if (self.value is None) == (self.case is None):
            raise ValueError("name either a customer or one case")
        return self


@operation(ADMINISTER)
async def erase(engine: Engine, caller: Caller, asked: ErasureRequest) -> Erased:
    """If it is interrupted, asking again finishes it."""
    from phaseboard.agents.llm.store import ModelEraser  # most Apps never load the package

    board, actor = engine.board, caller.name
    erasers = [*engine.app.parts(Eraser), JobEraser(), ModelEraser()]
    keeps = {name: keep for eraser in erasers for name, keep in eraser.keeps().items()}
    await board.catch_up()  # which also takes finished cases out of Redis
    found = await engine.read(_find, asked, erasers)
    keys = sorted(found.keys)
    found.notes += _untouched_schemas(engine.app, keys)
    await engine.read(_require_apps, keys, engine.app.parts(Schema))
    if asked.dry_run:
        return {"cases": len(keys), "notes": found.notes}

    def erase_page(conn: sa.Connection, some: list[str]) -> None:
        for eraser in erasers:
            eraser.erase_cases(conn, some)
        erasure.erase_cases(conn, board.config.audit_key, some, keeps, actor, board.now_ms())

    def finish(conn: sa.Connection, outbox: Outbox) -> None:
        for eraser in erasers:
            eraser.finish(conn, found)
        erasure.erase_labels(conn, keys, keeps)
        outbox.note("", actor, {"type": "erasure", "cases": len(keys)} | found.logged)

    for start in range(0, len(keys), PAGE):
        await engine.database.write(erase_page, keys[start : start + PAGE])
    await engine.write(finish)
    await board.catch_up()
    return {"cases": len(keys), "notes": found.notes + await erasure.purge_files(board)}


@router.post("/erasures")
async def erase_personal_data(
    request: Request, caller: Annotated[Caller, allowed(erase)], asked: ErasureRequest
) -> Erased:
    return await erase(wire.engine_of(request), caller, asked)


def _require_apps(conn: sa.Connection, keys: Collection[str], loaded: Sequence[Schema]) -> None:
    """Only an App's eraser knows what its tables hold, and an erased case is not found again."""
    reached, names = {CaseKey.parse(key).workflow for key in keys}, {each.name for each in loaded}
    for stored in app_schemas.read(conn).values():
        if stored.name not in names and (workflows := reached.intersection(stored.workflows)):
            raise Conflict(
                "app_not_loaded",
                f"This would reach cases of {min(workflows)!r}, whose App has tables of its own "
                f"(the schema {stored.name!r}) and is not loaded. Nothing was erased. Start the "
                "server with that App, then erase.",
            )


def _untouched_schemas(app: App, keys: Collection[str]) -> list[str]:
    erasers = [each for each in app.parts(Eraser) if not isinstance(each, WebhookEvent)]
    covered = {name for eraser in erasers for name in app.workflows_of(eraser)}
    reached = {CaseKey.parse(key).workflow for key in keys} - covered
    return [
        f"The tables of the schema {schema.name!r} are left as they are: its App has no Eraser."
        for schema in app.parts(Schema)
        if reached.intersection(app.workflows_of(schema))
    ]


def _find(conn: sa.Connection, asked: ErasureRequest, erasers: Sequence[Eraser]) -> Erasure:
    if asked.value:
        keys = erasure.labelled(conn, asked.label, [asked.value[:MAX_LABEL_LENGTH]])
    else:
        keys = rows.existing(conn, tables.cases.c.key, [str(asked.case)])
    found = Erasure(asked.label, asked.value, keys, known=bool(keys))
    for eraser in erasers:
        eraser.find(conn, found)
    if not (found.known or found.keys):
        unknown = f"No case has that {asked.label}: it is misspelt, or has been erased already."
        raise NotFound("nothing_to_erase", f"There is no {asked.case}." if asked.case else unknown)
    erasure.require_ended(conn, found.keys)
    return found
