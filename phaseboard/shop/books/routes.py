"""Routes for exports, months and reconciliation."""

from datetime import date
from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse

from phaseboard import client
from phaseboard.ext.api import JsonResponse, Routes, allowed, engine_of
from phaseboard.ext.cases import Caller
from phaseboard.shop.books.exports import Format, download
from phaseboard.shop.books.operations import close_books, export_books, list_months, reconcile_books

books_routes = Routes("books")


@books_routes.get("/exports/{kind}", response_class=StreamingResponse)
async def export(
    request: Request,
    caller: Annotated[Caller, allowed(export_books)],
    kind: client.ExportKind,
    format: Format = "csv",
    since: date | None = None,
    until: date | None = None,
) -> Response:
    chunks = await export_books(engine_of(request), caller, kind, format, since, until)
    return download(chunks, kind, format)


@books_routes.get("/months", response_model=client.Months)
async def months(request: Request, caller: Annotated[Caller, allowed(list_months)]) -> Response:
    return JsonResponse(client.Months(months=await list_months(engine_of(request), caller)))


@books_routes.post("/months/{month}/close", response_model=client.Months)
async def close_month(
    request: Request, caller: Annotated[Caller, allowed(close_books)], month: str
) -> Response:
    await close_books(engine_of(request), caller, month)
    return await months(request, caller)


@books_routes.get("/reconciliation", response_model=client.Findings)
async def reconcile_now(
    request: Request,
    caller: Annotated[Caller, allowed(reconcile_books)],
    provider_days: Annotated[int | None, Query(ge=0, le=36_500)] = None,
) -> Response:
    findings = await reconcile_books(engine_of(request), caller, provider_days)
    return JsonResponse(client.Findings(findings=findings))
