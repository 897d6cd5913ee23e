"""The forms that enter an order, correct it, and retry those that failed."""

from pydantic import ValidationError

from phaseboard import Error, Invalid
from phaseboard.ext.pages import Done, Pages, View, Visit, case_url, counted, message_of
from phaseboard.shop.inventory.operations import list_products
from phaseboard.shop.orders import operations
from phaseboard.shop.orders.forms import ORDER_PAGE, lines_of
from phaseboard.shop.orders.model import Address, Order
from phaseboard.shop.orders.register import order_key

order_pages = Pages()

SUGGESTED_PRODUCTS = 500
BLANK_LINES = 3
SETTLE_SECONDS = 1

_FOR_THE_PICKER = ("shipping_method", "reference", "note")


@order_pages.get("/new-order", operations.submit_order)
async def blank_order(visit: Visit, problem: str | None = None) -> View:
    products = await list_products(visit.engine, visit.caller, None, SUGGESTED_PRODUCTS)
    lines = lines_of(visit, "unit_price")
    lines += [{}] * max(BLANK_LINES - len(lines), 1)
    context = {"products": products.items, "lines": lines, "problem": problem}
    return View("new_order.html", context, 422 if problem else 200)


@order_pages.post("/new-order", operations.submit_order)
async def enter_order(visit: Visit) -> View | Done:
    customer = {name: visit.given(f"customer_{name}") or None for name in ("id", "name", "email")}
    given = visit.filled("id", "currency", "discount", "shipping", "tax", *_FOR_THE_PICKER) | {
        "customer": customer,
        "lines": lines_of(visit, "unit_price"),
        "payment": visit.filled("method", "token", "gift_card", "due_on")
        | {"paid": not visit.given("unpaid")},
        "ship_to": visit.filled(*Address.model_fields),
    }
    try:
        order = Order.model_validate(given)
        shown, _ = await operations.submit_order(visit.engine, visit.caller, order, SETTLE_SECONDS)
    except (Error, ValidationError) as error:  # What was typed stays in the form.
        return await blank_order(visit, message_of(error))
    page = case_url(order_key(order.id))
    if shown["current_phase"] == "failed":
        return Done(f"Order {order.id} did not go through.", page, failed=True)
    return Done(f"Order {order.id} is accepted.", page)


@order_pages.post(ORDER_PAGE + "/address", operations.correct_address)
async def correct_address(visit: Visit, id: str) -> Done:
    address = Address.model_validate(visit.filled(*Address.model_fields))
    await operations.correct_address(visit.engine, visit.caller, id, address)
    return Done("The address is corrected.")


@order_pages.post(ORDER_PAGE + "/dismiss", operations.dismiss_order)
async def dismiss(visit: Visit, id: str) -> Done:
    await operations.dismiss_order(visit.engine, visit.caller, id)
    return Done(f"Order {id} is dismissed.")


@order_pages.post("/retry-all", operations.retry_orders)
async def retry_all(visit: Visit) -> Done:
    reason, retried, cursor = visit.given("reason"), 0, None
    if not reason:
        raise Invalid("invalid_request", "Name the reason for which the orders failed.")
    while True:
        page = await operations.retry_orders(visit.engine, visit.caller, reason, cursor)
        retried += len(page.items)
        if not (cursor := page.next):
            return Done(f"Retrying {counted(retried, 'order')}.")


@order_pages.post(ORDER_PAGE + "/paid", operations.mark_paid)
async def mark_paid(visit: Visit, id: str) -> Done:
    await operations.mark_paid(visit.engine, visit.caller, id)
    return Done(f"Order {id} is marked as paid.")
