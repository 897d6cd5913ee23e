"""The stock page, with its forms for a delivery and a count."""

from phaseboard.ext.pages import Done, Pages, View, Visit
from phaseboard.shop.inventory.catalog import Count, Receipt
from phaseboard.shop.inventory.operations import count_stock, list_products, receive_goods
from phaseboard.shop.orders.forms import as_integer, parcels_of
from phaseboard.shop.orders.model import normal_sku

PRODUCTS_SHOWN = 50

inventory_pages = Pages()


@inventory_pages.get("/stock", list_products)
async def stock(visit: Visit) -> View:
    cursor, q, short = visit.asked("cursor"), visit.asked("q"), bool(visit.asked("short"))
    page = await list_products(visit.engine, visit.caller, cursor, PRODUCTS_SHOWN, q, short)
    return View("stock.html", {"products": page.items, "cursor": page.next})


@inventory_pages.post("/stock/receive", receive_goods)
async def receive(visit: Visit) -> Done:
    receipt = Receipt.model_validate({"id": visit.form_id, "lines": parcels_of(visit)})
    await receive_goods(visit.engine, visit.caller, receipt)
    return Done(f"Received {receipt.lines[0].quantity:,} of {receipt.lines[0].sku}.")


@inventory_pages.post("/stock/count", count_stock)
async def count(visit: Visit) -> Done:
    sku, given = normal_sku(visit.given("sku")), visit.filled("counted_at")
    counted = Count.model_validate(given | {"on_hand": as_integer(visit.given("quantity"))})
    await count_stock(visit.engine, visit.caller, sku, counted)
    return Done(f"{sku} has {counted.on_hand:,} on hand.")
