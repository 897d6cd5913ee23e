"""A process's tools, and how each is run: alone, in a batch, or from the cache."""

import asyncio
from collections.abc import Awaitable, Mapping
from functools import partial
from typing import Any

from phaseboard.blackboard.batching import Batcher
from phaseboard.contracts.errors import Outage
from phaseboard.tools.call import Call, Resources
from phaseboard.tools.tool import Tool

CACHE_ENTRIES = 4096
CACHE_ENTRY_BYTES = 16_000


class Toolbox:
    def __init__(self, tools: Mapping[str, Tool[Any, Any]], resources: Resources) -> None:
        self.tools = tools
        self.resources = resources
        # Tests that start no `phaseboard jobs` switch this off, and isolated tools run here.
        self.isolating = True
        self._batchers = {
            name: Batcher[Call, Any](partial(_in_time, tool))
            for name, tool in tools.items()
            if tool.batch
        }
        self._cache: dict[tuple[str, int, bytes], bytes] = {}

    def run(self, tool: Tool[Any, Any], call: Call) -> Awaitable[Any]:
        return self._batchers[tool.name](call) if tool.batch else _in_time(tool, call)

    def recall(self, tool: Tool[Any, Any], arguments: bytes) -> bytes | None:
        key = (tool.name, tool.version, arguments)
        if (output := self._cache.pop(key, None)) is not None:
            self._cache[key] = output
        return output

    def keep(self, tool: Tool[Any, Any], arguments: bytes, output: bytes) -> None:
        if len(arguments) + len(output) <= CACHE_ENTRY_BYTES:
            self._cache[tool.name, tool.version, arguments] = output
            if len(self._cache) > CACHE_ENTRIES:
                del self._cache[next(iter(self._cache))]

    def close(self) -> None:
        for batcher in self._batchers.values():
            batcher.close()


async def _in_time(tool: Tool[Any, Any], work: Call | list[Call]) -> Any:
    seconds = tool.timeout.total_seconds()
    try:
        async with asyncio.timeout(seconds) as limit:
            return await tool.run(work)
    except TimeoutError:
        if not limit.expired():
            raise
        message = f"{tool.name} gave no answer in {seconds:g} s."
        # A local tool is only ever slow because the database is.
        raise (Outage("database_busy", message) if tool.local else TimeoutError(message)) from None
