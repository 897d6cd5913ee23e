"""Routes for exports and reconciliation."""

from datetime import date
from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse

from phaseboard import client
from phaseboard.ext.api import JsonResponse, Routes, allowed, engine_of
from phaseboard.ext.cases import Caller
from phaseboard.shop.books.exports import Format, Kind, download
from phaseboard.shop.books.operations import export_books, reconcile_books

books_routes = Routes("books")


@books_routes.get("/exports/{kind}", response_class=StreamingResponse)
async def export(
    request: Request,
    caller: Annotated[Caller, allowed(export_books)],
    kind: Kind,
    format: Format = "csv",
    since: date | None = None,
    until: date | None = None,
) -> Response:
    chunks = await export_books(engine_of(request), caller, kind, format, since, until)
    return download(chunks, kind, format)


@books_routes.get("/reconciliation", response_model=client.Findings)
async def reconcile_now(
    request: Request,
    caller: Annotated[Caller, allowed(reconcile_books)],
    provider_days: Annotated[int | None, Query(ge=0, le=36_500)] = None,
) -> Response:
    findings = await reconcile_books(engine_of(request), caller, provider_days)
    return JsonResponse(client.Findings(findings=findings))
