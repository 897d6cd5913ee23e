"""Adds the pages to the HTTP service."""

import asyncio
from mimetypes import guess_type
from pathlib import Path
from urllib.parse import unquote

import jinja2
from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, request_response
from starlette.types import Receive, Scope, Send

from phaseboard.api.access import TOKEN_PATHS
from phaseboard.contracts.errors import NotFound
from phaseboard.dashboard import admin, board, calls, cases, inbox, panels, signing_in, webhooks
from phaseboard.dashboard.assets import Assets, StaticFiles
from phaseboard.dashboard.display import Displays
from phaseboard.dashboard.environment import create_environment
from phaseboard.dashboard.navigation import NavLink, by_group
from phaseboard.dashboard.serving import PageServer
from phaseboard.dashboard.site import Pages, Site, View, Visit
from phaseboard.engine.app import App
from phaseboard.engine.controls import list_controls
from phaseboard.engine.tokens import list_tokens
from phaseboard.jobs.webhooks import list_webhooks

PAGES = [
    signing_in.pages,
    board.pages,
    cases.pages,
    inbox.pages,
    calls.pages,
    admin.pages,
    webhooks.pages,
]
LINKS = [
    NavLink("Controls", "/controls", list_controls, icon="switch", group="System"),
    NavLink("Webhooks", "/webhooks", list_webhooks, icon="send", group="System"),
    NavLink("People", "/people", list_tokens, icon="key", group="System"),
]


def mount(api: FastAPI, stop: asyncio.Event | None = None) -> None:
    """Open pages let go of their connections once `stop` is set."""
    app: App = api.state.engine.app
    links = by_group([*app.parts(NavLink), *LINKS])
    site = Site(api.state.engine, api.state.settings, links, *assemble(app))
    server = PageServer(site, stop or asyncio.Event())
    api.router.routes += [
        Route(path, server.endpoint(permission, handler), methods=[method], include_in_schema=False)
        for pages in (*PAGES, *app.parts(Pages))
        for method, path, permission, handler in pages.handlers
    ]

    async def static_file(request: Request) -> Response:
        if (name := unquote(request.path_params["name"])) not in site.static.contents:
            return Response(status_code=404)
        headers = {"Cache-Control": "max-age=31536000", "X-Content-Type-Options": "nosniff"}
        return Response(site.static.contents[name], headers=headers, media_type=guess_type(name)[0])

    api.add_route("/static/{name:path}", static_file, include_in_schema=False)
    for_programs, for_people = api.router.default, request_response(server.endpoint(None, _missing))

    async def not_found(scope: Scope, receive: Receive, send: Send) -> None:
        browsing = b"text/html" in dict(scope["headers"]).get(b"accept", b"")
        page = (
            browsing and scope.get("method") == "GET" and not scope["path"].startswith(TOKEN_PATHS)
        )
        await (for_people if page else for_programs)(scope, receive, send)

    api.router.default = not_found


def assemble(app: App) -> tuple[Displays, StaticFiles, jinja2.Environment]:
    """Raises Misconfigured if what the App adds to the pages does not fit. It needs no server."""
    assets = [Assets(Path(__file__).parent), *app.parts(Assets)]
    displays, static = Displays(app), StaticFiles(assets)
    templates = create_environment(assets, static, displays.time_zone)
    panels.check(app, templates)
    return displays, static, templates


async def _missing(_: Visit) -> View:
    raise NotFound("not_found", "There is no page at this address.")
