"""Routes for invoices: what is owed, and the money that comes."""

from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import Field

from phaseboard import client
from phaseboard.ext.api import Filter, JsonResponse, Routes, allowed, engine_of
from phaseboard.ext.cases import Caller
from phaseboard.shop.inventory.routes import WarehousePaging
from phaseboard.shop.invoices import operations
from phaseboard.shop.invoices.receivables import Standing
from phaseboard.shop.invoices.receiving import Remittance
from phaseboard.shop.orders.routes import ORDER_PATH

invoice_routes = Routes("invoices")


class ReceivableFilters(WarehousePaging):
    standing: Standing = "owed"
    customer: Filter = Field(None, description="An id, an email in place of one, or a name.")


@invoice_routes.post(ORDER_PATH + "/payments", response_model=client.Invoice)
async def receive_payment(
    request: Request,
    caller: Annotated[Caller, allowed(operations.receive_payment)],
    id: str,
    given: Remittance,
) -> Response:
    return JsonResponse(await operations.receive_payment(engine_of(request), caller, id, given))


@invoice_routes.get("/receivables", response_model=client.Receivables)
async def list_receivables(
    request: Request,
    caller: Annotated[Caller, allowed(operations.list_receivables)],
    wanted: Annotated[ReceivableFilters, Query()],
) -> Response:
    page = await operations.list_receivables(
        engine_of(request), caller, wanted.standing, wanted.customer, wanted.cursor, wanted.limit
    )
    return JsonResponse(client.Receivables(orders=page.items, next=page.next))


@invoice_routes.get("/receivables/summary", response_model=client.Debts)
async def sum_debts(
    request: Request, caller: Annotated[Caller, allowed(operations.sum_debts)]
) -> Response:
    return JsonResponse(await operations.sum_debts(engine_of(request), caller))
