"""The pick list, and the forms that ship an order or release its holds."""

from phaseboard.ext.pages import Done, Pages, View, Visit
from phaseboard.shop.fulfillment.operations import list_picks, record_shipment, release_holds
from phaseboard.shop.fulfillment.shipping import Notice
from phaseboard.shop.orders.forms import ORDER_PAGE, parcels_of

PICKS_SHOWN = 25

fulfillment_pages = Pages()


@fulfillment_pages.get("/shipping", list_picks)
async def pick_list(visit: Visit) -> View:
    picks = await list_picks(visit.engine, visit.caller, visit.asked("cursor"), PICKS_SHOWN)
    return View("shipping.html", {"picks": picks})


@fulfillment_pages.post(ORDER_PAGE + "/ship", record_shipment)
async def ship(visit: Visit, id: str) -> Done:
    given = visit.filled("carrier", "tracking") | {"id": visit.form_id, "lines": parcels_of(visit)}
    await record_shipment(visit.engine, visit.caller, id, Notice.model_validate(given))
    return Done(f"The shipment of order {id} is recorded.")


@fulfillment_pages.post(ORDER_PAGE + "/release", release_holds)
async def release(visit: Visit, id: str) -> Done:
    await release_holds(visit.engine, visit.caller, id)
    return Done(f"Order {id} is no longer on hold.")
