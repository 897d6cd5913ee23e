"""Routes for the warehouse: what to pick, what is held, and goods coming in."""

from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import BaseModel, Field

from phaseboard.api import wire
from phaseboard.api.wire import BATCH_LIMIT, Filter, JsonResponse, engine_of
from phaseboard.client import order_answers
from phaseboard.engine.access import MANAGE
from phaseboard.shop.access import Reader, Staff, Warehouser
from phaseboard.shop.fulfillment import picking
from phaseboard.shop.inventory import catalog
from phaseboard.shop.orders.model import Id, Sku

router = wire.Routes("warehouse")


class Page(BaseModel):
    cursor: Filter = Field(None, description="The `next` of the page before.")
    limit: int = Field(100, ge=1, le=BATCH_LIMIT)


class StockPage(Page):
    q: Filter = Field(None, description="Part of a SKU or a name.")
    short: bool = Field(False, description="Only what is sold out or waited for.")


@router.get("/picks")
async def pick_list(request: Request, _: Reader, page: Annotated[Page, Query()]) -> Response:
    return JsonResponse(await picking.pick_list(engine_of(request), page.cursor, page.limit))


@router.get("/holds")
async def list_holds(request: Request, _: Reader, page: Annotated[Page, Query()]) -> Response:
    return JsonResponse(
        await engine_of(request).database.read(picking.list_holds, page.cursor, page.limit)
    )


@router.post("/orders/{id:text}/release")
async def release_holds(request: Request, caller: Staff, id: Id) -> Response:
    board, any_kind = engine_of(request).board, caller.role in MANAGE.roles
    return JsonResponse(
        {"released": await board.write(picking.release_holds, id, caller.name, any_kind)}
    )


@router.get("/products")
async def list_products(
    request: Request, _: Reader, page: Annotated[StockPage, Query()]
) -> Response:
    found, cursor = await engine_of(request).database.read(catalog.list_products, **dict(page))
    return JsonResponse({"products": found, "next": cursor})


@router.post("/receipts")
async def receive_goods(request: Request, caller: Warehouser, receipt: catalog.Receipt) -> Response:
    board = engine_of(request).board
    return JsonResponse(
        {"products": await board.write(catalog.receive_goods, receipt, caller.name)}
    )


@router.post("/stock/{sku:text}/counts", response_model=order_answers.Product)
async def count_stock(
    request: Request, caller: Warehouser, sku: Sku, count: catalog.Count
) -> Response:
    return JsonResponse(
        await engine_of(request).board.write(catalog.count_stock, sku, count, caller.name)
    )
