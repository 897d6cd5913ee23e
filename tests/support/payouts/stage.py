"""Plays a story on the real engine in a Simulation, and judges how it ended."""

import asyncio
import copy
import traceback
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock, patch

import sqlalchemy as sa
import structlog

from phaseboard.agents import worker
from phaseboard.blackboard import controller
from phaseboard.blackboard.config import Config
from phaseboard.blackboard.partition import Partition
from phaseboard.engine.engine import Engine
from phaseboard.storage import schema
from phaseboard.storage.database import Database
from phaseboard.storage.redis_server import RedisServer
from tests.support.payouts.play import Play
from tests.support.payouts.tools import transfers
from tests.support.simulation import Simulation

LEASE_SECONDS = 2
AUDIT_KEY = b"a key for stories"
# A slow archive leaves more for a lost Redis to take with it.
ROUNDS = {"TIMER_SECONDS": 0.25, "ARCHIVE_SECONDS": 2, "SWEEP_SECONDS": 2, "PATROL_SECONDS": 30}


@dataclass
class Outcome:
    findings: dict
    seen: dict
    # All that happened, in order.
    lines: list

    def report(self, story):
        found = [f"{rule}: {'; '.join(some[:3])}" for rule, some in sorted(self.findings.items())]
        again = f"python -m bench.stories --replay '{story.as_json()}'"
        return "\n".join([*self.lines, *found, f"Seed {story.seed}. To play it again:", again])


class Stage:
    """A Redis and a database, which each story finds empty. Without a URL it is SQLite."""

    def __init__(self, database_url=None):
        self._database_url = database_url

    def __enter__(self):
        with ExitStack() as stack:
            # No story cuts the power, so its stores may as well be in memory.
            memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="phaseboard-", dir=memory)))
            redis_url = stack.enter_context(RedisServer(folder)).url
            database_url = self._database_url or f"sqlite:///{folder / 'stories.db'}"
            self.config = Config(redis_url, database_url, AUDIT_KEY, lease_seconds=LEASE_SECONDS)
            self.database = stack.enter_context(closing(Database(database_url)))
            self.database.alter(schema.migrate, [])
            self.database.alter(transfers.create)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def play(self, story):
        self.database.alter(_empty)
        with (
            _own_logging(),
            Simulation(story.seed, self.config.redis_url) as simulation,
            patch.multiple(controller, **ROUNDS),
            patch.multiple(worker, renewing=_renewing, Thread=Mock(), TICK_SECONDS=0.2),
            patch.object(controller.Controller, "_place", _place_in_order),
            patch.object(Engine, "_migrate"),
        ):
            play = Play(story, simulation, self)
            structlog.configure(processors=[play.hear_log])
            try:
                play.run()
            except Exception:
                play.findings["0 raised"].append(traceback.format_exc())
            finally:
                for engine in play.engines:
                    engine.database.close()
                    engine.seal.close()
            # What the simulation's end adds to them is no part of the story.
            return Outcome(copy.deepcopy(dict(play.findings)), play.seen, play.narrate())


@contextmanager
def _own_logging():
    before = structlog.get_config()
    structlog.configure(cache_logger_on_first_use=False)
    try:
        yield
    finally:
        structlog.configure(**before)


@contextmanager
def _renewing(config, renew):
    """A worker renews its leases on a thread with a real clock. Here a task does."""
    again = partial(renew, Partition(config.redis_url, 0, config.lease_seconds))
    task = asyncio.create_task(controller.repeat(again, config.lease_seconds / 3, asyncio.Event()))
    try:
        yield
    finally:
        task.cancel()


def _place_in_order(self, groups, rest_seconds, place=controller.Controller._place):
    """The order of a set differs from process to process."""
    return place(self, sorted(groups), rest_seconds)


def _empty(conn):
    for name in sa.inspect(conn).get_table_names():
        if "alembic" not in name:
            conn.exec_driver_sql(f'DELETE FROM "{name}"')
