"""SQL and the audit key, for commands that work whether or not the system runs."""

import asyncio
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from phaseboard.blackboard import tables, verification
from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.config import Config
from phaseboard.cli.context import Setup
from phaseboard.cli.output import warn
from phaseboard.contracts.errors import Misconfigured, Outage
from phaseboard.storage import schema
from phaseboard.storage.database import Database

KEY_FILE = "audit.key"


def sqlite_url(file: Path) -> str:
    return sa.URL.create("sqlite", database=str(file)).render_as_string()


def key_in_folder(setup: Setup) -> str | None:
    """Unlike a server, these commands never make one."""
    return setup.folder.secret(KEY_FILE) if (setup.folder.path / KEY_FILE).exists() else None


def audit_key(setup: Setup) -> bytes:
    if not (key := setup.values.get("audit_key") or key_in_folder(setup)):
        message = f"{setup.folder} has no {KEY_FILE}. Set PHASEBOARD_AUDIT_KEY."
        raise Misconfigured("audit_key", message)
    return key.encode()


@contextmanager
def snapshot(setup: Setup, *, any_format: bool = False) -> Iterator[sa.Connection]:
    """One view of SQL, with all that a running Redis had to tell it."""
    url = setup.values.get("database_url") or sqlite_url(setup.folder.database)
    with closing(Database(url)) as database:
        file = database.engine.url.database
        if database.sqlite and not Path(str(file)).is_file():
            raise Misconfigured(
                "no_data",
                f"There is no database at {file}. Name the data folder with --data, or set"
                " PHASEBOARD_DATABASE_URL.",
            )
        with database.connect() as conn:
            current = _is_current(conn, any_format)
            verification.require_key(conn, secret := audit_key(setup))
            partitions = len(conn.execute(sa.select(tables.partitions.c.partition)).all())
        if current and "redis_url" in setup.values:
            config = Config(setup.values["redis_url"], url, secret, partitions or 1)
            asyncio.run(_catch_up(config))
        with database.snapshot() as conn:
            yield conn


def _is_current(conn: sa.Connection, any_format: bool) -> bool:
    stored, newest = schema.revision(conn), schema.REVISIONS[-1]
    if stored is None:
        raise Misconfigured("no_data", "phaseboard has never run on this database.")
    if stored not in schema.REVISIONS:
        message = f"The database has format {stored}, which is newer. Upgrade phaseboard."
        raise Misconfigured("newer_data", message)
    if stored != newest and not any_format:
        message = f"The database has the older format {stored}. Start phaseboard to upgrade it."
        raise Misconfigured("older_data", message)
    return stored == newest


async def _catch_up(config: Config) -> None:
    board = Blackboard(config)
    try:
        await board.catch_up()
    except Outage as outage:
        warn(f"{outage.message} Going on with what SQL holds, which may lack the latest steps.")
    finally:
        await board.close()
