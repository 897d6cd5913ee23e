"""Routes for products, stock and customers."""

from typing import Annotated, Any

from fastapi import Request, Response
from pydantic import Field, StrictBool, ValidationError

from phaseboard.api import wire
from phaseboard.api.wire import BATCH_LIMIT, Body, JsonResponse, engine_of
from phaseboard.client import order_answers
from phaseboard.contracts.errors import Conflict
from phaseboard.engine.cases import reason_answer
from phaseboard.shop.access import Admin, Reader, Warehouser
from phaseboard.shop.inventory import catalog
from phaseboard.shop.inventory.catalog import MAX_STOCK, Counted
from phaseboard.shop.orders.model import Id, Sku, Text
from phaseboard.shop.orders.money import Amount, Currency

router = wire.Routes("catalog")


class Description(Body):
    name: Text
    price: Amount
    currency: Currency
    tracked: StrictBool = True


class Products(Body):
    products: list[Any] = Field(max_length=BATCH_LIMIT, description="Each is judged by itself.")
    force: StrictBool = Field(False, description="Take counts older than the last movement.")


class Skus(Body):
    skus: list[Sku] = Field(max_length=BATCH_LIMIT)


class Adjustment(Body):
    id: Id
    quantity: Annotated[int, Field(strict=True, ge=-MAX_STOCK, le=MAX_STOCK)]
    reason: Text


class Standing(Body):
    blocked: StrictBool


@router.put("/products/{sku:text}", response_model=order_answers.Product)
async def put_product(request: Request, caller: Admin, sku: Sku, given: Description) -> Response:
    product = Counted(sku=sku, **given.model_dump(exclude_unset=True))
    await engine_of(request).board.write(catalog.save_products, [product], False, caller.name)
    return await get_product(request, caller, sku)


@router.post("/products/batch")
async def put_products(request: Request, caller: Admin, batch: Products) -> Response:
    results: list[dict[str, Any]] = []
    valid = []
    for given in batch.products:
        try:
            product = Counted.model_validate(given)
        except ValidationError as error:
            named = given.get("sku") if isinstance(given, dict) else None
            results.append({"sku": named, "outcome": "invalid"} | {"error": reason_answer(error)})
        else:
            results.append({"sku": product.sku})
            valid.append((product, results[-1]))
    products = [product for product, _ in valid]
    board = engine_of(request).board
    outcomes = await board.write(catalog.save_products, products, batch.force, caller.name)
    for (_, result), outcome in zip(valid, outcomes, strict=True):
        if isinstance(outcome, Conflict):
            result |= {"outcome": "stale" if outcome.code == "stale" else "invalid"}
            result |= {"error": reason_answer(outcome)}
        else:
            result["outcome"] = outcome
    return JsonResponse({"results": results})


@router.post("/products/lookup")
async def look_up_products(request: Request, _: Reader, lookup: Skus) -> Response:
    return JsonResponse(
        {"products": await engine_of(request).database.read(catalog.products, lookup.skus)}
    )


@router.get("/products/{sku:text}", response_model=order_answers.Product)
@router.get("/stock/{sku:text}", response_model=order_answers.Product)
async def get_product(request: Request, _: Reader, sku: Sku) -> Response:
    return JsonResponse(await engine_of(request).database.read(catalog.product, sku))


@router.post("/stock/{sku:text}/adjustments", response_model=order_answers.Product)
async def adjust_stock(request: Request, caller: Warehouser, sku: Sku, by: Adjustment) -> Response:
    board = engine_of(request).board
    row = await board.write(catalog.adjust_stock, sku, by.id, by.quantity, by.reason, caller.name)
    return JsonResponse(catalog.view(row))


@router.put("/customers/{id:text}")
async def put_customer(request: Request, caller: Admin, id: Id, standing: Standing) -> Response:
    await engine_of(request).board.write(catalog.block_customer, id, standing.blocked, caller.name)
    return JsonResponse({"id": id, "blocked": standing.blocked})
