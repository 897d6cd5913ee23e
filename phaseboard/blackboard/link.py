"""The connection to the Redis that holds one partition, and the Lua scripts that run on it."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from redis import exceptions as failures

from phaseboard.blackboard.node import TIMEOUT_SECONDS, Command, Node
from phaseboard.contracts.errors import Misconfigured, Outage

_LUA = Path(__file__).parent / "lua"
_CHANGE_CASES = {"create", "claim", "commit", "renew", "timers", "signal", "unsettled"}
# Only new cases are refused when memory is full, so that a full Redis can still drain.
_FLAGS = {"create": "", "read": "no-writes", "log": "no-writes", "census": "no-writes"}
_PASSING = ("BOARDLOST", "BUSY", "MISCONF", "NOREPLICAS", "UNBLOCKED", "OOM")


class Link:
    """On Redis Cluster it follows the partition from node to node. One server never redirects."""

    def __init__(self, urls: str, partition: int) -> None:
        self.prefix = f"phaseboard:{{{partition}}}:"
        self.meta_key = f"{self.prefix}meta"
        self._seeds = [url.strip() for url in urls.split(",")]
        self._node = Node(self._seeds[0])
        self._clock = (time.time() * 1000, time.monotonic())

    def now_ms(self) -> int:
        """Redis's time, carried forward from its last answer. This machine's may be wrong."""
        then_ms, then = self._clock
        return int(then_ms + (time.monotonic() - then) * 1000)

    async def run(self, script: str, args: object, *, after: Command | None = None) -> list[Any]:
        """Run a script, straight after the blocking command `after` if there is one."""
        source, digest = _script(script)
        rest = (1, self.meta_key, msgspec.msgpack.encode(args))
        try:
            command = ("EVALSHA", digest, *rest)
            answer = await (self.send(after, command) if after else self.send(command))
        except failures.NoScriptError:
            answer = await self.send(("EVAL", source, *rest))
        self._clock = (answer[0], time.monotonic())
        return list(answer[1:])

    async def send(self, *commands: Command) -> Any:
        """The last command's answer. Nothing is sent twice unless Redis said it did not run it."""
        for _ in range(3):
            node = self._node
            try:
                return await node.exchange(commands)
            except failures.MovedError as moved:
                await self._replace(node, self._seeds[0], host=moved.host, port=moved.port)
            except (failures.AuthenticationError, failures.NoPermissionError) as error:
                raise Misconfigured("redis_login", f"Redis refused us: {error}") from None
            except (failures.RedisError, OSError) as error:
                raise await self._explain(node, error) from error
        raise Outage("redis_down", "Redis Cluster keeps redirecting.")

    async def listen(self, channel: str) -> AsyncIterator[str]:
        """Yields "" once subscribed, then each message."""
        node = self._node
        connection = node.connection()
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await connection.send_command("SUBSCRIBE", self.prefix + channel)
            while True:
                message = await connection.read_response(timeout=TIMEOUT_SECONDS)
                if message is None:
                    await connection.send_command("PING")  # finds a connection that died quietly
                elif message[0] != "pong":
                    yield message[2] if message[0] == "message" else ""
        except (failures.RedisError, OSError) as error:
            raise await self._explain(node, error) from error
        finally:
            await connection.disconnect(nowait=True)

    async def close(self) -> None:
        await self._node.close()

    async def _explain(self, node: Node, error: Exception) -> Exception:
        if type(error) in (failures.ResponseError, failures.NoScriptError):
            if not str(error).startswith(_PASSING):
                return type(error)(*error.args)
        elif not isinstance(error, failures.OutOfMemoryError) and node is self._node:
            self._seeds.append(self._seeds.pop(0))
            await self._replace(node, self._seeds[0])
        return Outage("redis_down", f"Redis cannot serve the board: {str(error) or 'no answer'}")

    async def _replace(self, old: Node, url: str, **address: Any) -> None:
        if old is self._node:
            self._node = Node(url, **address)
        await old.close()


@cache
def _script(name: str) -> tuple[str, str]:
    flags = _FLAGS.get(name, "allow-oom")
    parts = ["prelude", "cases", name] if name in _CHANGE_CASES else ["prelude", name]
    source = f"#!lua{flags and ' flags='}{flags}\n"
    source += "".join((_LUA / f"{part}.lua").read_text(encoding="utf-8") for part in parts)
    return source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
