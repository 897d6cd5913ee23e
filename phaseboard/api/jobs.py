"""Routes for what `phaseboard jobs` does: uploaded imports and outgoing webhooks."""

from typing import Annotated, Literal

from fastapi import Form, Query, Request, Response, UploadFile
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime, BaseModel, Field

from phaseboard.api import wire
from phaseboard.api.wire import BATCH_LIMIT, Body, Filter, JsonResponse, engine_of
from phaseboard.contracts.errors import Invalid
from phaseboard.engine.access import ADMINISTER
from phaseboard.jobs import store, webhooks
from phaseboard.shop.access import Admin, Reader, Submitter
from phaseboard.shop.books import job as reconciliation
from phaseboard.shop.imports import uploads

router = wire.Routes("jobs")
imports = wire.Routes("imports")
IMPORT = "/imports/{id:text}"


class NewImport(Body):
    """The fields from `currency` on are the options of `phaseboard import`."""

    kind: Literal["orders", "products"]
    file: UploadFile
    orders: UploadFile | None = Field(None, description="The orders, if `file` has only lines.")
    dry_run: bool = Field(False, description="A preview, which can then be confirmed.")
    saved_at: AwareDatetime | None = Field(None, description="When stock was counted.")
    force: bool = Field(False, description="Take counts older than the last movement.")
    map: list[str] = Field([], description="Each is FIELD=HEADING.")
    currency: Filter = None
    payment: Filter = None
    source: Filter = None
    decimal: Filter = None
    date_order: Filter = None
    timezone: Filter = None
    sheet: Filter = None
    encoding: Filter = None


class NewWebhook(Body):
    url: str
    events: list[Annotated[str, Field(max_length=200)]] | None = Field(
        None, min_length=1, max_length=100, description="Types, in which * stands for any text."
    )


class DeliveryFilters(BaseModel):
    endpoint: Filter = None
    state: Literal["pending", "delivered", "failed"] | None = None
    before: Filter = Field(None, description="The last id of the page before.")
    limit: int = Field(50, ge=1, le=BATCH_LIMIT)


@imports.post("/imports", status_code=202)
async def upload_import(
    request: Request,
    caller: Submitter,
    new: Annotated[NewImport, Form(media_type="multipart/form-data")],
) -> Response:
    if new.kind == "products":
        ADMINISTER.check(caller)
    if not all("=" in pair for pair in new.map):
        raise Invalid("bad_option", "map takes FIELD=HEADING, such as sku=Item no.")
    options = new.model_dump(exclude={*uploads.Request.model_fields, "file", "orders", "map"})
    options["columns"] = dict(pair.split("=", 1) for pair in new.map)
    asked = uploads.Request(
        options=options, **new.model_dump(include={*uploads.Request.model_fields})
    )
    engine = engine_of(request)
    return JsonResponse(await uploads.start(engine, asked, caller.name, new.file, new.orders), 202)


@imports.get("/imports")
async def list_imports(request: Request, _: Submitter) -> Response:
    return JsonResponse({"imports": await uploads.recent(engine_of(request))})


@imports.get(IMPORT)
async def get_import(request: Request, _: Submitter, id: str) -> Response:
    return JsonResponse(await uploads.get(engine_of(request), id))


@imports.post(IMPORT + "/confirm", status_code=202)
async def confirm_import(request: Request, caller: Submitter, id: str) -> Response:
    engine = engine_of(request)
    if (await uploads.get(engine, id))["kind"] == "products":
        ADMINISTER.check(caller)
    return JsonResponse(await uploads.confirm(engine, id, caller.name), 202)


@imports.get(IMPORT + "/rejected", response_class=StreamingResponse)
async def download_rejected(request: Request, _: Submitter, id: str) -> Response:
    name, content = await uploads.rejected(engine_of(request), id)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(content, headers=headers, media_type="application/octet-stream")


@router.post("/webhooks", status_code=201)
async def add_webhook(request: Request, caller: Admin, new: NewWebhook) -> Response:
    engine, settings = engine_of(request), request.app.state.settings
    return JsonResponse(await webhooks.add(engine, new.url, new.events, settings, caller.name), 201)


@router.get("/webhooks")
async def list_webhooks(request: Request, _: Admin) -> Response:
    engine = engine_of(request)
    known = list(webhooks.event_types(engine.app))
    return JsonResponse({"webhooks": await webhooks.endpoints(engine), "event_types": known})


@router.delete("/webhooks/{id:text}", status_code=204)
async def remove_webhook(request: Request, caller: Admin, id: str) -> None:
    await webhooks.remove(engine_of(request), id, caller.name)


@router.get("/deliveries")
async def list_deliveries(
    request: Request, _: Admin, filters: Annotated[DeliveryFilters, Query()]
) -> Response:
    return JsonResponse(
        {"deliveries": await webhooks.deliveries(engine_of(request), **dict(filters))}
    )


@router.post("/deliveries/{id:text}/resend", status_code=202)
async def resend_delivery(request: Request, caller: Admin, id: str) -> Response:
    await webhooks.resend(engine_of(request), id, caller.name)
    return JsonResponse({"id": id, "state": "pending"}, 202)


@router.get("/jobs")
async def job_overview(request: Request, _: Reader) -> Response:
    engine = engine_of(request)
    last = await reconciliation.latest(engine)
    return JsonResponse(await store.overview(engine) | {"reconciliation": last})
