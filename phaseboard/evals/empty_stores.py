"""An engine for trying an agent out when no system runs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from secrets import token_bytes
from tempfile import TemporaryDirectory

from phaseboard.blackboard.config import Config
from phaseboard.engine.app import App
from phaseboard.engine.engine import Engine
from phaseboard.storage.redis_server import RedisServer


@asynccontextmanager
async def empty_engine(app: App) -> AsyncIterator[Engine]:
    """An open engine on a new Redis and SQLite, which are gone afterwards."""
    with TemporaryDirectory(prefix="phaseboard-") as name, RedisServer(Path(name)) as redis:
        config = Config(redis.url, f"sqlite:///{Path(name, 'board.db')}", token_bytes(32))
        async with Engine(app, config) as engine:
            yield engine
