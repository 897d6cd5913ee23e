"""The SQL engine: durable transactions on SQLite or PostgreSQL, run off the event loop."""

import asyncio
import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import msgspec
import sqlalchemy as sa

from phaseboard.contracts.errors import Misconfigured, Outage

T = TypeVar("T")
P = ParamSpec("P")

CONNECTIONS = 6
# Two writers that insert one key, or deadlock, both succeed when the loser starts again.
RACE_TRIES = 5
_RACES = {"23505", "40001", "40P01"}
_OLDEST_SQLITE = (3, 35)  # the first with RETURNING

_SQLITE = (
    "PRAGMA journal_mode=WAL",
    "PRAGMA synchronous=FULL",
    "PRAGMA foreign_keys=ON",
    "PRAGMA secure_delete=ON",
    "PRAGMA wal_autocheckpoint=4000",
)
_POSTGRES = (
    # A frozen process must not keep its row locks for longer than it would keep a lease.
    "SET idle_in_transaction_session_timeout = '10s'",
    # A plan prepared while a table was small would go on scanning it as it grows.
    "SET enable_seqscan = off",
    "SET jit = off",
    "SELECT set_config('synchronous_commit', 'on', false)"
    " WHERE current_setting('synchronous_commit') = 'off'",
)


class Rider(Protocol):
    """Rows that go with whatever transaction is made while it is the `RIDER`."""

    def write(self, conn: sa.Connection) -> None: ...
    def committed(self) -> None: ...


RIDER: ContextVar[Rider | None] = ContextVar("rider", default=None)


