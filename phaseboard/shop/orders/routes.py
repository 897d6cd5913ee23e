"""Routes for orders. They are tried in order, so the busiest come first."""

from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import Field

from phaseboard import client
from phaseboard.ext.api import (
    BATCH_LIMIT,
    MAX_WAIT_SECONDS,
    Body,
    CaseFilters,
    Filter,
    JsonResponse,
    Remark,
    Resolution,
    Retry,
    Routes,
    WaitSeconds,
    allowed,
    engine_of,
)
from phaseboard.ext.cases import (
    Caller,
    cancel_case,
    case_events,
    end_case,
    resolve_case,
    retry_case,
)
from phaseboard.shop.orders import operations
from phaseboard.shop.orders.model import Address, Id, Order, normal_sku
from phaseboard.shop.orders.views import view
from phaseboard.shop.orders.workflow import ORDER

order_routes = Routes("orders")
ORDER_PATH = "/orders/{id:text}"


class Batch(Body):
    orders: list[Any] = Field(max_length=BATCH_LIMIT, description="Each is judged by itself.")


class Lookup(Body):
    ids: list[Id] = Field(max_length=BATCH_LIMIT)
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS)


class OrderFilters(CaseFilters):
    customer: Filter = None
    sku: Filter = None


class Failures(Body):
    reason: str = Field(pattern=r"^[\w.-]{1,64}$", description="A reason's code.")
    cursor: Filter = Field(None, description="The `next` of the answer before.")


@order_routes.post(
    "/orders",
    status_code=202,
    response_model=client.Order,
    responses={200: {"model": client.Order, "description": "The same order again."}},
)
async def submit_order(
    request: Request,
    caller: Annotated[Caller, allowed(operations.submit_order)],
    order: Order,
    wait: WaitSeconds = 0,
) -> Response:
    shown, is_new = await operations.submit_order(engine_of(request), caller, order, wait)
    return JsonResponse(shown, 202 if is_new else 200)


@order_routes.post("/orders/batch", response_model=client.Outcomes)
async def submit_orders(
    request: Request, caller: Annotated[Caller, allowed(operations.submit_orders)], batch: Batch
) -> Response:
    results = await operations.submit_orders(engine_of(request), caller, batch.orders)
    return JsonResponse(client.Outcomes(results=results))


@order_routes.post("/orders/lookup", response_model=client.Orders)
async def look_up_orders(
    request: Request, caller: Annotated[Caller, allowed(operations.look_up_orders)], lookup: Lookup
) -> Response:
    found = await operations.look_up_orders(engine_of(request), caller, lookup.ids, lookup.wait)
    return JsonResponse(client.Orders(orders=found))


@order_routes.get("/orders", response_model=client.Orders)
async def list_orders(
    request: Request,
    caller: Annotated[Caller, allowed(operations.list_orders)],
    filters: Annotated[OrderFilters, Query()],
) -> Response:
    given = {"customer": filters.customer, "sku": normal_sku(filters.sku or "")}
    wanted = filters.search(ORDER.name, {name: value for name, value in given.items() if value})
    page = await operations.list_orders(engine_of(request), caller, wanted)
    return JsonResponse(client.Orders(orders=page.items, next=page.next))


@order_routes.get(ORDER_PATH, response_model=client.Order)
async def get_order(
    request: Request,
    caller: Annotated[Caller, allowed(operations.get_order)],
    id: str,
    wait: WaitSeconds = 0,
) -> Response:
    return JsonResponse(await operations.get_order(engine_of(request), caller, id, wait))


@order_routes.get(ORDER_PATH + "/events", response_model=client.Events)
async def order_events(
    request: Request,
    caller: Annotated[Caller, allowed(case_events)],
    id: str,
    cursor: Filter = None,
) -> Response:
    page = await case_events(engine_of(request), caller, ORDER.name, id, cursor)
    return JsonResponse(client.Events(events=page.items, next=page.next))


@order_routes.post(ORDER_PATH + "/cancel", status_code=202, response_model=client.Order)
async def cancel_order(
    request: Request, caller: Annotated[Caller, allowed(cancel_case)], id: str
) -> Response:
    engine = engine_of(request)
    return JsonResponse(await view(engine, await cancel_case(engine, caller, ORDER.name, id)), 202)


@order_routes.post(ORDER_PATH + "/retry", status_code=202, response_model=client.Order)
async def retry_order(
    request: Request,
    caller: Annotated[Caller, allowed(retry_case)],
    id: str,
    retry: Retry,
) -> Response:
    case = await retry_case(
        engine := engine_of(request), caller, ORDER.name, id, retry.repeat_calls
    )
    return JsonResponse(await view(engine, case), 202)


@order_routes.post(ORDER_PATH + "/resolve", status_code=202, response_model=client.Order)
async def resolve_order(
    request: Request, caller: Annotated[Caller, allowed(resolve_case)], id: str, said: Resolution
) -> Response:
    case = await resolve_case(engine := engine_of(request), caller, ORDER.name, id, **dict(said))
    return JsonResponse(await view(engine, case), 202)


@order_routes.post(ORDER_PATH + "/end", status_code=202, response_model=client.Order)
async def end_order(
    request: Request,
    caller: Annotated[Caller, allowed(end_case)],
    id: str,
    remark: Remark,
) -> Response:
    case = await end_case(engine := engine_of(request), caller, ORDER.name, id, remark.note)
    return JsonResponse(await view(engine, case), 202)


@order_routes.get("/summary", response_model=client.Summary)
async def order_summary(
    request: Request, caller: Annotated[Caller, allowed(operations.summarize_orders)]
) -> Response:
    return JsonResponse(await operations.summarize_orders(engine_of(request), caller))


@order_routes.get(ORDER_PATH + "/detail", response_model=client.OrderDetail)
async def order_detail(
    request: Request, caller: Annotated[Caller, allowed(operations.get_order_detail)], id: str
) -> Response:
    return JsonResponse(await operations.get_order_detail(engine_of(request), caller, id))


@order_routes.put(ORDER_PATH + "/address", response_model=client.ShipTo)
async def correct_address(
    request: Request,
    caller: Annotated[Caller, allowed(operations.correct_address)],
    id: str,
    address: Address,
) -> Response:
    return JsonResponse(await operations.correct_address(engine_of(request), caller, id, address))


@order_routes.post(ORDER_PATH + "/paid", status_code=202, response_model=client.Order)
async def mark_paid(
    request: Request, caller: Annotated[Caller, allowed(operations.mark_paid)], id: str
) -> Response:
    return JsonResponse(await operations.mark_paid(engine_of(request), caller, id), 202)


@order_routes.post(ORDER_PATH + "/dismiss", status_code=202, response_model=client.Order)
async def dismiss_order(
    request: Request, caller: Annotated[Caller, allowed(operations.dismiss_order)], id: str
) -> Response:
    return JsonResponse(await operations.dismiss_order(engine_of(request), caller, id), 202)


@order_routes.post("/orders/retry", response_model=client.Retried)
async def retry_orders(
    request: Request,
    caller: Annotated[Caller, allowed(operations.retry_orders)],
    failures: Failures,
) -> Response:
    engine = engine_of(request)
    page = await operations.retry_orders(engine, caller, failures.reason, failures.cursor)
    return JsonResponse(client.Retried(retried=page.items, next=page.next))
