"""Adds the pages to the HTTP service."""

import asyncio
from mimetypes import guess_type

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import request_response
from starlette.types import Receive, Scope, Send

from phaseboard.api.access import TOKEN_PATHS
from phaseboard.contracts.errors import NotFound
from phaseboard.dashboard import admin, board, cases, inbox, signing_in, webhooks
from phaseboard.dashboard.site import Pages, Site, View, Visit

PAGES = [signing_in.pages, board.pages, cases.pages, inbox.pages, admin.pages, webhooks.pages]


def mount(api: FastAPI, stop: asyncio.Event | None = None) -> None:
    """Open pages let go of their connections once `stop` is set."""
    site = Site(api.state.engine, api.state.settings, stop or asyncio.Event())
    api.router.routes += site.routes([*PAGES, *site.engine.app.parts(Pages)])

    async def asset(request: Request) -> Response:
        if (name := request.path_params["name"]) not in site.assets:
            return Response(status_code=404)
        # Pages ask for an edition, so a browser may keep what it has.
        headers = {"Cache-Control": "max-age=31536000", "X-Content-Type-Options": "nosniff"}
        return Response(site.assets[name], headers=headers, media_type=guess_type(name)[0])

    api.add_route("/static/{name}", asset, include_in_schema=False)
    for_programs, for_people = api.router.default, request_response(site.endpoint(None, _missing))

    async def nowhere(scope: Scope, receive: Receive, send: Send) -> None:
        browsing = b"text/html" in dict(scope["headers"]).get(b"accept", b"")
        page = (
            browsing and scope.get("method") == "GET" and not scope["path"].startswith(TOKEN_PATHS)
        )
        await (for_people if page else for_programs)(scope, receive, send)

    api.router.default = nowhere


async def _missing(_: Visit) -> View:
    raise NotFound("not_found", "There is no page at this address.")
