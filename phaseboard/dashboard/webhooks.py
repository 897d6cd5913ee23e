"""Outgoing webhooks: their endpoints, and each delivery with its attempts."""

from phaseboard.client.job_answers import AddedWebhook
from phaseboard.dashboard.site import Done, Pages, View, Visit
from phaseboard.jobs import webhooks

pages = Pages()


@pages.get("/webhooks", webhooks.list_deliveries)
async def deliveries(visit: Visit, made: AddedWebhook | None = None) -> View:
    engine, caller = visit.engine, visit.caller
    state, cursor = visit.asked("state"), visit.asked("before")
    page = await webhooks.list_deliveries(engine, caller, state=state, cursor=cursor)
    endpoints = (await webhooks.list_webhooks(engine, caller))["webhooks"]
    context = {"endpoints": endpoints, "deliveries": page.items, "more": page.next, "made": made}
    return View("webhooks.html", context)


@pages.post("/webhooks", webhooks.add_webhook)
async def add(visit: Visit) -> View:
    url, events = visit.given("url"), visit.given("events").replace(",", " ").split()
    made = await webhooks.add_webhook(visit.engine, visit.caller, url, events, visit.site.settings)
    return await deliveries(visit, made)


@pages.post("/webhooks/remove", webhooks.remove_webhook)
async def remove(visit: Visit) -> Done:
    await webhooks.remove_webhook(visit.engine, visit.caller, visit.given("id"))
    return Done("The endpoint is removed.")


@pages.post("/webhooks/resend", webhooks.resend_delivery)
async def resend(visit: Visit) -> Done:
    await webhooks.resend_delivery(visit.engine, visit.caller, visit.given("id"))
    return Done("It will be sent again.")
