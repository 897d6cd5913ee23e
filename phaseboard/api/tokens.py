"""Routes for the tokens that people, programs and agents sign in with."""

from typing import Annotated

from fastapi import Request, Response
from pydantic import Field

from phaseboard.api.access import allowed
from phaseboard.api.wire import Body, JsonResponse, Routes, engine_of
from phaseboard.client import answers
from phaseboard.engine import tokens
from phaseboard.engine.access import Caller, Role

router = Routes("people")


class NewToken(Body):
    name: str = Field(pattern=r"^\w([\w.@+ -]{0,62}\w)?$")
    role: Role
    agent: str | None = None


@router.post("/tokens", status_code=201, response_model=answers.CreatedToken)
async def create_token(
    request: Request, caller: Annotated[Caller, allowed(tokens.create_token)], new: NewToken
) -> Response:
    """The token is shown this once."""
    created = await tokens.create_token(engine_of(request), caller, Caller(**dict(new)))
    return JsonResponse(created, 201, {"Cache-Control": "no-store"})


@router.get("/tokens", response_model=answers.Tokens)
async def list_tokens(
    request: Request, caller: Annotated[Caller, allowed(tokens.list_tokens)]
) -> Response:
    return JsonResponse(answers.Tokens(tokens=await tokens.list_tokens(engine_of(request), caller)))


@router.delete("/tokens/{name:text}", status_code=204)
async def revoke_token(
    request: Request, caller: Annotated[Caller, allowed(tokens.revoke_token)], name: str
) -> None:
    await tokens.revoke_token(engine_of(request), caller, name)


def tokens_of(request: Request) -> tokens.Tokens:
    found: tokens.Tokens = request.app.state.tokens
    return found
