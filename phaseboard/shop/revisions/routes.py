"""Routes that show what a revision would come to, and make it."""

from typing import Annotated

from fastapi import Request, Response

from phaseboard import client
from phaseboard.ext.api import JsonResponse, Routes, WaitSeconds, allowed, engine_of
from phaseboard.ext.cases import Caller
from phaseboard.shop.orders.routes import ORDER_PATH
from phaseboard.shop.revisions import operations
from phaseboard.shop.revisions.drafting import Revision

revision_routes = Routes("orders")


@revision_routes.post(ORDER_PATH + "/revisions", status_code=202, response_model=client.Order)
async def revise_order(
    request: Request,
    caller: Annotated[Caller, allowed(operations.revise_order)],
    id: str,
    revision: Revision,
    wait: WaitSeconds = 0,
) -> Response:
    revised = await operations.revise_order(engine_of(request), caller, id, revision, wait)
    return JsonResponse(revised, 202)


@revision_routes.post(ORDER_PATH + "/revisions/preview", response_model=client.RevisionPlan)
async def preview_revision(
    request: Request,
    caller: Annotated[Caller, allowed(operations.preview_revision)],
    id: str,
    revision: Revision,
) -> Response:
    return JsonResponse(await operations.preview_revision(engine_of(request), caller, id, revision))
