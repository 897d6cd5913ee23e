"""Routes for what people decide and who they are: approvals and tokens."""

from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import Field

from phaseboard.api import wire
from phaseboard.api.access import Admin, Approver, Reader
from phaseboard.api.cases import Filter
from phaseboard.api.wire import Body, Json, engine_of
from phaseboard.blackboard.approvals import Decision
from phaseboard.blackboard.records import case_key
from phaseboard.engine import approvals as decisions
from phaseboard.engine.tokens import Caller, Role, Tokens

router = wire.router("people")


class Decided(Body):
    decision: Decision
    note: str | None = Field(None, max_length=2000)
    arguments: dict[str, Any] | None = Field(None, description="Arguments to change.")


class NewToken(Body):
    name: str = Field(pattern=r"^\w([\w.@+ -]{0,62}\w)?$")
    role: Role
    agent: str | None = None


@router.get("/approvals")
async def list_approvals(
    request: Request,
    _: Reader,
    case_id: Filter = None,
    workflow: Filter = "order",
    cursor: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    """The open ones, oldest first. `workflow` is that of `case_id`, if one is given."""
    key = case_key(workflow or "", case_id) if case_id else None
    found = await decisions.open_approvals(engine_of(request), key, skip=cursor)
    more = len(found) == decisions.LIST_LIMIT
    return Json({"approvals": found, "next": str(cursor + len(found)) if more else None})


@router.post("/approvals/{id:text}")
async def decide(request: Request, caller: Approver, id: str, given: Decided) -> Response:
    decided = await decisions.decide(
        engine_of(request), id, given.decision, decider(caller), given.note, given.arguments
    )
    return Json(decided)


@router.post("/tokens", status_code=201)
async def create_token(request: Request, caller: Admin, new: NewToken) -> Response:
    """The token is shown this once."""
    token = await tokens_of(request).create(Caller(new.name, new.role, new.agent), caller.name)
    return Json(new.model_dump() | {"token": token}, 201, {"Cache-Control": "no-store"})


@router.get("/tokens")
async def list_tokens(request: Request, _: Admin) -> Response:
    return Json({"tokens": await tokens_of(request).listed()})


@router.delete("/tokens/{name:text}", status_code=204)
async def revoke_token(request: Request, caller: Admin, name: str) -> None:
    await tokens_of(request).revoke(name, caller.name)


def decider(caller: Caller) -> decisions.Decider:
    return decisions.Decider(caller.name, may_approve_own=caller.role == "admin")


def tokens_of(request: Request) -> Tokens:
    tokens: Tokens = request.app.state.tokens
    return tokens
