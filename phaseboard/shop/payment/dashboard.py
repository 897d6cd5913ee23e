"""What "Needs a person" shows of payments."""

import sqlalchemy as sa

from phaseboard.ext.pages import Visit
from phaseboard.ext.sql import select
from phaseboard.shop.payment.events import UnknownOutcome, unknown_outcomes
from phaseboard.shop.payment.tables import EVER_DISPUTED, PaymentRow, payments

DISPUTES_SHOWN = 50


async def unsettled_orders(visit: Visit) -> list[UnknownOutcome]:
    return await unknown_outcomes(visit.engine)


async def open_disputes(visit: Visit) -> list[PaymentRow]:
    query = sa.select(payments).where(EVER_DISPUTED, payments.c.dispute.in_(["inquiry", "open"]))
    return await visit.engine.read(select, PaymentRow, query.order_by("id").limit(DISPUTES_SHOWN))
