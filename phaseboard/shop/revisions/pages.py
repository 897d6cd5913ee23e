"""The form that revises an order, which shows the new total before it acts."""

import hashlib

from pydantic import ValidationError

from phaseboard import Conflict, Error
from phaseboard.ext.pages import Done, Pages, View, Visit, case_url, message_of
from phaseboard.shop.orders.forms import ORDER_PAGE, as_integer, lines_of
from phaseboard.shop.orders.operations import get_order_detail
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.revisions import operations
from phaseboard.shop.revisions.drafting import Revision

SETTLE_SECONDS = 1

revision_pages = Pages()


@revision_pages.post(ORDER_PAGE + "/revise", operations.revise_order)
async def revise(visit: Visit, id: str) -> View | Done:
    engine, caller = visit.engine, visit.caller
    lines = lines_of(visit, "unit_price", "line_tax", "line")
    order, plan, problem = await get_order_detail(engine, caller, id), None, None
    sold = {str(number): line["sku"] for number, line in enumerate(order["lines"], 1)}
    given = visit.filled("id", "discount", "shipping", "tax")
    given["lines"] = [
        {name: line[name] for name in ("sku", "quantity", "unit_price") if name in line}
        | ({"tax": line["line_tax"]} if "line_tax" in line else {})
        | (
            {"line": as_integer(line["line"])}
            if sold.get(line.get("line", "")) == line.get("sku", 0)
            else {}
        )
        for line in lines
        if line.get("quantity") != 0 and line.keys() != {"line"}
    ]
    if token := visit.given("token"):
        given["payment"] = {"method": "card", "token": token}
    try:
        revision = Revision.model_validate(given)
        plan = await operations.preview_revision(engine, caller, id, revision)
        # What was changed after the total was shown is shown again.
        if visit.given("agreed") == _shown(given, plan["total"]):
            revision = Revision.model_validate(given | {"total": plan["total"]})
            await operations.revise_order(engine, caller, id, revision, SETTLE_SECONDS)
            return _revised(id, revision.id)
    except (Error, ValidationError) as error:
        if isinstance(error, Conflict) and error.code == "already_revised":
            return _revised(id, revision.id)
        plan, problem = None, message_of(error)
    context = {"order": order, "lines": lines, "plan": plan, "problem": problem}
    agreed = _shown(given, plan["total"]) if plan else ""
    return View("revision.html", context | {"agreed": agreed}, 422 if problem else 200)


def _shown(given: object, total: str) -> str:
    return hashlib.sha256(f"{given} {total}".encode()).hexdigest()


def _revised(id: str, new_id: str) -> Done:
    return Done(f"Order {new_id} replaces order {id}.", case_url(order_key(new_id)))
