"""What people and programs do after a sale. Each acts once per order and request's id."""

from phaseboard import client
from phaseboard.ext.cases import MANAGE, Caller, Engine, operation
from phaseboard.shop.access import STAFF
from phaseboard.shop.orders.details import readable_case
from phaseboard.shop.refunds.credits import open_credit
from phaseboard.shop.refunds.notes import credit_answer
from phaseboard.shop.refunds.requests import Refund, Request, Rest, Return


@operation(MANAGE)
async def refund_order(
    engine: Engine, caller: Caller, order_id: str, given: Refund
) -> client.Credit:
    return await _open(engine, caller, order_id, given)


@operation(STAFF)
async def take_return(
    engine: Engine, caller: Caller, order_id: str, given: Return
) -> client.Credit:
    """The warehouse may book goods back in, but only a manager may also refund them."""
    if given.refund:
        MANAGE.check(caller)
    return await _open(engine, caller, order_id, given)


@operation(MANAGE)
async def cancel_rest(engine: Engine, caller: Caller, order_id: str, given: Rest) -> client.Credit:
    """Cancel and refund what is left of an order that has partly shipped."""
    return await _open(engine, caller, order_id, given)


async def _open(engine: Engine, caller: Caller, order_id: str, request: Request) -> client.Credit:
    case = await readable_case(engine, order_id)
    note = await engine.write(open_credit, case.id, case.run, request, caller.name)
    return credit_answer(note, case.input.currency)
