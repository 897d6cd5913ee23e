"""The warehouse's pages: picking and shipping, and stock."""

from phaseboard.dashboard.site import Done, Pages, View, Visit
from phaseboard.shop.access import HANDLE_GOODS
from phaseboard.shop.fulfillment import picking, routes, shipping
from phaseboard.shop.inventory import catalog
from phaseboard.shop.orders.model import normal_sku
from phaseboard.shop.orders.pages import ONE, STAFF, parcels_of, whole

pages = Pages()

PICKS = 25


@pages.get("/shipping")
async def pick_list(visit: Visit) -> View:
    picks = await picking.pick_list(visit.engine, visit.asked("cursor") or None, PICKS)
    return View("shipping.html", {"picks": picks})


@pages.post(ONE + "/ship", HANDLE_GOODS)
async def ship(visit: Visit, id: str) -> Done:
    given = visit.filled("carrier", "tracking") | {"id": visit.form_id, "lines": parcels_of(visit)}
    notice = shipping.Notice.model_validate(given)
    await shipping.record_shipment(visit.engine, id, notice, visit.caller.name)
    return Done(f"The shipment of order {id} is recorded.")


@pages.post(ONE + "/release", STAFF)
async def release(visit: Visit, id: str) -> Done:
    await routes.release_holds(visit.request, visit.caller, id)
    return Done(f"Order {id} is no longer on hold.")


@pages.get("/stock")
async def stock(visit: Visit) -> View:
    products, cursor = await visit.engine.database.read(
        catalog.list_products, visit.asked("q"), bool(visit.asked("short")), visit.asked("cursor")
    )
    return View("stock.html", {"products": products, "cursor": cursor})


@pages.post("/stock/receive", HANDLE_GOODS)
async def receive(visit: Visit) -> Done:
    receipt = catalog.Receipt.model_validate({"id": visit.form_id, "lines": parcels_of(visit)})
    await visit.engine.board.write(catalog.receive_goods, receipt, visit.caller.name)
    return Done(f"Received {receipt.lines[0].quantity:,} of {receipt.lines[0].sku}.")


@pages.post("/stock/count", HANDLE_GOODS)
async def count(visit: Visit) -> Done:
    sku, given = normal_sku(visit.given("sku")), visit.filled("counted_at")
    counted = catalog.Count.model_validate(given | {"on_hand": whole(visit.given("quantity"))})
    await visit.engine.board.write(catalog.count_stock, sku, counted, visit.caller.name)
    return Done(f"{sku} has {counted.on_hand:,} on hand.")
