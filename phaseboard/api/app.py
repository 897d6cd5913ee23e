"""The HTTP service for one App."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import sqlalchemy as sa
from fastapi import FastAPI, Response

from phaseboard.agents.processes import open_when_ready
from phaseboard.agents.unattended import ROUND_SECONDS, settle_unattended
from phaseboard.api import (
    approvals,
    cases,
    controls,
    discrepancies,
    erasure,
    jobs,
    metrics,
    remote,
    tokens,
    webhooks,
    wire,
)
from phaseboard.api.access import Admission, UploadPath
from phaseboard.api.settings import ApiSettings
from phaseboard.blackboard.config import Config
from phaseboard.blackboard.controller import repeat
from phaseboard.contracts.errors import Outage
from phaseboard.engine.app import App
from phaseboard.engine.engine import Engine
from phaseboard.engine.tokens import Tokens

HEALTH_SECONDS = 3

ROUTERS = [
    cases.router,
    approvals.router,
    discrepancies.router,
    tokens.router,
    webhooks.router,
    jobs.router,
    remote.router,
    remote.mcp_router,
    controls.router,
    erasure.router,
    metrics.router,
]


def create_api(
    app: App, config: Config, settings: ApiSettings, stop: asyncio.Event | None = None
) -> FastAPI:
    """Its lifespan waits for Redis and SQL, unless `stop` is set."""
    engine = Engine(app, config)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        ended = asyncio.Event()
        try:
            if not await open_when_ready(engine, stop or asyncio.Event()):
                ended.set()
            settling = asyncio.create_task(
                repeat(partial(settle_unattended, engine), ROUND_SECONDS, ended)
            )
            try:
                yield
            finally:
                ended.set()
                await settling
        finally:
            await engine.close()

    # The interactive pages would load scripts from another host.
    api = FastAPI(
        title="phaseboard",
        version="1",
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=wire.problems(),
    )
    api.state.engine, api.state.settings = engine, settings
    api.state.tokens = Tokens(engine, settings.token)
    api.add_middleware(
        Admission,
        tokens=api.state.tokens,
        rate_limit=settings.rate_limit,
        uploads=app.parts(UploadPath),
    )
    wire.answer_errors(api)
    # Routes are tried in order, and an App's own are its busiest.
    for router in (*app.parts(wire.Routes), *ROUTERS):
        api.router.routes += router.routes  # include_router would build each of them again

    @api.get("/healthz", tags=["operations"], responses={503: {"description": "Not healthy."}})
    async def health() -> Response:
        try:
            async with asyncio.timeout(HEALTH_SECONDS):
                await engine.board.census()
                await engine.database.read(lambda conn: conn.scalar(sa.select(1)))
        except Outage as outage:  # anyone may ask, and the cause names hosts and paths
            return wire.problem(503, outage.code, "Redis or the database is not available.")
        except TimeoutError:
            return wire.problem(503, "no_answer", "Redis or the database does not answer.")
        return wire.JsonResponse({"status": "ok"})

    return api
