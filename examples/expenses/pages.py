"""Payouts on the dashboard."""

from pathlib import Path

from phaseboard.ext.pages import Assets, Done, NavLink, Pages, View, Visit

from .payouts import list_due, start_payout

pages = Pages()
ASSETS = Assets(Path(__file__).parent)
LINK = NavLink("Payouts", "/payouts", list_due, icon="send", group="Expenses")


@pages.get("/payouts", list_due)
async def show(visit: Visit) -> View:
    page = await list_due(visit.engine, visit.caller, visit.asked("cursor"), 50)
    return View("expenses/payouts.html", {"page": page, "may_pay": visit.may(start_payout)})


@pages.post("/payouts", start_payout)
async def start(visit: Visit) -> Done:
    await start_payout(visit.engine, visit.caller, visit.form_id)
    return Done("The payout has started.")
