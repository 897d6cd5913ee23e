"""What "Needs a person" shows of payments."""

from phaseboard.ext.pages import Visit
from phaseboard.shop.payment.events import UnknownOutcome, unknown_outcomes


async def unsettled_orders(visit: Visit) -> list[UnknownOutcome]:
    return await unknown_outcomes(visit.engine)
