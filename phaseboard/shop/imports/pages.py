"""Uploading a file of orders or products: a preview first, then the import with its progress."""

import msgspec
from starlette.datastructures import UploadFile
from starlette.responses import RedirectResponse, Response

from phaseboard.api import jobs as routes
from phaseboard.contracts.errors import Invalid
from phaseboard.dashboard.formats import url
from phaseboard.dashboard.site import Pages, View, Visit
from phaseboard.engine.access import SUBMIT
from phaseboard.shop.imports import uploads

pages = Pages()
ONE = "/imports/{id:text}"


@pages.get("/imports", SUBMIT)
async def list_imports(visit: Visit) -> View:
    return View("imports.html", {"imports": await uploads.recent(visit.engine)})


@pages.post("/imports", SUBMIT)
async def preview(visit: Visit) -> Response:
    sent = visit.form.multi_items()
    files = {name: file for name, file in sent if isinstance(file, UploadFile) and file.filename}
    if "file" not in files:
        raise Invalid("no_file", "Choose a file first.")
    lines = [line.strip() for line in visit.given("map").splitlines() if line.strip()]
    given = visit.filled(*routes.NewImport.model_fields) | files | {"map": lines, "dry_run": True}
    new = routes.NewImport.model_validate(given)
    return _follow(await routes.upload_import(visit.request, visit.caller, new))


@pages.get(ONE, SUBMIT)
async def show_import(visit: Visit, id: str) -> View:
    return View("import.html", {"job": await uploads.get(visit.engine, id)})


@pages.post(ONE + "/confirm", SUBMIT)
async def confirm(visit: Visit, id: str) -> Response:
    return _follow(await routes.confirm_import(visit.request, visit.caller, id))


@pages.get(ONE + "/rejected", SUBMIT)
async def rejected(visit: Visit, id: str) -> Response:
    return await routes.download_rejected(visit.request, visit.caller, id)


def _follow(started: Response) -> Response:
    """The API's routes hold the rules on who may import what, so the pages go through them."""
    return RedirectResponse(url("imports", msgspec.json.decode(started.body)["id"]), 303)
