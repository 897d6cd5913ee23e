"""Routes for orders."""

from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import Field

from phaseboard.api import wire
from phaseboard.api.cases import CaseFilters
from phaseboard.api.wire import (
    BATCH_LIMIT,
    MAX_WAIT_SECONDS,
    Body,
    Filter,
    JsonResponse,
    WaitSeconds,
    engine_of,
)
from phaseboard.client import answers, order_answers
from phaseboard.engine import cases
from phaseboard.phases.case import Case
from phaseboard.shop.access import Manager, Reader, Submitter, Warehouser
from phaseboard.shop.fulfillment import shipping
from phaseboard.shop.orders import views as orders
from phaseboard.shop.orders.model import Id, Order, normal_sku
from phaseboard.shop.orders.workflow import ORDER

router = wire.Routes("orders")
ONE = "/orders/{id:text}"


class Batch(Body):
    orders: list[Any] = Field(max_length=BATCH_LIMIT, description="Each is judged by itself.")


class Lookup(Body):
    ids: list[Id] = Field(max_length=BATCH_LIMIT)
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS)


class OrderFilters(CaseFilters):
    customer: Filter = None
    sku: Filter = None


@router.post(
    "/orders",
    status_code=202,
    response_model=order_answers.Order,
    responses={200: {"model": order_answers.Order, "description": "The same order again."}},
)
async def submit_order(
    request: Request, caller: Submitter, order: Order, wait: WaitSeconds = 0
) -> Response:
    engine = engine_of(request)
    case, is_new = await cases.submit_case(
        engine, caller, orders.submission(engine, order, caller.name), wait
    )
    return await answer(request, case, 202 if is_new else 200)


@router.post("/orders/batch", response_model=answers.Outcomes)
async def submit_orders(request: Request, caller: Submitter, batch: Batch) -> Response:
    engine = engine_of(request)
    results = await cases.submit_cases(
        engine,
        caller,
        batch.orders,
        lambda given: orders.submission(engine, Order.model_validate(given), caller.name),
    )
    return JsonResponse(answers.Outcomes(results=results))


@router.post("/orders/lookup", response_model=order_answers.Orders)
async def look_up_orders(request: Request, _: Reader, lookup: Lookup) -> Response:
    engine = engine_of(request)
    found = await engine.cases(ORDER.name, lookup.ids, lookup.wait)
    return JsonResponse({"orders": await orders.views(engine, found)})


@router.get("/orders", response_model=order_answers.Orders)
async def list_orders(
    request: Request, caller: Reader, filters: Annotated[OrderFilters, Query()]
) -> Response:
    engine = engine_of(request)
    wanted = {"customer": filters.customer, "sku": normal_sku(filters.sku or "")}
    labels = {name: value for name, value in wanted.items() if value}
    page = await cases.list_cases(engine, caller, filters.search(ORDER.name, labels))
    return JsonResponse({"orders": await orders.views(engine, page.items), "next": page.next})


@router.get(ONE, response_model=order_answers.Order)
async def get_order(request: Request, _: Reader, id: str, wait: WaitSeconds = 0) -> Response:
    return await answer(request, await engine_of(request).case(ORDER.name, id, wait))


@router.get(ONE + "/events", response_model=answers.Events)
async def order_events(request: Request, caller: Reader, id: str) -> Response:
    events = await cases.case_events(engine_of(request), caller, ORDER.name, id)
    return JsonResponse(answers.Events(events=events))


@router.post(ONE + "/cancel", status_code=202, response_model=order_answers.Order)
async def cancel_order(request: Request, caller: Manager, id: str) -> Response:
    return await answer(
        request, await cases.cancel_case(engine_of(request), caller, ORDER.name, id), 202
    )


@router.post(ONE + "/retry", status_code=202, response_model=order_answers.Order)
async def retry_order(request: Request, caller: Manager, id: str) -> Response:
    return await answer(
        request, await cases.retry_case(engine_of(request), caller, ORDER.name, id), 202
    )


@router.post(ONE + "/shipments", response_model=shipping.Notice)
async def record_shipment(
    request: Request, caller: Warehouser, id: str, notice: shipping.Notice
) -> Response:
    return JsonResponse(await shipping.record_shipment(engine_of(request), id, notice, caller.name))


@router.get("/summary", response_model=answers.Summary)
async def order_summary(request: Request, caller: Reader) -> Response:
    summary = await cases.summarize(engine_of(request), caller, ORDER.name)
    return JsonResponse(summary | {"confirmed_totals": summary["amounts"].get("confirmation", {})})


async def answer(request: Request, case: Case, status: int = 200) -> Response:
    [shown] = await orders.views(engine_of(request), [case])
    return JsonResponse(shown, status)
