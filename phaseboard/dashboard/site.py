"""What every page shares: the checks before it, the frame around it, and how a form is answered."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from functools import partial
from http import HTTPStatus
from importlib.resources import files
from typing import Any, TypeVar
from zlib import crc32

import jinja2
import tzlocal
from itsdangerous import BadData, URLSafeSerializer
from pydantic import ValidationError
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from phaseboard.api import wire
from phaseboard.api.app import has_shop
from phaseboard.api.settings import ApiSettings
from phaseboard.api.tokens import tokens_of
from phaseboard.contracts.errors import Error, Forbidden, Outage
from phaseboard.contracts.parts import Part
from phaseboard.contracts.rules import as_invalid
from phaseboard.dashboard import formats, overview, sessions
from phaseboard.dashboard.live import Poller
from phaseboard.engine import access
from phaseboard.engine.access import READ, Caller, Permission
from phaseboard.engine.engine import Engine
from phaseboard.shop.settings import ShopSettings

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none';"
    " frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
FILTERS = "amount case_url compact counted duration facts money number pretty reason words"
STRANGER = Caller("", "agent")  # a role that may do nothing here
MAX_FORM_FIELDS = 50_000  # a parcel has two for each line of its order
MAX_FIELD_CHARACTERS = 400
MAX_NOTICE_CHARACTERS = 600  # it travels in a cookie
# Streams end now and then, and the browser's next request shows that its session still stands.
STREAM_SECONDS = 300

Handler = TypeVar("Handler", bound=Callable[..., Awaitable["View | Done | Response"]])


@dataclass
class View:
    template: str
    context: dict[str, Any] = field(default_factory=dict)
    status: int = 200


@dataclass
class Done:
    """A form has been dealt with. The visitor reads `notice` at `to`, or back where they were."""

    notice: str
    to: str | None = None
    failed: bool = False


@dataclass
class Visit:
    request: Request
    site: "Site"
    caller: Caller = STRANGER
    form: FormData = field(default_factory=FormData)
    # For the page's forms. A live update has none, and leaves the one that the page came with.
    fresh_id: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def engine(self) -> Engine:
        return self.site.engine

    def asked(self, name: str) -> str:
        """A parameter of the address."""
        return _tidy(self.request.query_params.get(name, ""))[:MAX_FIELD_CHARACTERS]

    def page_start(self) -> int:
        """How many rows of a long list come before this page."""
        skip = self.asked("skip")
        return int(skip) if skip.isdecimal() and len(skip) < 10 else 0

    def given(self, name: str) -> str:
        """A field of the form."""
        return next(iter(self.all_given(name)), "")

    def filled(self, *names: str) -> dict[str, Any]:
        return {name: text for name in names if (text := self.given(name))}

    @property
    def form_id(self) -> str:
        """The same each time that one form is sent, so that a double click acts once."""
        return self.given("form_id") or self.fresh_id

    def all_given(self, name: str) -> list[str]:
        return [_tidy(value) for value in self.form.getlist(name) if isinstance(value, str)]

    def may(self, rule: Permission) -> bool:
        return self.caller.role in rule.roles


class Pages(Part):
    """One module's pages and forms. A handler takes the visit, and the parts of its path."""

    def __init__(self) -> None:
        self.handlers: list[tuple[str, str, Permission | None, Any]] = []

    def get(self, path: str, rule: Permission | None = READ) -> Callable[[Handler], Handler]:
        return partial(self._add, "GET", path, rule)

    def post(self, path: str, rule: Permission | None) -> Callable[[Handler], Handler]:
        return partial(self._add, "POST", path, rule)

    def _add(self, method: str, path: str, rule: Permission | None, handler: Handler) -> Handler:
        self.handlers.append((method, path, rule, handler))
        return handler


