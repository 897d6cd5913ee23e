"""What "Needs a person" shows of payments."""

from collections.abc import Sequence

from phaseboard.ext.pages import Visit
from phaseboard.shop.payment.events import unknown_outcomes


async def unsettled_orders(visit: Visit) -> Sequence[object]:
    return await unknown_outcomes(visit.engine)
