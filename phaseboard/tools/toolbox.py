"""A process's tools, and how each is run: alone, in a batch, or from the cache."""

import asyncio
from collections.abc import Awaitable, Coroutine, Mapping
from datetime import timedelta
from functools import cached_property, partial
from typing import Any, TypeVar

from phaseboard.blackboard.batching import Batcher
from phaseboard.blackboard.board import Blackboard
from phaseboard.contracts.errors import Outage
from phaseboard.contracts.sealing import Seal
from phaseboard.tools import local
from phaseboard.tools.call import Call, Resources
from phaseboard.tools.ledger import Ledger
from phaseboard.tools.pacer import Pacer
from phaseboard.tools.threads import is_async, is_played_here, on_loop
from phaseboard.tools.timeouts import TimedOut, Timeouts
from phaseboard.tools.tool import Tool

T = TypeVar("T")

CACHE_ENTRIES = 4096
CACHE_ENTRY_BYTES = 16_000


class Toolbox:
    def __init__(self, tools: Mapping[str, Tool[Any, Any]], resources: Resources) -> None:
        self.tools = tools
        self.resources = resources
        # Tests that start no `phaseboard jobs` switch this off, and isolated tools run here.
        self.isolating = True
        # Its process is stopping, so no try may begin.
        self.draining = False
        # Calls that nobody need await: a remote agent's, and those that outlasted their timeouts.
        self.background: set[asyncio.Task[Any]] = set()
        self.plain = {name for name, tool in tools.items() if not is_async(tool.function)}
        self.local = {name for name, tool in tools.items() if tool.local}
        self._batchers = {
            name: Batcher[Call, Any](partial(self._in_time, tool))
            for name, tool in tools.items()
            if tool.batch
        }
        self._timeouts = {
            name: Timeouts(tool.timeout.total_seconds()) for name, tool in tools.items()
        }
        self._cache: dict[tuple[str, int, str], str] = {}

    @cached_property
    def board(self) -> Blackboard:
        return self.resources.use(Blackboard)

    @cached_property
    def seal(self) -> Seal:
        return self.resources.use(Seal)

    @cached_property
    def start_ms(self) -> dict[str, int]:
        """How long after its row each tool may still start. Another worker relies on that."""
        seconds = self.board.config.lease_seconds / 2
        return {  # a batch may wait for the one before it
            name: int((seconds + tool.batch * tool.timeout.total_seconds()) * 1000)
            for name, tool in self.tools.items()
        }

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.board)

    @cached_property
    def pacer(self) -> Pacer:
        return Pacer(self.board)

    def run(self, tool: Tool[Any, Any], call: Call) -> Awaitable[Any]:
        if tool.batch:
            return on_loop(self._batchers[tool.name], call)
        if not is_played_here():
            return self._in_time(tool, call)
        # Nothing can interrupt the agent's own thread, so its turn keeps the time.
        if tool.name in self.plain:
            return self._run(tool, call)
        return on_loop(self._in_time, tool, call)

    def in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self.background.add(task := asyncio.create_task(work))
        task.add_done_callback(self.background.discard)
        return task

    async def drain(self) -> None:
        """Begin no try, and wait for those in the background, up to their tools' timeouts."""
        self.draining = True
        if self.background:
            timeouts = (tool.timeout for tool in self.tools.values() if not tool.isolated)
            longest = max(timeouts, default=timedelta()).total_seconds()
            await asyncio.wait(self.background, timeout=longest + 1)

    def recall(self, tool: Tool[Any, Any], arguments: str) -> str | None:
        key = (tool.name, tool.version, arguments)
        if (output := self._cache.pop(key, None)) is not None:
            self._cache[key] = output
        return output

    def keep(self, tool: Tool[Any, Any], arguments: str, output: str) -> None:
        if len(arguments) + len(output) <= CACHE_ENTRY_BYTES:
            self._cache[tool.name, tool.version, arguments] = output
            if len(self._cache) > CACHE_ENTRIES:
                self._cache.pop(next(iter(self._cache)), None)

    def close(self) -> None:
        for batcher in self._batchers.values():
            batcher.close()
        for task in self.background:
            task.cancel()
        for part in ("ledger", "pacer"):
            if part in vars(self):  # it has been made
                getattr(self, part).close()

    async def _in_time(self, tool: Tool[Any, Any], work: Call | list[Call]) -> Any:
        if tool.name not in self.plain or tool.read_only or tool.local:
            running = self._run(tool, work)
        else:  # a thread cannot be stopped, so its calls keep hold of it
            thread = asyncio.ensure_future(self._run(tool, work))
            for call in _calls(work):
                call.thread = thread
            running = asyncio.shield(thread)
        try:
            return await self._timeouts[tool.name].within(running)
        except TimedOut:
            raise timed_out(tool) from None

    def _run(self, tool: Tool[Any, Any], work: Call | list[Call]) -> Awaitable[Any]:
        return _run_local(tool, work) if tool.local else tool.runs_on(self._start, tool, work)

    def _start(self, tool: Tool[Any, Any], work: Call | list[Call]) -> Any:
        """The last step before the function, so that no queue lies between it and this check."""
        for call in _calls(work):
            if call.start_by_ms and self.board.now_ms() > call.start_by_ms:
                held = f"{tool.name} was held up for so long that its try may have been given up."
                raise Outage("held_up", held, sent=False)
        return tool.start(work)


def timed_out(tool: Tool[Any, Any]) -> Exception:
    message = f"{tool.name} gave no answer in {tool.timeout.total_seconds():g} s."
    # A local tool is only ever slow because the database is.
    return Outage("database_busy", message) if tool.local else TimeoutError(message)


def _calls(work: Call | list[Call]) -> list[Call]:
    return work if isinstance(work, list) else [work]


async def _run_local(tool: Tool[Any, Any], work: Call | list[Call]) -> Any:
    with local.riding(_calls(work)):
        return await tool.runs_on(tool.start, work)
