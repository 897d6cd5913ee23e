"""From a request to its response: the checks before a handler, and sending what it answers."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from http import HTTPStatus

import structlog
from itsdangerous import BadData, URLSafeSerializer
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse

from phaseboard.api import wire
from phaseboard.api.tokens import tokens_of
from phaseboard.contracts.errors import Error, Forbidden, Outage
from phaseboard.dashboard import formats, sessions, shell
from phaseboard.dashboard.live import Poller
from phaseboard.dashboard.site import Done, Handler, Site, View, Visit, message_of
from phaseboard.engine.access import Caller, Permission

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none';"
    " frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
MAX_FORM_FIELDS = 50_000  # a form may have several for each row of a long table
MAX_NOTICE_CHARACTERS = 600  # it travels in a cookie
# Streams end now and then, and the browser's next request shows that its session still stands.
STREAM_SECONDS = 300

log = structlog.get_logger()


class PageServer:
    def __init__(self, site: Site, stop: asyncio.Event) -> None:
        self._site = site
        self._poller = Poller(stop)
        self._notices = URLSafeSerializer(site.settings.token, salt="notice")

    def endpoint(
        self, permission: Permission | None, handler: Handler
    ) -> Callable[[Request], Awaitable[Response]]:
        async def serve(request: Request) -> Response:
            visit = Visit(request, self._site)
            try:
                response = await self._respond(visit, await self._try(visit, permission, handler))
            except Exception:
                log.exception("page_failed", path=request.scope["path"])
                failed = Error("internal_error", "This page failed. The server's log says why.")
                response = await self._respond(visit, _failure(failed, 500))
            response.headers.update(HEADERS)
            return response

        return serve

    async def _try(
        self, visit: Visit, permission: Permission | None, handler: Handler
    ) -> View | Done | Response:
        try:
            answer = await self._answer(visit, permission, handler)
        except Error as error:
            return _failure(error)
        except HTTPException as error:
            return _failure(Error("bad_request", error.detail), error.status_code)
        finally:
            await visit.form.close()
        if not isinstance(answer, View | Done | Response):
            raise TypeError(
                f"A page returns View, Done or a Response, not {type(answer).__name__}."
            )
        return answer

    async def _answer(
        self, visit: Visit, permission: Permission | None, handler: Handler
    ) -> View | Done | Response:
        request, posted = visit.request, visit.request.method == "POST"
        host = request.headers.get("host", "")
        if not sessions.host_is_ours(host, self._site.settings.allowed_hosts):
            message = f"This dashboard is not served as {host}. Add it to PHASEBOARD_ALLOWED_HOSTS."
            return _failure(Error("unknown_host", message), 400)
        if posted and not sessions.comes_from_our_page(request):
            raise Forbidden("cross_site", "This form was not sent from the dashboard's own page.")
        if permission:
            digest = await sessions.token_digest(request)
            if not (caller := await tokens_of(request).caller(digest)):
                here = "" if posted else _address(request).removeprefix("/")
                return RedirectResponse(formats.url("sign-in", next=here and f"/{here}"), 303)
            visit.caller = caller
            permission.check(caller)
            if not posted and request.headers.get("accept") == "text/event-stream":
                events = self._stream(visit, handler, digest)
                return StreamingResponse(
                    events, headers={"X-Accel-Buffering": "no"}, media_type="text/event-stream"
                )
        if not posted:
            return await handler(visit, **request.path_params)
        max_files = 2 if permission else 0
        visit.form = await request.form(max_files=max_files, max_fields=MAX_FORM_FIELDS)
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
            signed = self._notices.dumps([answer.notice[:MAX_NOTICE_CHARACTERS], answer.failed])
            sessions.set_cookie(request, response, "notice", signed, 30)
            return response
        notice = None
        with suppress(BadData):
            signed = request.cookies.get(sessions.cookie_name(request, "notice"), "")
            text, failed = self._notices.loads(signed)
            notice = Done(text, failed=failed)
        response = HTMLResponse(await shell.draw(visit, answer, notice), answer.status)
        if notice:
            sessions.set_cookie(request, response, "notice", "", 0)
        return response

    async def _stream(self, visit: Visit, handler: Handler, digest: str) -> AsyncIterator[bytes]:
        request, role, clock = visit.request, visit.caller.role, asyncio.get_running_loop().time

        async def draw() -> str:
            anyone = replace(visit, caller=Caller("", role), fresh_id="")
            try:
                view = await handler(anyone, **request.path_params)
            except Error as error:
                view = _failure(error)
            return await shell.draw(anyone, view) if isinstance(view, View) else ""

        async def admitted() -> bool:
            with suppress(Outage):  # The page stays open, and shows only that the database is away.
                return await tokens_of(request).caller(digest) is not None
            return True

        end = clock() + STREAM_SECONDS
        key = (_address(request), role)
        async with aclosing(self._poller.watch(key, draw, admitted)) as events:
            async for event in events:
                yield event
                if clock() > end:
                    return


def local(address: str) -> str:
    """The address if it stays on this site. A browser reads "//x" and "/\\x" as another host."""
    ours = address.startswith("/") and address[1:2] not in ("/", "\\") and address.isprintable()
    return address if ours else "/"


def _failure(error: Error, status: int | None = None) -> View:
    status = status or wire.status_of(error)
    # An outage's own message names hosts and paths, and strangers can get this far.
    message = "The database does not answer." if error.code.startswith("database") else None
    context = {"heading": HTTPStatus(status).phrase, "message": message or error.message}
    return View("error.html", context, status)


def _address(request: Request) -> str:
    return f"{request.scope['path']}?{request.query_params}".removesuffix("?")
