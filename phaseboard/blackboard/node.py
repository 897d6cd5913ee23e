"""Connections to one Redis server.

redis-py's own pool, timeouts and packing cost more than a whole script does, on every hop of
every case. So this keeps only its connections and its parser.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from hiredis import pack_command
from redis import exceptions as failures
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection

from phaseboard.contracts.errors import Misconfigured

Command = tuple[str | bytes | int, ...]

TIMEOUT_SECONDS = 10
IDLE_LIMIT = 16
# A timer that is later than this shows that the event loop was blocked.
LATE_SECONDS = 0.25


class _AnswerTimeout:
    """Like `asyncio.timeout`, but after a blocked event loop it lets the answer be read first."""

    async def __aenter__(self) -> None:
        self._limit = await asyncio.timeout(None).__aenter__()
        self._wait(TIMEOUT_SECONDS)

    async def __aexit__(self, *failure: Any) -> None:
        self._timer.cancel()
        await self._limit.__aexit__(*failure)

    def _wait(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        self._timer = asyncio.get_running_loop().call_later(seconds, self._expire, due)

    def _expire(self, due: float) -> None:
        if time.monotonic() - due > LATE_SECONDS:
            self._wait(1)
        else:
            self._limit.reschedule(0)


class Node:
    def __init__(self, url: str, **address: Any) -> None:
        try:
            self._factory = ConnectionPool.from_url(
                url,
                protocol=2,
                decode_responses=True,
                encoding_errors="replace",  # one damaged case must not spoil its whole batch
                socket_timeout=None,
                socket_connect_timeout=2,
            )
        except ValueError as error:
            raise Misconfigured("redis_url", f"The Redis URL cannot be read: {error}") from None
        self._factory.connection_kwargs.update(address)
        self._idle: list[AbstractConnection] = []
        self._closed = False

    def connection(self) -> AbstractConnection:
        made: AbstractConnection = self._factory.make_connection()  # type: ignore[no-untyped-call]
        return made

    async def exchange(self, commands: Sequence[Command]) -> Any:
        """Send the commands together, once, and return the last one's answer."""
        connection = await self._take()
        packed, answer = b"".join(map(pack_command, commands)), None  # type: ignore[arg-type]
        try:
            async with _AnswerTimeout():
                await connection.send_packed_command(packed, check_health=False)
                for _ in commands:
                    try:
                        answer = await connection.read_response()
                    except failures.ResponseError as error:
                        answer = error
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        if self._closed or len(self._idle) >= IDLE_LIMIT:
            await connection.disconnect(nowait=True)
        else:
            self._idle.append(connection)
        if isinstance(answer, failures.ResponseError):
            raise answer
        return answer

    async def close(self) -> None:
        """Connections in use close when their exchange ends."""
        self._closed = True
        while self._idle:
            await self._idle.pop().disconnect(nowait=True)

    async def _take(self) -> AbstractConnection:
        while self._idle:
            connection = self._idle.pop()
            try:
                if not await connection.can_read():  # as one that the server has closed can be
                    return connection
            except (failures.RedisError, OSError):
                pass
            await connection.disconnect(nowait=True)
        return self.connection()
