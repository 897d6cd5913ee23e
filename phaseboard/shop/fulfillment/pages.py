"""The pick list, and the forms that ship an order, correct its tracking or release holds."""

from phaseboard.ext.pages import Done, Pages, View, Visit, counted
from phaseboard.shop.fulfillment.operations import (
    correct_tracking,
    list_picks,
    record_shipment,
    release_holds,
    release_orders,
)
from phaseboard.shop.fulfillment.shipping import Notice
from phaseboard.shop.fulfillment.tracking import Correction
from phaseboard.shop.orders.forms import ORDER_PAGE, parcels_of

PICKS_SHOWN = 25
REFUSALS_SHOWN = 3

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


@fulfillment_pages.post(ORDER_PAGE + "/tracking", correct_tracking)
async def correct(visit: Visit, id: str) -> Done:
    correction = Correction(**{name: visit.given(name) for name in Correction.model_fields})
    await correct_tracking(visit.engine, visit.caller, id, correction)
    return Done("The tracking is corrected.")


@fulfillment_pages.post(ORDER_PAGE + "/release", release_holds)
async def release(visit: Visit, id: str) -> Done:
    await release_holds(visit.engine, visit.caller, id)
    return Done(f"Order {id} is no longer on hold.")


@fulfillment_pages.post("/holds/release", release_orders)
async def release_chosen(visit: Visit) -> Done:
    """A button that names a code releases all such holds, whichever orders are chosen."""
    code = visit.given("code") or None
    chosen = None if code else visit.all_given("chosen")
    if chosen == []:
        return Done("Choose the orders to release first.", failed=True)
    outcomes = await release_orders(visit.engine, visit.caller, chosen, code)
    refusals = [each["error"]["message"] for each in outcomes if "error" in each]
    orders = counted(len(outcomes), "order")
    if not refusals:
        return Done(f"Released {orders}.")
    why = " ".join(list(dict.fromkeys(refusals))[:REFUSALS_SHOWN])
    return Done(f"Released {len(outcomes) - len(refusals):,} of {orders}. {why}", failed=True)
