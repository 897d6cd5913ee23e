"""How requests are read and answered: JSON, ids in paths, and errors as problem documents."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import quote, unquote

import msgspec
from fastapi import APIRouter, FastAPI, HTTPException, Query, Request, Response, params
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json
from starlette.convertors import Convertor, register_url_convertor
from starlette.exceptions import HTTPException as StarletteException

from phaseboard.contracts import errors
from phaseboard.contracts.errors import Error
from phaseboard.contracts.parts import Part
from phaseboard.contracts.rules import as_invalid, invalid_values, printable
from phaseboard.contracts.sealing import masked_bytes
from phaseboard.engine.engine import Engine

BATCH_LIMIT = 1000
MAX_WAIT_SECONDS = 300
_CHECKED_FIRST_BYTES = 8 * 2**10

WaitSeconds = Annotated[
    float,
    Query(ge=0, le=MAX_WAIT_SECONDS, description="Hold the answer until done, waiting or parked."),
]

_STATUSES: dict[type[Error], int] = {
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Overloaded: 429,
    errors.Outage: 503,
    errors.Misconfigured: 503,
}

Filter = Annotated[str | None, Field(max_length=400, pattern=r"^[^\x00]*$")]


class Body(BaseModel):
    """A request's body. A misspelt field is refused, not ignored."""

    model_config = ConfigDict(extra="forbid")


class Paging(BaseModel):
    """The query parameters of a list. Derive from it to add filters, or to change the limit."""

    cursor: Filter = Field(None, description="The `next` of the page before.")
    limit: int = Field(50, ge=1, le=BATCH_LIMIT)


class Problem(BaseModel):
    code: str
    title: str
    status: int
    detail: str


class JsonResponse(Response):
    """Return `JsonResponse(answer, 202)` from a route. It encodes records and decimals too."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        """The body."""
        return masked_bytes(msgspec.json.encode(content))


def problem(status: int, code: str, detail: str, headers: Any = None) -> Response:
    """An error as an answer, for a status that none of the coded errors stands for."""
    body = {"code": code, "title": HTTPStatus(status).phrase, "status": status}
    headers = ({"Retry-After": "1"} if status in (429, 503) else {}) | dict(headers or {})
    return JsonResponse(
        body | {"detail": printable(detail)}, status, headers, "application/problem+json"
    )


def status_of(error: Error) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 422)


def engine_of(request: Request) -> Engine:
    """The running App, for a route to hand to its operation."""
    engine: Engine = request.app.state.engine
    return engine


class Routes(APIRouter, Part):
    """HTTP routes under /v1, where every caller needs a token. It is FastAPI's APIRouter.

        routes = Routes("claims")

        @routes.get("/claims/{id:text}")
        async def get_claim(request: Request, _: Annotated[Caller, allowed(READ)], id: str): ...

        app.add(routes)

    Write an id as `{id:text}`, so that it may hold an encoded slash. Routes with `signed=True`
    stand under /webhooks instead, where anyone may call: they must check a signature themselves.
    """

    def __init__(self, tag: str, *, signed: bool = False) -> None:
        prefix, route_class = ("/webhooks", APIRoute) if signed else ("/v1", _Route)
        super().__init__(prefix=prefix, tags=[tag], route_class=route_class, responses=problems())


def problems() -> dict[int | str, dict[str, Any]]:
    """The answers that any route may give, for the API's description."""
    content = {"application/problem+json": {"schema": Problem.model_json_schema()}}
    failed = {"description": "A problem, with a stable `code`.", "content": content}
    return {"4XX": failed, "503": failed}


def answer_errors(api: FastAPI) -> None:
    @api.exception_handler(Error)
    async def coded(_: Request, error: Error) -> Response:
        return problem(status_of(error), error.code, error.message)

    @api.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        complaints = [
            each | {"loc": each["loc"][each["loc"][:1] == ("body",) :]}
            for each in error.errors()[:5]
        ]
        return await coded(request, invalid_values(complaints))

    @api.exception_handler(StarletteException)
    async def plain(_: Request, error: StarletteException) -> Response:
        code = {413: "too_large", 422: "invalid_json"}.get(error.status_code)
        code = code or HTTPStatus(error.status_code).name.lower()
        return problem(error.status_code, code, error.detail, error.headers)

    @api.exception_handler(Exception)
    async def unexpected(_: Request, error: Exception) -> Response:
        return problem(500, "internal_error", "Something went wrong. The server's log says what.")


class _Request(Request):
    checked: BaseModel | None = None

    async def json(self) -> Any:
        """Unlike the standard parser, refuses NaN, lone surrogates and endless nesting."""
        try:
            return self.checked or from_json(await self.body(), allow_inf_nan=False)
        except ValueError as error:
            raise HTTPException(422, f"The body is not JSON: {error}.") from None


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        info = self.body_field and self.body_field.field_info
        kind = info.annotation if info and not isinstance(info, params.Form) else None
        model = kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None

        async def strictly(given: Request) -> Response:
            request = _Request(given.scope, given.receive)
            # FastAPI spells out every error, at over a kilobyte each, and there may be a million.
            if model and len(await request.body()) > _CHECKED_FIRST_BYTES:
                try:
                    request.checked = model.model_validate(await request.json())
                except ValidationError as error:
                    raise as_invalid(error) from None
            return await handle(request)

        return strictly


class _Text(Convertor[str]):
    """Routes match the path as it was sent (see `Admission`), so the id is decoded here."""

    regex = "[^/]+"

    def convert(self, value: str) -> str:
        return unquote(value).replace("\0", "\ufffd")

    def to_string(self, value: str) -> str:
        return quote(value, safe="")


register_url_convertor("text", _Text())
