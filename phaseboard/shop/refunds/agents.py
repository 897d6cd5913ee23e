"""What the payment and inventory agents do in refunds, returns and cancelled rests."""

from phaseboard import Case, Tools
from phaseboard.shop.orders.workflow import ThisOrder
from phaseboard.shop.refunds.tools import (
    Repayment,
    pay_credit,
    receive_return,
    release_rest,
    withdraw_credit,
)
from phaseboard.shop.refunds.workflows import Credit, Refunded, Restocked


async def refund(case: Case[Credit], tools: Tools) -> Refunded:
    return await tools.call(pay_credit, Repayment.model_validate(case.input, from_attributes=True))


async def withdraw(_: Case[Credit], tools: Tools) -> None:
    await tools.call(withdraw_credit, ThisOrder())


async def restock(_: Case[Credit], tools: Tools) -> Restocked:
    return await tools.call(receive_return, ThisOrder())


async def drop_rest(_: Case[Credit], tools: Tools) -> Restocked:
    return await tools.call(release_rest, ThisOrder())
