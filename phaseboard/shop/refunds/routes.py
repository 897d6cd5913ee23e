"""Routes for refunds, returns and cancelled rests."""

from typing import Annotated

from fastapi import Request, Response

from phaseboard import client
from phaseboard.ext.api import JsonResponse, Routes, allowed, engine_of
from phaseboard.ext.cases import Caller
from phaseboard.shop.orders.routes import ORDER_PATH
from phaseboard.shop.refunds import operations
from phaseboard.shop.refunds.requests import Refund, Rest, Return

refund_routes = Routes("refunds")


@refund_routes.post(ORDER_PATH + "/refunds", status_code=202, response_model=client.Credit)
async def refund(
    request: Request,
    caller: Annotated[Caller, allowed(operations.refund_order)],
    id: str,
    given: Refund,
) -> Response:
    return JsonResponse(await operations.refund_order(engine_of(request), caller, id, given), 202)


@refund_routes.post(ORDER_PATH + "/returns", status_code=202, response_model=client.Credit)
async def take_return(
    request: Request,
    caller: Annotated[Caller, allowed(operations.take_return)],
    id: str,
    given: Return,
) -> Response:
    return JsonResponse(await operations.take_return(engine_of(request), caller, id, given), 202)


@refund_routes.post(ORDER_PATH + "/cancel-rest", status_code=202, response_model=client.Credit)
async def cancel_rest(
    request: Request,
    caller: Annotated[Caller, allowed(operations.cancel_rest)],
    id: str,
    given: Rest,
) -> Response:
    return JsonResponse(await operations.cancel_rest(engine_of(request), caller, id, given), 202)
