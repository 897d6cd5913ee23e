"""The page of who owes what, and the form that records a payment."""

from typing import get_args

from phaseboard.ext.pages import Done, Pages, View, Visit
from phaseboard.shop.invoices.operations import list_receivables, receive_payment, sum_debts
from phaseboard.shop.invoices.receivables import Standing
from phaseboard.shop.invoices.receiving import Remittance
from phaseboard.shop.orders.forms import ORDER_PAGE

INVOICES_SHOWN = 50

invoice_pages = Pages()


@invoice_pages.get("/invoices", list_receivables)
async def invoices(visit: Visit) -> View:
    engine, caller, standings = visit.engine, visit.caller, get_args(Standing)
    standing = next((each for each in standings if each == visit.asked("standing")), standings[0])
    customer, cursor = visit.asked("customer"), visit.asked("cursor")
    page = await list_receivables(engine, caller, standing, customer, cursor, INVOICES_SHOWN)
    context = {"page": page, "standing": standing, "debts": await sum_debts(engine, caller)}
    return View("invoices.html", context)


@invoice_pages.post(ORDER_PAGE + "/payment", receive_payment)
async def record_payment(visit: Visit, id: str) -> Done:
    name = visit.given("reference") or visit.form_id
    given = Remittance.model_validate(visit.filled("amount", "received_on") | {"id": name})
    invoice = await receive_payment(visit.engine, visit.caller, id, given)
    owed = f" {invoice['owed']} {invoice['currency']} is still owed." if invoice["owed"] else ""
    if invoice["owed"] and not float(invoice["owed"]):
        owed = " It is settled."
    return Done(f"The payment for order {invoice['order_id']} is recorded.{owed}")
