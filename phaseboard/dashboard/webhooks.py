"""Outgoing webhooks: their endpoints, and each delivery with its attempts."""

from phaseboard.dashboard.site import Done, Pages, View, Visit
from phaseboard.engine.access import ADMINISTER
from phaseboard.jobs import webhooks
from phaseboard.storage.rows import Row

pages = Pages()

LISTED = 50


@pages.get("/webhooks", ADMINISTER)
async def deliveries(visit: Visit, made: Row | None = None) -> View:
    engine, state, before = visit.engine, visit.asked("state"), visit.asked("before")
    found = await webhooks.deliveries(engine, state=state, before=before, limit=LISTED + 1)
    context = {"endpoints": await webhooks.endpoints(engine), "deliveries": found[:LISTED]}
    return View("webhooks.html", context | {"more": len(found) > LISTED, "made": made})


@pages.post("/webhooks", ADMINISTER)
async def add(visit: Visit) -> View:
    events, settings = visit.given("events").replace(",", " ").split(), visit.site.settings
    made = await webhooks.add(visit.engine, visit.given("url"), events, settings, visit.caller.name)
    return await deliveries(visit, made)


@pages.post("/webhooks/remove", ADMINISTER)
async def remove(visit: Visit) -> Done:
    await webhooks.remove(visit.engine, visit.given("id"), visit.caller.name)
    return Done("The endpoint is removed.")


@pages.post("/webhooks/resend", ADMINISTER)
async def resend(visit: Visit) -> Done:
    await webhooks.resend(visit.engine, visit.given("id"), visit.caller.name)
    return Done("It will be sent again.")
