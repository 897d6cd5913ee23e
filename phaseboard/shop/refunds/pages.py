"""The forms on an order's page for a refund, a return and cancelling the rest."""

from phaseboard import client
from phaseboard.ext.pages import Done, Pages, Visit
from phaseboard.shop.orders.forms import ORDER_PAGE, parcels_of
from phaseboard.shop.refunds import operations
from phaseboard.shop.refunds.requests import Refund, Rest, Return

refund_pages = Pages()


@refund_pages.post(ORDER_PAGE + "/refund", operations.refund_order)
async def refund(visit: Visit, id: str) -> Done:
    named = {"id": visit.form_id, "charges": [kind] if (kind := visit.given("charge")) else None}
    given = Refund.model_validate(visit.filled("amount", "reason") | named)
    return _under_way(await operations.refund_order(visit.engine, visit.caller, id, given))


@refund_pages.post(ORDER_PAGE + "/return", operations.take_return)
async def take_return(visit: Visit, id: str) -> Done:
    ticked = {name: bool(visit.given(name)) for name in ("restock", "refund")}
    named = {"lines": parcels_of(visit), "charges": visit.all_given("charge") or None}
    given = Return.model_validate(ticked | named | {"id": visit.form_id})
    credit = await operations.take_return(visit.engine, visit.caller, id, given)
    back = f", with a credit of {credit['amount']} {credit['currency']}" if given.refund else ""
    return Done(f"The return is under way{back}.")


@refund_pages.post(ORDER_PAGE + "/rest", operations.cancel_rest)
async def cancel_rest(visit: Visit, id: str) -> Done:
    given = Rest(id=visit.form_id)
    return _under_way(await operations.cancel_rest(visit.engine, visit.caller, id, given))


def _under_way(credit: client.Credit) -> Done:
    return Done(f"A credit of {credit['amount']} {credit['currency']} is under way.")
