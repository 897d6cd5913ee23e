"""What the payment and inventory agents do after a sale."""

from phaseboard.contracts.interrupts import Wait
from phaseboard.phases.case import Case
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.workflow import Reversed
from phaseboard.shop.payment import agent as payment
from phaseboard.shop.refunds import tools as credits
from phaseboard.shop.refunds.workflows import Credit, Refunded, Restocked
from phaseboard.shop.validation.tools import ThisOrder
from phaseboard.tools.executor import Tools

LOOK_AGAIN_SECONDS = 1


async def refund(case: Case[Credit], tools: Tools) -> Refunded:
    repayment = credits.Repayment.model_validate(case.input, from_attributes=True)
    return await tools.call(credits.pay_credit, repayment)


async def withdraw(_: Case[Credit], tools: Tools) -> None:
    await tools.call(credits.withdraw_credit, ThisOrder())


async def receive(_: Case[Credit], tools: Tools) -> Restocked:
    return await tools.call(credits.receive_return, ThisOrder())


async def release(_: Case[Credit], tools: Tools) -> Restocked:
    return await tools.call(credits.release_rest, ThisOrder())


async def reverse_what_is_left(case: Case[Order], tools: Tools) -> Reversed:
    """A cancel gives back what refunds have not, so it lets those in flight land first."""
    if await tools.call(credits.count_refunds_in_flight, ThisOrder()):
        raise Wait("payment", LOOK_AGAIN_SECONDS)
    return await payment.reverse(case, tools)
