"""Routes for the warehouse: what to pick, what has shipped, and what is held."""

from typing import Annotated

from fastapi import Query, Request, Response

from phaseboard import client
from phaseboard.ext.api import JsonResponse, Routes, allowed, engine_of
from phaseboard.ext.cases import Caller
from phaseboard.shop.fulfillment import operations
from phaseboard.shop.fulfillment.shipping import Notice
from phaseboard.shop.inventory.routes import WarehousePaging
from phaseboard.shop.orders.model import Id
from phaseboard.shop.orders.routes import ORDER_PATH

fulfillment_routes = Routes("warehouse")


@fulfillment_routes.post(ORDER_PATH + "/shipments", response_model=client.Shipment)
async def record_shipment(
    request: Request,
    caller: Annotated[Caller, allowed(operations.record_shipment)],
    id: str,
    notice: Notice,
) -> Response:
    return JsonResponse(await operations.record_shipment(engine_of(request), caller, id, notice))


@fulfillment_routes.get("/picks", response_model=client.Picks)
async def pick_list(
    request: Request,
    caller: Annotated[Caller, allowed(operations.list_picks)],
    paging: Annotated[WarehousePaging, Query()],
) -> Response:
    engine = engine_of(request)
    return JsonResponse(await operations.list_picks(engine, caller, paging.cursor, paging.limit))


@fulfillment_routes.get("/holds", response_model=client.HeldOrders)
async def list_holds(
    request: Request,
    caller: Annotated[Caller, allowed(operations.list_holds)],
    paging: Annotated[WarehousePaging, Query()],
) -> Response:
    engine = engine_of(request)
    return JsonResponse(await operations.list_holds(engine, caller, paging.cursor, paging.limit))


@fulfillment_routes.post(ORDER_PATH + "/release", response_model=client.ReleasedHolds)
async def release_holds(
    request: Request, caller: Annotated[Caller, allowed(operations.release_holds)], id: Id
) -> Response:
    released = await operations.release_holds(engine_of(request), caller, id)
    return JsonResponse(client.ReleasedHolds(released=released))
