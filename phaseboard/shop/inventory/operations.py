"""What people and programs do with products, stock and customers."""

from collections.abc import Sequence

from pydantic import ValidationError

from phaseboard import client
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
    engine: Engine, caller: Caller, given: Sequence[object], force: bool, dry_run: bool
) -> list[client.ProductOutcome]:
    return await save_batch(engine, given, force, dry_run, caller.name)


async def save_batch(
    engine: Engine, given: Sequence[object], force: bool, dry_run: bool, actor: str
) -> list[client.ProductOutcome]:
    """An outcome for each of `given`. One that is invalid holds up none of the others."""
    valid = []
    invalid: dict[int, client.ProductOutcome] = {}
    for index, each in enumerate(given):
        try:
            valid.append(Counted.model_validate(each))
        except ValidationError as error:
            named = each.get("sku") if isinstance(each, dict) else None
            invalid[index] = {"sku": named, "outcome": "invalid", "error": reason_answer(error)}
    saved = iter(await engine.write(catalog.save_products, valid, force, actor, dry_run))
    return [invalid.get(index) or next(saved) for index in range(len(given))]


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
