"""Routes for agents that run elsewhere, over plain HTTP and over MCP."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Request, Response

from phaseboard.agents import requests
from phaseboard.agents.remote import RemoteAgent
from phaseboard.api import wire
from phaseboard.api.access import allowed
from phaseboard.contracts.errors import Invalid, Misconfigured, Refused
from phaseboard.engine.access import WORK_AS_AGENT, Caller

ACTIONS: dict[str, type[requests.Request]] = {
    "claim": requests.Claim,
    "call": requests.CallTool,
    "renew": requests.Renew,
    "result": requests.Finish,
    "fail": requests.Fail,
    "wait": requests.WaitFor,
}

Agent = Annotated[Caller, allowed(WORK_AS_AGENT)]

router = wire.Routes("agents")
mcp_router = APIRouter()


def _add(name: str, kind: type[requests.Request]) -> None:
    # The body is not FastAPI's to check, because a malformed one is audited too.
    body = {"content": {"application/json": {"schema": kind.model_json_schema()}}}

    @router.post(
        f"/agent/{name}",
        name=f"agent_{name}",
        description=kind.__doc__,
        openapi_extra={"requestBody": body},
    )
    async def serve(request: Request, caller: Agent) -> Response:
        agent = await _admit(request, caller)
        try:
            return wire.JsonResponse(
                await agent.serve(kind, await request.body(), request.is_disconnected)
            )
        except Refused as refusal:
            status = 403 if refusal.code == "not_approved" else 422
            return wire.JsonResponse(
                {"title": "Refused", "status": status} | agent.explain(refusal),
                status,
                media_type="application/problem+json",
            )


for _name, _kind in ACTIONS.items():
    _add(_name, _kind)


@mcp_router.post("/mcp", include_in_schema=False)
async def mcp(request: Request, caller: Agent) -> Response:
    try:
        from phaseboard.api.mcp import Exchange
    except ModuleNotFoundError:
        message = "MCP needs the 'mcp' extra of phaseboard, which is not installed."
        raise Misconfigured("missing_extra", message) from None
    agent = await _admit(request, caller)
    return Exchange(agent, await request.body(), request.is_disconnected)


async def _admit(request: Request, caller: Caller) -> RemoteAgent:
    agent = RemoteAgent(wire.engine_of(request), caller.agent or "", caller.name)
    try:
        fits = len(await request.body()) <= requests.MAX_REQUEST_BYTES
    except HTTPException:
        fits = False
    if not fits:
        message = f"An agent's request may take {requests.MAX_REQUEST_BYTES:,} bytes."
        await agent.refuse(Invalid("too_large", message))
    return agent
