"""Payouts over HTTP."""

from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import Field

from phaseboard.ext.api import Body, JsonResponse, Paging, Routes, allowed, engine_of
from phaseboard.ext.cases import Caller

from .payouts import list_due, start_payout

routes = Routes("expenses")


class NewPayout(Body):
    id: str = Field(pattern=r"^[\w-]{1,64}$")


@routes.get("/payouts/due")
async def due(
    request: Request,
    caller: Annotated[Caller, allowed(list_due)],
    paging: Annotated[Paging, Query()],
) -> Response:
    page = await list_due(engine_of(request), caller, paging.cursor, paging.limit)
    found = [{"id": row.id, "cents": row.cents} for row in page.items]
    return JsonResponse({"claims": found, "next": page.next})


@routes.post("/payouts", status_code=202)
async def start(
    request: Request, caller: Annotated[Caller, allowed(start_payout)], new: NewPayout
) -> Response:
    is_new = await start_payout(engine_of(request), caller, new.id)
    return JsonResponse({"started": is_new}, 202)
