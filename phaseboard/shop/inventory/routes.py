"""Routes for products, stock and customers."""

from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import Field, StrictBool

from phaseboard import client
from phaseboard.ext.api import (
    BATCH_LIMIT,
    Body,
    Filter,
    JsonResponse,
    Paging,
    Routes,
    allowed,
    engine_of,
)
from phaseboard.ext.cases import Caller
from phaseboard.shop.inventory import operations
from phaseboard.shop.inventory.catalog import Count, Counted, Receipt
from phaseboard.shop.inventory.counts import MAX_STOCK
from phaseboard.shop.orders.model import Id, Sku, Text
from phaseboard.shop.orders.money import Amount, Currency

inventory_routes = Routes("catalog")


class Description(Body):
    name: Text
    price: Amount
    currency: Currency
    tracked: StrictBool = True


class Products(Body):
    products: list[Any] = Field(max_length=BATCH_LIMIT, description="Each is judged by itself.")
    force: StrictBool = Field(False, description="Take counts older than the last movement.")
    dry_run: StrictBool = Field(False, description="Give the outcomes, and save nothing.")


class Skus(Body):
    skus: list[Sku] = Field(max_length=BATCH_LIMIT)


class Adjustment(Body):
    id: Id
    quantity: Annotated[int, Field(strict=True, ge=-MAX_STOCK, le=MAX_STOCK)]
    reason: Text


class Standing(Body):
    blocked: StrictBool


class WarehousePaging(Paging):
    limit: int = Field(100, ge=1, le=BATCH_LIMIT)


class ProductFilters(WarehousePaging):
    q: Filter = Field(None, description="Part of a SKU or a name.")
    short: bool = Field(False, description="Only what is sold out or waited for.")


@inventory_routes.put("/products/{sku:text}", response_model=client.Product)
async def put_product(
    request: Request,
    caller: Annotated[Caller, allowed(operations.put_product)],
    sku: Sku,
    given: Description,
) -> Response:
    product = Counted(sku=sku, **given.model_dump(exclude_unset=True))
    return JsonResponse(await operations.put_product(engine_of(request), caller, product))


@inventory_routes.post("/products/batch", response_model=client.ProductOutcomes)
async def put_products(
    request: Request, caller: Annotated[Caller, allowed(operations.put_products)], batch: Products
) -> Response:
    results = await operations.put_products(
        engine_of(request), caller, batch.products, batch.force, batch.dry_run
    )
    return JsonResponse(client.ProductOutcomes(results=results))


@inventory_routes.post("/products/lookup", response_model=client.ProductList)
async def look_up_products(
    request: Request, caller: Annotated[Caller, allowed(operations.look_up_products)], lookup: Skus
) -> Response:
    found = await operations.look_up_products(engine_of(request), caller, lookup.skus)
    return JsonResponse(client.ProductList(products=found))


@inventory_routes.get("/products/{sku:text}", response_model=client.Product)
@inventory_routes.get("/stock/{sku:text}", response_model=client.Product)
async def get_product(
    request: Request, caller: Annotated[Caller, allowed(operations.get_product)], sku: Sku
) -> Response:
    return JsonResponse(await operations.get_product(engine_of(request), caller, sku))


@inventory_routes.get("/products", response_model=client.ProductList)
async def list_products(
    request: Request,
    caller: Annotated[Caller, allowed(operations.list_products)],
    filters: Annotated[ProductFilters, Query()],
) -> Response:
    page = await operations.list_products(
        engine_of(request), caller, filters.cursor, filters.limit, filters.q, filters.short
    )
    return JsonResponse(client.ProductList(products=page.items, next=page.next))


@inventory_routes.post("/receipts", response_model=client.ProductList)
async def receive_goods(
    request: Request, caller: Annotated[Caller, allowed(operations.receive_goods)], receipt: Receipt
) -> Response:
    received = await operations.receive_goods(engine_of(request), caller, receipt)
    return JsonResponse(client.ProductList(products=received))


@inventory_routes.post("/stock/{sku:text}/counts", response_model=client.Product)
async def count_stock(
    request: Request,
    caller: Annotated[Caller, allowed(operations.count_stock)],
    sku: Sku,
    count: Count,
) -> Response:
    return JsonResponse(await operations.count_stock(engine_of(request), caller, sku, count))


@inventory_routes.post("/stock/{sku:text}/adjustments", response_model=client.Product)
async def adjust_stock(
    request: Request,
    caller: Annotated[Caller, allowed(operations.adjust_stock)],
    sku: Sku,
    by: Adjustment,
) -> Response:
    engine = engine_of(request)
    return JsonResponse(
        await operations.adjust_stock(engine, caller, sku, by.id, by.quantity, by.reason)
    )


@inventory_routes.put("/customers/{id:text}", response_model=client.CustomerStanding)
async def put_customer(
    request: Request,
    caller: Annotated[Caller, allowed(operations.put_customer)],
    id: Id,
    standing: Standing,
) -> Response:
    engine = engine_of(request)
    return JsonResponse(await operations.put_customer(engine, caller, id, standing.blocked))
