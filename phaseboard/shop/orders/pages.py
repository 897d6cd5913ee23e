"""What only orders have: entering one, its lines and money, and what people do to it afterwards."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, cast, get_args

import sqlalchemy as sa
from pydantic import ValidationError
from starlette.responses import Response

from phaseboard.blackboard import queries
from phaseboard.contracts.errors import Error, Invalid, NotFound
from phaseboard.dashboard.formats import as_date, case_url, counted
from phaseboard.dashboard.site import Done, Pages, View, Visit, message_of
from phaseboard.engine.access import MANAGE, SUBMIT, Permission
from phaseboard.engine.cases import submit_case
from phaseboard.phases.case import Case
from phaseboard.shop.books import exports
from phaseboard.shop.inventory import catalog
from phaseboard.shop.orders import corrections, details
from phaseboard.shop.orders import views as orders
from phaseboard.shop.orders.model import Address, Order
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.refunds import credits
from phaseboard.shop.refunds import routes as office

pages = Pages()
ONE = "/cases/order/{id:text}"

# The API's routes say what the warehouse may do of these things, so the pages go through them.
STAFF = Permission("submitter", "approver", "warehouse")
RECENT_ORDERS = 5
SUGGESTED_PRODUCTS = 500
BLANK_LINES = 3
SETTLE_SECONDS = 1


def is_order(visit: Visit, workflow: str) -> bool:
    return bool(visit.site.shop) and workflow == ORDER.name


def backgrounds(conn: sa.Connection, cases: Sequence[Case[Order]]) -> dict[str, dict[str, Any]]:
    """For each order that waits for approval: the order, and its customer's recent ones."""
    found = {}
    for case in cases:
        if (order := details.readable(case)) and ORDER.labels:
            recent = [
                row
                for customer in ORDER.labels(order)["customer"]
                for row in queries.search(
                    conn,
                    queries.Search(
                        ORDER.name, labels={"customer": customer}, limit=RECENT_ORDERS + 1
                    ),
                ).items
                if row.key != case.key
            ]
            found[case.id] = {"order": order, "recent": recent[:RECENT_ORDERS]}
    return found


def whole(text: str) -> int | str:
    """Other text is left for the model to refuse, by its field's name."""
    return int(text) if text.isdecimal() and len(text) < 20 else text


def lines_of(visit: Visit, *more: str) -> list[dict[str, Any]]:
    """The form's rows of a SKU, a quantity and `more`, without the blank ones."""
    names = ("sku", "quantity", *more)
    lines: list[dict[str, Any]] = [
        {name: text for name, text in zip(names, row, strict=True) if text}
        for row in zip_longest(*map(visit.all_given, names))
    ]
    for line in lines:
        if "quantity" in line:
            line["quantity"] = whole(line["quantity"])
    return [line for line in lines if line]


def parcels_of(visit: Visit) -> list[dict[str, Any]] | None:
    """The rows in which some units were entered, or None if the form has no rows."""
    lines = lines_of(visit)
    return [line for line in lines if line.get("quantity")] if lines else None


@pages.get("/new-order", SUBMIT)
async def blank_order(visit: Visit, problem: str | None = None) -> View:
    products, _ = await visit.engine.database.read(catalog.list_products, limit=SUGGESTED_PRODUCTS)
    lines = lines_of(visit, "unit_price")
    lines += [{}] * max(BLANK_LINES - len(lines), 1)
    context = {"products": products, "lines": lines, "problem": problem}
    return View("new_order.html", context, 422 if problem else 200)


@pages.post("/new-order", SUBMIT)
async def enter_order(visit: Visit) -> View | Done:
    customer = {name: visit.given(f"customer_{name}") or None for name in ("id", "name", "email")}
    given = visit.filled("id", "currency", "discount", "shipping", "tax") | {
        "customer": customer,
        "lines": lines_of(visit, "unit_price"),
        "payment": visit.filled("method", "token") | {"paid": not visit.given("unpaid")},
        "ship_to": visit.filled(*Address.model_fields),
    }
    try:
        new = orders.submission(visit.engine, Order.model_validate(given), visit.caller.name)
        case, _ = await submit_case(visit.engine, visit.caller, new, SETTLE_SECONDS)
    except (Error, ValidationError) as error:  # What was typed stays in the form.
        return await blank_order(visit, message_of(error))
    return Done(f"Order {case.id} is accepted.", case_url(case.key))


@pages.get("/export")
async def export(visit: Visit) -> Response:
    since, until = (as_date(visit.asked(name)) for name in ("from", "to"))
    if (kind := visit.asked("kind")) not in get_args(exports.Kind):
        raise NotFound("unknown_export", "Orders, payments and stock can be exported.")
    chosen = cast(exports.Kind, kind)
    return await office.export(visit.request, visit.caller, chosen, "csv", since, until)


@pages.post(ONE + "/address", MANAGE)
async def correct_address(visit: Visit, id: str) -> Done:
    address = Address.model_validate(visit.filled(*Address.model_fields))
    await corrections.correct_address(visit.engine, id, address, visit.caller.name)
    return Done("The address is corrected.")


@pages.post(ONE + "/revise", SUBMIT)
async def revise(visit: Visit, id: str) -> Done:
    given = visit.filled("id", "discount", "shipping", "tax")
    given["lines"] = [line for line in lines_of(visit, "unit_price") if line.get("quantity") != 0]
    if token := visit.given("token"):
        given["payment"] = {"method": "card", "token": token}
    revision = corrections.Revision.model_validate(given)
    case = await corrections.revise(visit.engine, id, revision, visit.caller.name)
    return Done(f"Order {case.id} replaces order {id}.", case_url(case.key))


@pages.post("/retry-all", MANAGE)
async def retry_all(visit: Visit) -> Done:
    reason, retried, cursor = visit.given("reason"), 0, None
    if not reason:
        raise Invalid("invalid_request", "Name the reason for which the orders failed.")
    while True:
        page = await corrections.retry_all(visit.engine, reason, visit.caller.name, cursor)
        retried += len(page["retried"])
        if not (cursor := page["next"]):
            return Done(f"Retrying {counted(retried, 'order')}.")


@pages.post(ONE + "/paid", MANAGE)
async def mark_paid(visit: Visit, id: str) -> Done:
    await corrections.mark_paid(visit.engine, id, visit.caller.name)
    return Done(f"Order {id} is marked as paid.")


@pages.post(ONE + "/refund", MANAGE)
async def refund(visit: Visit, id: str) -> Done:
    given = visit.filled("amount", "reason") | {"id": visit.form_id}
    return await _credit(visit, id, credits.Refund.model_validate(given))


@pages.post(ONE + "/return", STAFF)
async def take_back(visit: Visit, id: str) -> Done:
    ticked = {name: bool(visit.given(name)) for name in ("restock", "refund")}
    given = ticked | {"id": visit.form_id, "lines": parcels_of(visit)}
    await office.take_return(visit.request, visit.caller, id, credits.Return.model_validate(given))
    return Done("The return is under way.")


@pages.post(ONE + "/rest", MANAGE)
async def cancel_rest(visit: Visit, id: str) -> Done:
    return await _credit(visit, id, credits.Rest(id=visit.form_id))


async def _credit(visit: Visit, order_id: str, request: credits.Request) -> Done:
    opened = await credits.open_credit(visit.engine, order_id, request, visit.caller.name)
    return Done(f"A credit of {opened['amount']} {opened['currency']} is under way.")