class Site:
    def __init__(self, engine: Engine, settings: ApiSettings, stop: asyncio.Event) -> None:
        self.engine, self.settings = engine, settings
        self.shop = engine.resources.use(ShopSettings) if has_shop(engine.app) else None
        self.zone: tzinfo = self.shop.timezone if self.shop else tzlocal.get_localzone()
        static = files("phaseboard.dashboard") / "static"
        self.assets = {file.name: file.read_bytes() for file in static.iterdir()}
        self._poller = Poller(stop)
        self._notices = URLSafeSerializer(settings.token, salt="notice")
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("phaseboard.dashboard"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= {name: getattr(formats, name) for name in FILTERS.split()}
        self._templates.filters["moment"] = partial(formats.moment, zone=self.zone)
        self._templates.globals |= {
            "url": formats.url,
            "access": access,
            "HANDLE_GOODS": Permission("warehouse"),
            "app": engine.app,
            "shop": self.shop,
            "zone": self.zone,
            "observing": overview.observing(engine.app),
            "edition": crc32(b"".join(sorted(self.assets.values()))),
        }

    def routes(self, modules: Iterable[Pages]) -> list[Route]:
        return [
            Route(path, self.endpoint(rule, handler), methods=[method], include_in_schema=False)
            for pages in modules
            for method, path, rule, handler in pages.handlers
        ]

    def endpoint(
        self, rule: Permission | None, handler: Any
    ) -> Callable[[Request], Awaitable[Response]]:
        async def serve(request: Request) -> Response:
            visit = Visit(request, self)
            try:
                answer = await self._answer(visit, rule, handler)
            except Error as error:
                answer = _failure(error)
            except HTTPException as error:
                answer = _failure(Error("bad_request", error.detail), error.status_code)
            finally:
                await visit.form.close()
            response = await self._respond(visit, answer)
            response.headers.update(HEADERS)
            return response

        return serve

    async def _answer(self, visit: Visit, rule: Permission | None, handler: Any) -> Any:
        request, posted = visit.request, visit.request.method == "POST"
        host = request.headers.get("host", "")
        if not sessions.host_is_ours(host, self.settings.allowed_hosts):
            message = f"This dashboard is not served as {host}. Add it to PHASEBOARD_ALLOWED_HOSTS."
            return _failure(Error("unknown_host", message), 400)
        if posted and not sessions.comes_from_our_page(request):
            raise Forbidden("cross_site", "This form was not sent from the dashboard's own page.")
        if rule:
            digest = await sessions.token_digest(request)
            if not (caller := await tokens_of(request).caller(digest)):
                here = "" if posted else _address(request).removeprefix("/")
                return RedirectResponse(formats.url("sign-in", next=here and f"/{here}"), 303)
            visit.caller = caller
            rule.check(caller)
            if not posted and request.headers.get("accept") == "text/event-stream":
                events = self._stream(visit, handler, digest)
                return StreamingResponse(
                    events, headers={"X-Accel-Buffering": "no"}, media_type="text/event-stream"
                )
        if not posted:
            return await handler(visit, **request.path_params)
        visit.form = await request.form(max_files=2 if rule else 0, max_fields=MAX_FORM_FIELDS)
        try:
            return await handler(visit, **request.path_params)
        except Forbidden:
            raise
        except (Error, ValidationError) as error:
            return Done(message_of(error), failed=True)

    async def _respond(self, visit: Visit, answer: View | Done | Response) -> Response:
        request = visit.request
        if isinstance(answer, Response):
            return answer
        response: Response
        if isinstance(answer, Done):
            came_from = "/" + request.headers.get("referer", "").split("/", 3)[-1]
            response = RedirectResponse(answer.to or local(came_from), 303)
            said = self._notices.dumps([answer.notice[:MAX_NOTICE_CHARACTERS], answer.failed])
            sessions.set_cookie(request, response, "notice", said, 30)
            return response
        notice = None
        with suppress(BadData):
            notice = self._notices.loads(
                request.cookies.get(sessions.cookie_name(request, "notice"), "")
            )
        response = HTMLResponse(await self._draw(visit, answer, notice), answer.status)
        if notice:
            sessions.set_cookie(request, response, "notice", "", 0)
        return response

    async def _draw(self, visit: Visit, view: View, notice: object = None) -> str:
        frame = None
        if visit.may(READ):
            with suppress(Outage):
                frame = view.context.get("frame") or await overview.read(self.engine)
        shared = {"visit": visit, "frame": frame, "now": self.engine.board.now_ms()}
        template = self._templates.get_template(view.template)
        return template.render(shared | {"notice": notice} | view.context)

    async def _stream(self, visit: Visit, handler: Any, digest: str) -> AsyncIterator[bytes]:
        request, clock = visit.request, asyncio.get_running_loop().time
        anyone = replace(visit, caller=Caller("", visit.caller.role), fresh_id="")

        async def draw() -> str:
            try:
                view = await handler(anyone, **request.path_params)
            except Error as error:
                view = _failure(error)
            return await self._draw(anyone, view) if isinstance(view, View) else ""

        async def admitted() -> bool:
            with suppress(Outage):  # The page then shows nothing but that.
                return await tokens_of(request).caller(digest) is not None
            return True

        end = clock() + STREAM_SECONDS
        key = (_address(request), anyone.caller.role)
        async with aclosing(self._poller.watch(key, draw, admitted)) as events:
            async for event in events:
                yield event
                if clock() > end:
                    return


def local(address: str) -> str:
    """The address if it stays on this site. A browser reads "//x" and "/\\x" as another host."""
    ours = address.startswith("/") and address[1:2] not in ("/", "\\") and address.isprintable()
    return address if ours else "/"


def message_of(error: Error | ValidationError) -> str:
    return (error if isinstance(error, Error) else as_invalid(error)).message


def _failure(error: Error, status: int | None = None) -> View:
    status = status or wire.status_of(error)
    # An outage's own message names hosts and paths, and strangers can get this far.
    message = "The database does not answer." if error.code.startswith("database") else None
    context = {"heading": HTTPStatus(status).phrase, "message": message or error.message}
    return View("error.html", context, status)


def _address(request: Request) -> str:
    return f"{request.scope['path']}?{request.query_params}".removesuffix("?")


def _tidy(text: str) -> str:
    return text.replace("\0", "").strip()
