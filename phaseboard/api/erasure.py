"""The route that erases a person's data from every store."""

from typing import Annotated, Self

import sqlalchemy as sa
from fastapi import Request
from pydantic import BaseModel, Field, StrictBool, StringConstraints, model_validator

from phaseboard.api import wire
from phaseboard.api.access import Admin
from phaseboard.blackboard import erasure, tables
from phaseboard.blackboard.outbox import Outbox
from phaseboard.contracts.errors import NotFound
from phaseboard.engine.engine import MAX_LABEL_LENGTH, Engine
from phaseboard.jobs import erasure as side_work
from phaseboard.shop.orders import erasure as shop
from phaseboard.storage import rows

# Cases to a transaction. Orders wait for SQLite's one write lock meanwhile.
PAGE = 100

router = wire.router("people")

Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=500, pattern=r"^[^\x00]*$"),
]


class Erasure(wire.Body):
    value: Name | None = Field(None, description="The label's value, such as a customer's id.")
    label: Name = "customer"
    case: Name | None = Field(None, description="One case instead, as WORKFLOW/ID.")
    dry_run: StrictBool = False

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if (self.value is None) == (self.case is None):
            raise ValueError("name either a customer or one case")
        return self

    @property
    def customer(self) -> str | None:
        return self.value if self.label == "customer" else None


class Erased(BaseModel):
    cases: int
    notes: list[str] = Field(description="What else follows, and where old copies remain.")


@router.post("/erasures")
async def erase_personal_data(request: Request, caller: Admin, asked: Erasure) -> Erased:
    return await erase(wire.engine_of(request), asked, caller.name)


async def erase(engine: Engine, asked: Erasure, actor: str) -> Erased:
    """If it is interrupted, asking again finishes it."""
    from phaseboard.agents.llm import store as model_store

    board, database = engine.board, engine.database
    await board.catch_up()  # which also takes finished cases out of Redis
    keys, blocked = await database.read(_find, asked)
    notes = ["Erasing also lifts the block on this customer."] if blocked else []
    if asked.dry_run:
        return Erased(cases=len(keys), notes=notes)

    def erase_page(conn: sa.Connection, some: list[str]) -> None:
        shop.erase_from_ledgers(conn, some)
        erasure.erase_cases(conn, board.config.audit_key, some, shop.KEEPS, actor, board.now_ms())

    def finish(conn: sa.Connection, outbox: Outbox) -> None:
        side_work.erase(conn, set(keys))
        model_store.erase(conn, asked.customer, keys)
        if asked.customer:
            shop.forget_customer(conn, asked.customer)
        erasure.erase_labels(conn, keys, shop.KEEPS)
        outbox.note("", actor, {"type": "erasure", "cases": len(keys), "unblocked": bool(blocked)})

    for start in range(0, len(keys), PAGE):
        await database.write(erase_page, keys[start : start + PAGE])
    await board.write(finish)
    await board.catch_up()
    return Erased(cases=len(keys), notes=notes + await erasure.purge_files(board))


def _find(conn: sa.Connection, asked: Erasure) -> tuple[list[str], bool | None]:
    if asked.value:
        keys = erasure.labelled(conn, asked.label, [asked.value[:MAX_LABEL_LENGTH]])
    else:
        keys = {
            row["key"] for row in rows.fetch(conn, tables.cases.c.key, [str(asked.case)], "key")
        }
    blocked = shop.standing(conn, asked.customer) if asked.customer else None
    if not keys and blocked is None:
        unknown = f"No case has that {asked.label}: it is misspelt, or has been erased already."
        raise NotFound("nothing_to_erase", f"There is no {asked.case}." if asked.case else unknown)
    keys |= shop.related(conn, keys)
    erasure.require_ended(conn, keys)
    side_work.require_no_import(conn)
    return sorted(keys), blocked
