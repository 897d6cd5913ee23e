"""The form that revises an order, which shows the new total before it acts."""

import hashlib
from typing import Any

from pydantic import ValidationError

from phaseboard import Conflict, Error, client
from phaseboard.ext.pages import Done, Pages, View, Visit, case_url, message_of
from phaseboard.shop.orders.forms import ORDER_PAGE, as_integer, lines_of
from phaseboard.shop.orders.operations import get_order, get_order_detail
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.orders.workflow import GIVEN_UP
from phaseboard.shop.revisions import operations
from phaseboard.shop.revisions.drafting import Revision

SETTLE_SECONDS = 1

revision_pages = Pages()


@revision_pages.post(ORDER_PAGE + "/revise", operations.revise_order)
async def revise(visit: Visit, id: str) -> View | Done:
    engine, caller = visit.engine, visit.caller
    lines = lines_of(visit, "unit_price", "line_tax", "line")
    order, plan, problem = await get_order_detail(engine, caller, id), None, None
    given = visit.filled("id", "discount", "shipping", "tax")
    kept = (line for line in lines if line.get("quantity") != 0 and line.keys() != {"line"})
    given["lines"] = [_line(line, order) for line in kept]
    if token := visit.given("token"):
        given["payment"] = {"method": "card", "token": token}
    try:
        revision = Revision.model_validate(given)
        plan = await operations.preview_revision(engine, caller, id, revision)
        # What was changed after the total was shown is shown again.
        if visit.given("agreed") == _shown(given, plan["total"]):
            revision = Revision.model_validate(given | {"total": plan["total"]})
            new = await operations.revise_order(engine, caller, id, revision, SETTLE_SECONDS)
            return _revised(id, new)
    except (Error, ValidationError) as error:
        if isinstance(error, Conflict) and error.code == "already_revised":
            return _revised(id, await get_order(engine, caller, revision.id))
        plan, problem = None, message_of(error)
    context = {"order": order, "lines": lines, "plan": plan, "problem": problem}
    agreed = _shown(given, plan["total"]) if plan else ""
    return View("revision.html", context | {"agreed": agreed}, 422 if problem else 200)


def _line(typed: dict[str, Any], order: client.OrderDetail) -> dict[str, Any]:
    """A row in which another SKU was typed no longer continues its old line."""
    line = {name.removeprefix("line_"): text for name, text in typed.items() if name != "line"}
    number = as_integer(typed.get("line", ""))
    sold = order["lines"][number - 1 : number] if isinstance(number, int) else []
    return line | ({"line": number} if sold and sold[0]["sku"] == line.get("sku") else {})


def _shown(given: object, total: str) -> str:
    return hashlib.sha256(f"{given} {total}".encode()).hexdigest()


def _revised(id: str, new: client.Order) -> Done:
    page, phase = case_url(order_key(new["id"])), new["current_phase"]
    if phase in ("fulfillment", "confirmation"):
        return Done(f"Order {new['id']} replaces order {id}.", page)
    if phase in (*GIVEN_UP, "cancelled"):
        return Done(f"Order {new['id']} did not go through.", page, failed=True)
    return Done(f"Order {new['id']} is accepted, to replace order {id}.", page)
