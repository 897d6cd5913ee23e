"""Routes for outgoing webhooks: their endpoints and deliveries."""

from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import Field

from phaseboard.api.access import allowed
from phaseboard.api.wire import Body, Filter, JsonResponse, Paging, Routes, engine_of
from phaseboard.client import job_answers
from phaseboard.engine.access import Caller
from phaseboard.jobs import webhooks

router = Routes("jobs")


class NewWebhook(Body):
    url: str
    events: list[Annotated[str, Field(max_length=200)]] | None = Field(
        None, min_length=1, max_length=100, description="Types, in which * stands for any text."
    )


class DeliveryFilters(Paging):
    endpoint: Filter = None
    state: job_answers.DeliveryState | None = None
    before: Filter = Field(None, description="The last id of the page before, as is `cursor`.")


@router.post("/webhooks", status_code=201, response_model=job_answers.AddedWebhook)
async def add_webhook(
    request: Request, caller: Annotated[Caller, allowed(webhooks.add_webhook)], new: NewWebhook
) -> Response:
    engine, settings = engine_of(request), request.app.state.settings
    added = await webhooks.add_webhook(engine, caller, new.url, new.events, settings)
    return JsonResponse(added, 201)


@router.get("/webhooks", response_model=job_answers.Webhooks)
async def list_webhooks(
    request: Request, caller: Annotated[Caller, allowed(webhooks.list_webhooks)]
) -> Response:
    return JsonResponse(await webhooks.list_webhooks(engine_of(request), caller))


@router.delete("/webhooks/{id:text}", status_code=204)
async def remove_webhook(
    request: Request, caller: Annotated[Caller, allowed(webhooks.remove_webhook)], id: str
) -> None:
    await webhooks.remove_webhook(engine_of(request), caller, id)


@router.get("/deliveries", response_model=job_answers.Deliveries)
async def list_deliveries(
    request: Request,
    caller: Annotated[Caller, allowed(webhooks.list_deliveries)],
    filters: Annotated[DeliveryFilters, Query()],
) -> Response:
    page = await webhooks.list_deliveries(
        engine_of(request),
        caller,
        endpoint=filters.endpoint,
        state=filters.state,
        cursor=filters.cursor or filters.before,
        limit=filters.limit,
    )
    return JsonResponse(job_answers.Deliveries(deliveries=page.items, next=page.next))


@router.post(
    "/deliveries/{id:text}/resend", status_code=202, response_model=job_answers.ResentDelivery
)
async def resend_delivery(
    request: Request, caller: Annotated[Caller, allowed(webhooks.resend_delivery)], id: str
) -> Response:
    return JsonResponse(await webhooks.resend_delivery(engine_of(request), caller, id), 202)
