"""Routes for the warehouse: what to pick, what has shipped, and what is held."""

from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import Field

from phaseboard import client
from phaseboard.ext.api import BATCH_LIMIT, Body, JsonResponse, Routes, allowed, engine_of
from phaseboard.ext.cases import Caller
from phaseboard.shop.fulfillment import operations
from phaseboard.shop.fulfillment.shipping import Notice
from phaseboard.shop.fulfillment.tracking import Correction
from phaseboard.shop.inventory.routes import WarehousePaging
from phaseboard.shop.orders.model import Id
from phaseboard.shop.orders.routes import ORDER_PATH

fulfillment_routes = Routes("warehouse")


class Labels(Body):
    shipments: list[Any] = Field(
        max_length=BATCH_LIMIT,
        description="Each is `{order_id, tracking, carrier?, lines?, voided?}`, judged by itself.",
    )
    dry_run: bool = False


class Release(Body):
    ids: list[Id] | None = Field(None, max_length=BATCH_LIMIT, description="Or all with `code`.")
    code: Id | None = Field(None, description="Only holds with this code are taken off.")


@fulfillment_routes.post(ORDER_PATH + "/shipments", response_model=client.Shipment)
async def record_shipment(
    request: Request,
    caller: Annotated[Caller, allowed(operations.record_shipment)],
    id: str,
    notice: Notice,
) -> Response:
    return JsonResponse(await operations.record_shipment(engine_of(request), caller, id, notice))


@fulfillment_routes.post("/shipments/batch", response_model=client.ShipmentOutcomes)
async def record_shipments(
    request: Request, caller: Annotated[Caller, allowed(operations.record_shipments)], batch: Labels
) -> Response:
    engine = engine_of(request)
    results = await operations.record_shipments(engine, caller, batch.shipments, batch.dry_run)
    return JsonResponse(client.ShipmentOutcomes(results=results))


@fulfillment_routes.post(ORDER_PATH + "/tracking", response_model=client.Shipment)
async def correct_tracking(
    request: Request,
    caller: Annotated[Caller, allowed(operations.correct_tracking)],
    id: str,
    correction: Correction,
) -> Response:
    engine = engine_of(request)
    return JsonResponse(await operations.correct_tracking(engine, caller, id, correction))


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


@fulfillment_routes.post("/holds/release", response_model=client.ReleaseOutcomes)
async def release_orders(
    request: Request, caller: Annotated[Caller, allowed(operations.release_orders)], asked: Release
) -> Response:
    results = await operations.release_orders(engine_of(request), caller, asked.ids, asked.code)
    return JsonResponse(client.ReleaseOutcomes(results=results))
