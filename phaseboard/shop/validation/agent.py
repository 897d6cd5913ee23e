"""The validation agent: checks an order, prices it and gives it a dispatch date."""

from phaseboard import Case, Park, Reason, Refused, Tools, Violation
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.refusals import turned_down
from phaseboard.shop.orders.rules import dispatch_date
from phaseboard.shop.orders.workflow import ThisOrder, Validated
from phaseboard.shop.settings import ShopSettings
from phaseboard.shop.validation.tools import apply_discount, check_order

_ENDED_AT_SOURCE = {
    "cancelled": "The order was cancelled at its source.",
    "test": "The order is marked as a test at its source.",
}


async def validate(case: Case[Order], tools: Tools) -> Validated:
    order, settings = case.input, tools.use(ShopSettings)
    if message := _ENDED_AT_SOURCE.get(order.source_status or ""):
        return Validated(reason=Reason(code="cancelled", message=message))
    pricing = apply_discount if settings.volume_discount else check_order
    try:
        priced = await tools.call(pricing, ThisOrder())
    except Refused as refusal:
        if order.difference is not None and not isinstance(refusal, Violation):
            # Failing here would skip stock_release, which lets the old order go on.
            advice = f"Release order {order.replaces} to call its revision off."
            raise Park(refusal.code, f"{refusal.message} {advice}") from None
        return Validated(reason=turned_down(order, refusal))
    day = dispatch_date(order.placed_at or case.entered_at, settings.timezone, settings.cutoff)
    return Validated(priced=priced, dispatch_date=day)