class Database:
    """The SQL database that phaseboard and every App share. A tool gets it by `call.use(Database)`.

        def pay(conn, claim_id):
            conn.execute(claims.update().filter_by(id=claim_id).values(paid=True))

        await call.use(Database).write(pay, "c7")

    `conn` is a SQLAlchemy connection. While the database is down, each method raises Outage.
    """

    def __init__(self, url: str) -> None:
        self.engine = _engine(url)
        self.sqlite = self.engine.name == "sqlite"
        self._threads = ThreadPoolExecutor(CONNECTIONS, thread_name_prefix="sql-read")
        # Writers wait for locks, and must not use up the readers' threads meanwhile.
        self._writers = ThreadPoolExecutor(CONNECTIONS, thread_name_prefix="sql-write")
        sa.event.listen(self.engine, "connect", self._configure)

    async def write(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work` in one transaction. It runs again if it loses a race."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(
            self._writers, copy_context().run, lambda: self.transact(work, *args, **kwargs)
        )

    async def read(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work` outside a transaction: each statement sees what is committed by then."""

        def run() -> T:
            with self.connect() as conn:
                return work(conn, *args, **kwargs)

        return await asyncio.get_running_loop().run_in_executor(self._threads, run)

    def transact(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `write`, for code that is not async: it runs on the caller's thread."""
        tries, rider = 0, RIDER.get()
        while True:
            try:
                with self._turn(), self._begin("IMMEDIATE" if self.sqlite else "") as conn:
                    result = work(conn, *args, **kwargs)
                    if rider:
                        rider.write(conn)
                if rider:
                    rider.committed()
                return result
            except sa.exc.DBAPIError as error:
                if getattr(error.orig, "sqlstate", None) not in _RACES:
                    raise
                if (tries := tries + 1) == RACE_TRIES:
                    raise Outage("database_busy", "SQL writers keep colliding.") from error

    def alter(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `transact`, for migrations: SQLite does not enforce foreign keys meanwhile.

        SQLite alters a table by copying it and dropping the old one, which would otherwise
        delete the rows that refer to it.
        """
        if not self.sqlite:
            return self.transact(work, *args, **kwargs)
        with self._turn(), self.connect() as conn:
            execute(conn, "PRAGMA foreign_keys=OFF")  # which has no effect within a transaction
            try:
                with conn.begin():
                    execute(conn, "BEGIN IMMEDIATE")
                    return work(conn, *args, **kwargs)
            finally:
                execute(conn, "PRAGMA foreign_keys=ON")

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """One consistent view for a long read, which holds up no writer. It blocks its thread.

        with database.snapshot() as conn: ...
        """
        with self._begin("" if self.sqlite else "ISOLATION LEVEL REPEATABLE READ") as conn:
            if not self.sqlite:
                conn.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
                conn.exec_driver_sql("SET LOCAL enable_seqscan = on")
            yield conn

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """Like `read`, for code that is not async: `with database.connect() as conn`."""
        try:
            with self.engine.connect() as conn:
                yield conn
        except sa.exc.TimeoutError as error:
            raise Outage("database_busy", "Every SQL connection is in use.") from error
        except sa.exc.DBAPIError as error:
            if _is_outage(error):
                cause = str(error.orig).partition("\n")[0]
                raise Outage("database_down", f"The database does not answer: {cause}") from error
            raise

    def close(self) -> None:
        """Let go of its connections and threads. The engine does this for the one that it gives."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._writers.shutdown(wait=False, cancel_futures=True)
        self.engine.dispose()

    @contextmanager
    def _begin(self, mode: str) -> Iterator[sa.Connection]:
        # The drivers are in autocommit, so a lone read costs one round trip and DDL is atomic.
        with self.connect() as conn, conn.begin():
            execute(conn, f"BEGIN {mode}")
            yield conn

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """SQLite's writers queue on a file lock: its own busy handler sleeps and starves some."""
        if not self.sqlite:
            yield
            return
        try:
            lock = os.open(f"{self.engine.url.database}-turn", os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise Outage("database_down", f"The database cannot be opened: {error}") from error
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)

    def _configure(self, driver: Any, _: object) -> None:
        for statement in _SQLITE if self.sqlite else _POSTGRES:
            driver.execute(statement)


def execute(conn: sa.Connection, statement: str, *parameters: str) -> list[Any]:
    """Run SQL text straight on the driver. SQLAlchemy's own path costs more than most take."""
    dbapi, driver = conn.dialect.loaded_dbapi, conn.connection.driver_connection
    assert driver
    try:
        cursor = driver.execute(statement, parameters)
        answered = cursor.description if conn.dialect.name == "sqlite" else cursor.pgresult.nfields
        return list(cursor.fetchall()) if answered else []
    except dbapi.Error as error:
        if lost := conn.dialect.is_disconnect(error, conn.connection, None):
            conn.invalidate()
            conn.engine.dispose()  # its other connections went with the same restart
        raise sa.exc.DBAPIError.instance(
            statement, None, error, dbapi.Error, connection_invalidated=lost
        ) from error


def is_passing(error: sa.exc.DBAPIError) -> bool:
    """Whether it is an outage or a deadlock, and so no fault of the statement."""
    return _is_outage(error) or (getattr(error.orig, "sqlstate", None) or "").startswith("40")


def _engine(url: str) -> sa.Engine:
    try:
        parsed = sa.make_url(url.replace("postgres://", "postgresql://", 1))
    except sa.exc.ArgumentError:
        raise Misconfigured("database_url", "The database URL cannot be read.") from None
    connect: dict[str, Any]
    if parsed.get_backend_name() == "postgresql":
        parsed = parsed.set(drivername="postgresql+psycopg")
        connect = {"autocommit": True, "connect_timeout": 5, "tcp_user_timeout": 15_000}
    elif parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:"):
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise Misconfigured(
                "sqlite_version",
                f"SQLite {sqlite3.sqlite_version} is too old: phaseboard needs 3.35 or later. "
                "Use a Python with a newer SQLite, or PostgreSQL.",
            )
        connect = {"isolation_level": None, "timeout": 30}
    else:
        message = "The database URL must be postgresql://… or sqlite:///FILE."
        raise Misconfigured("database_url", message)
    try:
        return sa.create_engine(
            parsed,
            connect_args=connect,
            pool_size=CONNECTIONS,
            max_overflow=2 * CONNECTIONS,
            pool_use_lifo=True,
            hide_parameters=True,  # errors reach logs, and parameters hold personal data
            json_deserializer=msgspec.json.decode,
        )
    except ImportError:
        message = "PostgreSQL needs the 'postgres' extra of phaseboard, which is not installed."
        raise Misconfigured("missing_extra", message) from None


def _is_outage(error: sa.exc.DBAPIError) -> bool:
    state = getattr(error.orig, "sqlstate", None) or ""
    if error.connection_invalidated or state in ("25P03", "25006"):  # timed out, or a replica
        return True
    # Both drivers also file faults of the statement itself under OperationalError.
    ours = state.startswith(("54", "40")) or getattr(error.orig, "sqlite_errorcode", 0) == 1
    return isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError) and not ours
