"""Routes for orders."""

from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import Field

from phaseboard.api import cases, documents, wire
from phaseboard.api.access import Reader, Steerer, Submitter, Warehouser
from phaseboard.api.documents import OrderDocument
from phaseboard.api.wire import BATCH_LIMIT, MAX_WAIT_SECONDS, Body, Json, WaitSeconds, engine_of
from phaseboard.phases.case import Case
from phaseboard.shop.fulfillment import shipping
from phaseboard.shop.orders import views as orders
from phaseboard.shop.orders.model import Id, Order, normal_sku
from phaseboard.shop.orders.workflow import ORDER

router = wire.router("orders")
ONE = "/orders/{id:text}"


class Batch(Body):
    orders: list[Any] = Field(max_length=BATCH_LIMIT, description="Each is judged by itself.")


class Lookup(Body):
    ids: list[Id] = Field(max_length=BATCH_LIMIT)
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS)


class OrderFilters(cases.Filters):
    customer: cases.Filter = None
    sku: cases.Filter = None


@router.post(
    "/orders",
    status_code=202,
    response_model=OrderDocument,
    responses={200: {"model": OrderDocument, "description": "The same order again."}},
)
async def submit_order(
    request: Request, caller: Submitter, order: Order, wait: WaitSeconds = 0
) -> Response:
    engine = engine_of(request)
    case, status = await cases.submit(engine, orders.submission(engine, order, caller.name), wait)
    return await answer(request, case, status)


@router.post("/orders/batch", response_model=documents.Outcomes)
async def submit_orders(request: Request, caller: Submitter, batch: Batch) -> Response:
    engine = engine_of(request)
    return await cases.submit_many(
        engine,
        batch.orders,
        lambda given: orders.submission(engine, Order.model_validate(given), caller.name),
    )


@router.post("/orders/lookup", response_model=documents.Orders)
async def look_up_orders(request: Request, _: Reader, lookup: Lookup) -> Response:
    engine = engine_of(request)
    found = await engine.cases(ORDER.name, lookup.ids, lookup.wait)
    return Json({"orders": await orders.views(engine, found)})


@router.get("/orders", response_model=documents.Orders)
async def list_orders(
    request: Request, _: Reader, filters: Annotated[OrderFilters, Query()]
) -> Response:
    engine = engine_of(request)
    wanted = {"customer": filters.customer, "sku": normal_sku(filters.sku or "")}
    labels = {name: value for name, value in wanted.items() if value}
    found, cursor = await cases.search(engine, ORDER.name, filters, labels)
    return Json({"orders": await orders.views(engine, found), "next": cursor})


@router.get(ONE, response_model=OrderDocument)
async def get_order(request: Request, _: Reader, id: str, wait: WaitSeconds = 0) -> Response:
    return await answer(request, await engine_of(request).case(ORDER.name, id, wait))


@router.get(ONE + "/events", response_model=documents.Events)
async def order_events(request: Request, caller: Reader, id: str) -> Response:
    return await cases.case_events(request, caller, ORDER.name, id)


@router.post(ONE + "/cancel", status_code=202, response_model=OrderDocument)
async def cancel_order(request: Request, caller: Steerer, id: str) -> Response:
    return await answer(request, await engine_of(request).cancel(ORDER.name, id, caller.name), 202)


@router.post(ONE + "/retry", status_code=202, response_model=OrderDocument)
async def retry_order(request: Request, caller: Steerer, id: str) -> Response:
    return await answer(request, await engine_of(request).retry(ORDER.name, id, caller.name), 202)


@router.post(ONE + "/shipments", response_model=shipping.Notice)
async def record_shipment(
    request: Request, caller: Warehouser, id: str, notice: shipping.Notice
) -> Response:
    return Json(await shipping.record_shipment(engine_of(request), id, notice, caller.name))


@router.get("/summary", response_model=documents.OrderSummary)
async def order_summary(request: Request, _: Reader) -> Response:
    summary = await cases.summary(engine_of(request), ORDER.name)
    return Json(summary | {"confirmed_totals": summary["amounts"].get("confirmation", {})})


async def answer(request: Request, case: Case, status: int = 200) -> Response:
    [shown] = await orders.views(engine_of(request), [case])
    return Json(shown, status)
