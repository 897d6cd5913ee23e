"""Refuses an App whose parts clash or cannot work, before any server is started with it."""

import re
from collections.abc import Iterator

from fastapi.routing import APIRoute
from starlette.routing import compile_path

from phaseboard.api.app import ROUTERS
from phaseboard.api.wire import Routes
from phaseboard.contracts.errors import Misconfigured
from phaseboard.dashboard.app import PAGES, assemble
from phaseboard.dashboard.site import Pages
from phaseboard.engine.app import App
from phaseboard.jobs.builtin import kinds_of
from phaseboard.jobs.events import EventCatalog
from phaseboard.storage.app_schemas import Schema, by_name


def check_parts(app: App) -> None:
    """Each server builds its own view of the parts, and building it is what refuses them."""
    kinds_of(app)
    EventCatalog(app)
    by_name(app.parts(Schema))
    assemble(app)
    _require_reachable(app)


def _require_reachable(app: App) -> None:
    earlier: list[tuple[str, str, re.Pattern[str]]] = []
    for method, path in _paths(app):
        example = re.sub(r"\{.*?\}", "?", path)  # which no fixed segment equals
        for other_method, other, pattern in earlier:
            if other_method == method and pattern.match(example):
                raise Misconfigured(
                    "invalid_app",
                    f"{method} {path} would never be reached, because {method} {other} is tried "
                    "first. Give one of them another path.",
                )
        earlier.append((method, path, compile_path(path)[0]))


def _paths(app: App) -> Iterator[tuple[str, str]]:
    """In the order in which the server tries them."""
    for router in (*app.parts(Routes), *ROUTERS):
        for route in router.routes:
            if isinstance(route, APIRoute):
                yield from ((method, route.path) for method in route.methods or ())
    for pages in (*PAGES, *app.parts(Pages)):
        yield from ((page.method, page.path) for page in pages.handlers)
