"""Routes for the office: correcting orders, giving money back, and closing the books."""

from dataclasses import asdict
from datetime import date
from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field, StrictBool

from phaseboard.api import wire
from phaseboard.api.wire import BATCH_LIMIT, Body, Filter, JsonResponse, engine_of
from phaseboard.client import order_answers
from phaseboard.engine.access import MANAGE
from phaseboard.shop.access import Admin, Manager, Reader, Staff, Submitter
from phaseboard.shop.books import exports
from phaseboard.shop.books.reconcile import reconcile
from phaseboard.shop.orders import corrections, details
from phaseboard.shop.orders.model import Address, Id, Order
from phaseboard.shop.orders.routes import ONE, answer
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.refunds import credits
from phaseboard.shop.storefronts import updates as sources

router = wire.Routes("office")


class Failures(Body):
    reason: str = Field(pattern=r"^[\w.-]{1,64}$", description="A reason's code.")
    cursor: Filter = Field(None, description="The `next` of the answer before.")


class Reports(Body):
    orders: list[Order] = Field(max_length=BATCH_LIMIT)
    source: StrictBool = Field(False, description="They come from the shop that their ids name.")
    changed: list[Id] = Field([], max_length=BATCH_LIMIT, description="Ids to hold for a person.")


@router.get(ONE + "/detail")
async def order_detail(request: Request, _: Reader, id: str) -> Response:
    return JsonResponse(await details.order_detail(engine_of(request), id))


@router.put(ONE + "/address", response_model=Address)
async def correct_address(request: Request, caller: Manager, id: str, address: Address) -> Response:
    return JsonResponse(
        await corrections.correct_address(engine_of(request), id, address, caller.name)
    )


@router.post(ONE + "/paid", status_code=202, response_model=order_answers.Order)
async def mark_paid(request: Request, caller: Manager, id: str) -> Response:
    await corrections.mark_paid(engine := engine_of(request), id, caller.name)
    return await answer(request, await engine.case(ORDER.name, id), 202)


@router.post(ONE + "/revisions", status_code=202, response_model=order_answers.Order)
async def revise_order(
    request: Request, caller: Submitter, id: str, revision: corrections.Revision
) -> Response:
    revised = await corrections.revise(engine_of(request), id, revision, caller.name)
    return await answer(request, revised, 202)


@router.post("/orders/retry")
async def retry_orders(request: Request, caller: Manager, failures: Failures) -> Response:
    engine = engine_of(request)
    return JsonResponse(
        await corrections.retry_all(engine, failures.reason, caller.name, failures.cursor)
    )


@router.post("/orders/reports")
async def report_orders(request: Request, caller: Submitter, given: Reports) -> Response:
    engine, actor = engine_of(request), caller.name
    results = await sources.report(engine, given.orders, given.source, actor, given.changed)
    return JsonResponse({"results": results})


@router.post(ONE + "/refunds", status_code=202)
async def refund(request: Request, caller: Manager, id: str, given: credits.Refund) -> Response:
    return JsonResponse(await credits.open_credit(engine_of(request), id, given, caller.name), 202)


@router.post(ONE + "/returns", status_code=202)
async def take_return(request: Request, caller: Staff, id: str, given: credits.Return) -> Response:
    if given.refund:  # the warehouse may book goods in, but gives no money away
        MANAGE.check(caller)
    return JsonResponse(await credits.open_credit(engine_of(request), id, given, caller.name), 202)


@router.post(ONE + "/cancel-rest", status_code=202)
async def cancel_rest(request: Request, caller: Manager, id: str, given: credits.Rest) -> Response:
    return JsonResponse(await credits.open_credit(engine_of(request), id, given, caller.name), 202)


@router.get("/exports/{kind}", response_class=StreamingResponse)
async def export(
    request: Request,
    _: Reader,
    kind: exports.Kind,
    format: exports.Format = "csv",
    since: date | None = None,
    until: date | None = None,
) -> Response:
    chunks = await exports.export(engine_of(request), kind, format, since, until)
    headers = {"Content-Disposition": f'attachment; filename="{kind}.{format}"'}
    return StreamingResponse(chunks, headers=headers, media_type=exports.MEDIA_TYPES[format])


@router.get("/reconciliation")
async def reconcile_now(
    request: Request, _: Admin, provider_days: Annotated[int | None, Query(ge=0, le=36_500)] = None
) -> Response:
    findings = await reconcile(engine_of(request), provider_days)
    return JsonResponse({"findings": list(map(asdict, findings))})
