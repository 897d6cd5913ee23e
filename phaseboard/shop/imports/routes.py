"""Routes for uploaded imports."""

from typing import Annotated

from fastapi import Form, Query, Request, Response
from fastapi.responses import StreamingResponse

from phaseboard.ext.api import JsonResponse, Paging, Routes, allowed, engine_of
from phaseboard.ext.cases import Caller
from phaseboard.shop.imports import uploads
from phaseboard.shop.imports.upload_answers import Import, Imports

import_routes = Routes("imports")
ONE = "/imports/{id:text}"


@import_routes.post("/imports", status_code=202, response_model=Import)
async def upload_import(
    request: Request,
    caller: Annotated[Caller, allowed(uploads.start_import)],
    new: Annotated[uploads.NewImport, Form(media_type="multipart/form-data")],
) -> Response:
    return JsonResponse(await uploads.start_import(engine_of(request), caller, new), 202)


@import_routes.get("/imports", response_model=Imports)
async def list_imports(
    request: Request,
    caller: Annotated[Caller, allowed(uploads.list_imports)],
    paging: Annotated[Paging, Query()],
) -> Response:
    page = await uploads.list_imports(engine_of(request), caller, paging.cursor, paging.limit)
    return JsonResponse(Imports(imports=page.items, next=page.next))


@import_routes.get(ONE, response_model=Import)
async def get_import(
    request: Request, caller: Annotated[Caller, allowed(uploads.get_import)], id: str
) -> Response:
    return JsonResponse(await uploads.get_import(engine_of(request), caller, id))


@import_routes.post(ONE + "/confirm", status_code=202, response_model=Import)
async def confirm_import(
    request: Request, caller: Annotated[Caller, allowed(uploads.confirm_import)], id: str
) -> Response:
    return JsonResponse(await uploads.confirm_import(engine_of(request), caller, id), 202)


@import_routes.get(ONE + "/rejected", response_class=StreamingResponse)
async def download_rejected(
    request: Request, caller: Annotated[Caller, allowed(uploads.download_rejected)], id: str
) -> Response:
    return await uploads.download_rejected(engine_of(request), caller, id)
