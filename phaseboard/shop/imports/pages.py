"""Uploading a file of orders or products: a preview first, then the import with its progress."""

from starlette.datastructures import UploadFile
from starlette.responses import RedirectResponse, Response

from phaseboard import Invalid
from phaseboard.ext.pages import Pages, View, Visit, url
from phaseboard.shop.imports import uploads

import_pages = Pages()
ONE = "/imports/{id:text}"


@import_pages.get("/imports", uploads.list_imports)
async def list_imports(visit: Visit) -> View:
    page = await uploads.list_imports(visit.engine, visit.caller)
    return View("imports.html", {"imports": page.items})


@import_pages.post("/imports", uploads.start_import)
async def preview(visit: Visit) -> Response:
    sent = visit.form.multi_items()
    files = {name: file for name, file in sent if isinstance(file, UploadFile) and file.filename}
    if "file" not in files:
        raise Invalid("no_file", "Choose a file first.")
    lines = [line.strip() for line in visit.given("map").splitlines() if line.strip()]
    # When a browser's file was saved says nothing of when its stock was counted.
    fields = uploads.NewImport.model_fields.keys() - {"saved_at"}
    given = visit.filled(*fields) | files | {"map": lines, "dry_run": True}
    new = uploads.NewImport.model_validate(given)
    started = await uploads.start_import(visit.engine, visit.caller, new)
    return RedirectResponse(url("imports", started["id"]), 303)


@import_pages.get(ONE, uploads.get_import)
async def show_import(visit: Visit, id: str) -> View:
    return View("import.html", {"job": await uploads.get_import(visit.engine, visit.caller, id)})


@import_pages.post(ONE + "/confirm", uploads.confirm_import)
async def confirm(visit: Visit, id: str) -> Response:
    started = await uploads.confirm_import(visit.engine, visit.caller, id)
    return RedirectResponse(url("imports", started["id"]), 303)


@import_pages.get(ONE + "/rejected", uploads.download_rejected)
async def rejected(visit: Visit, id: str) -> Response:
    return await uploads.download_rejected(visit.engine, visit.caller, id)
