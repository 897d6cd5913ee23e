"""What an agent's process and the controller's do, from start to stop."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import structlog

from phaseboard.agents.worker import SLOTS, Worker
from phaseboard.blackboard.config import Config
from phaseboard.blackboard.controller import Controller, rest
from phaseboard.contracts.errors import Misconfigured, Outage, first_cause
from phaseboard.engine.app import App
from phaseboard.engine.engine import Engine

log = structlog.get_logger()


async def run_agent(app: App, config: Config, name: str, stop: asyncio.Event) -> None:
    # A plain agent holds one thread while its plain tool holds another. They start only on demand.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * SLOTS + 8))
    async with running(app, config) as engine:
        worker = Worker(engine, name)
        if await open_when_ready(engine, stop):
            await worker.run(stop)


async def run_controller(app: App, config: Config, stop: asyncio.Event) -> None:
    async with running(app, config) as engine:
        if await open_when_ready(engine, stop):
            await Controller(engine.board).run(stop)


@asynccontextmanager
async def running(app: App, config: Config) -> AsyncIterator[Engine]:
    engine = Engine(app, config)
    try:
        yield engine
    except* Misconfigured as group:
        raise first_cause(group) from None
    finally:
        await engine.close()


async def open_when_ready(engine: Engine, stop: asyncio.Event) -> bool:
    """Wait for Redis and SQL, which may start after us. False if told to stop first."""
    reported = ""
    while not stop.is_set():
        try:
            await engine.open()
            return True
        except Outage as outage:
            if reported != outage.code:
                log.warning("waiting_to_start", cause=outage.message)
            reported = outage.code
            await rest(0.1, stop)
    return False
