"""What people and programs do with products, stock and customers."""

from collections.abc import Sequence

from pydantic import ValidationError

from phaseboard import Conflict, client
from phaseboard.ext.cases import ADMINISTER, READ, Caller, Engine, operation, reason_answer
from phaseboard.ext.sql import Page
from phaseboard.shop.access import HANDLE_GOODS
from phaseboard.shop.inventory import catalog
from phaseboard.shop.inventory.catalog import Count, Counted, Receipt, product_answer


@operation(READ)
async def get_product(engine: Engine, caller: Caller, sku: str) -> client.Product:
    return await engine.read(catalog.product, sku)


@operation(READ)
async def look_up_products(
    engine: Engine, caller: Caller, skus: Sequence[str]
) -> list[client.Product]:
    """Those that exist."""
    return await engine.read(catalog.products, skus)


@operation(READ)
async def list_products(
    engine: Engine,
    caller: Caller,
    cursor: str | None,
    limit: int,
    q: str | None = None,
    short: bool = False,
) -> Page[client.Product]:
    """By SKU. `q` is part of a SKU or a name, and `short` keeps those sold out or waited for."""
    page = await engine.read(catalog.page_of_products, cursor, limit, q, short)
    return Page(list(map(product_answer, page.items)), page.next)


@operation(ADMINISTER)
async def put_product(engine: Engine, caller: Caller, product: Counted) -> client.Product:
    await engine.write(catalog.save_products, [product], False, caller.name)
    return await get_product(engine, caller, product.sku)


@operation(ADMINISTER)
async def put_products(
    engine: Engine, caller: Caller, given: Sequence[object], force: bool
) -> list[client.ProductOutcome]:
    """An outcome for each of `given`. One that is invalid holds up none of the others."""
    results: list[client.ProductOutcome] = []
    valid = []
    for each in given:
        try:
            product = Counted.model_validate(each)
        except ValidationError as error:
            named = each.get("sku") if isinstance(each, dict) else None
            results.append({"sku": named, "outcome": "invalid", "error": reason_answer(error)})
        else:
            results.append({"sku": product.sku, "outcome": "unchanged"})
            valid.append((product, results[-1]))
    products = [product for product, _ in valid]
    outcomes = await engine.write(catalog.save_products, products, force, caller.name)
    for (_, result), outcome in zip(valid, outcomes, strict=True):
        if isinstance(outcome, Conflict):
            result["outcome"] = "stale" if outcome.code == "stale" else "invalid"
            result["error"] = reason_answer(outcome)
        else:
            result["outcome"] = outcome
    return results


@operation(HANDLE_GOODS)
async def receive_goods(engine: Engine, caller: Caller, receipt: Receipt) -> list[client.Product]:
    received = await engine.write(catalog.receive_goods, receipt, caller.name)
    return list(map(product_answer, received))


@operation(HANDLE_GOODS)
async def count_stock(engine: Engine, caller: Caller, sku: str, count: Count) -> client.Product:
    return product_answer(await engine.write(catalog.count_stock, sku, count, caller.name))


@operation(HANDLE_GOODS)
async def adjust_stock(
    engine: Engine, caller: Caller, sku: str, id: str, units: int, reason: str
) -> client.Product:
    row = await engine.write(catalog.adjust_stock, sku, id, units, reason, caller.name)
    return product_answer(row)


@operation(ADMINISTER)
async def put_customer(
    engine: Engine, caller: Caller, customer_id: str, blocked: bool
) -> client.CustomerStanding:
    await engine.write(catalog.block_customer, customer_id, blocked, caller.name)
    return {"id": customer_id, "blocked": blocked}
