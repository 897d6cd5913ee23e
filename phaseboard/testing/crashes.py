"""Numbers the steps of an agents' process, and stops it dead at one of them."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.engine.engine import Engine
from phaseboard.tools.ledger import TurnOver


class Recovered(BaseException):
    """Ends a scenario once other agents have taken over from the crashed ones."""


class CrashInjector:
    """Once the crash has happened, its engine writes nothing and runs no tool."""

    def __init__(self, crash_at: int) -> None:
        self.steps: list[str] = []
        self.happened = asyncio.Event()
        # The tool, case and key of each run of a tool with effects that returned.
        self.effects: list[tuple[str, str, str]] = []
        # How long after the crash the deadlines and approvals of the cases in hand ran out.
        self.timers_ahead: list[timedelta] = []
        self.ends_scenario = False
        self._crash_at = crash_at
        self._loop = asyncio.get_running_loop()
        self._frozen: list[asyncio.Future[None]] = []

    def watch(self, engine: Engine) -> None:
        run = engine.toolbox.run

        async def noting(tool: Any, call: Any) -> Any:
            output = await run(tool, call)
            # A local tool that has made no transaction has had no effect.
            idle = tool.local and not (call.local_row and call.local_row.written)
            if not (idle or tool.read_only or call.case.dry_run):
                self.effects.append((tool.name, call.case.key, call.key))
            return output

        engine.toolbox.run = noting  # type: ignore[method-assign]

    def note_timers(self, cases: list[CaseHash], now_ms: int) -> None:
        times = {
            at_ms
            for case in cases
            if case.status == "working"
            for at_ms in (case.deadline_ms, case.approval and case.approval_expires_ms)
            if at_ms and at_ms > now_ms
        }
        # With a minute to spare, since the next play may reach its crash sooner.
        self.timers_ahead = [timedelta(minutes=(at - now_ms) // 60_000 + 2) for at in sorted(times)]

    def attach(self, engine: Engine) -> None:
        wrappers: list[tuple[object, str, Callable[..., Any]]] = [
            (engine.toolbox, "run", self._tool),
            (engine.database, "transact", self._transaction),
            *((partition.link, "run", self._script) for partition in engine.board.partitions),
        ]
        for owner, method, through in wrappers:
            setattr(owner, method, partial(through, getattr(owner, method)))

    def release(self) -> None:
        for future in self._frozen:
            future.cancel()

    def _step(self, name: str | None) -> None:
        if name and len(self.steps) <= self._crash_at:
            self.steps.append(name)
        if len(self.steps) > self._crash_at:
            self._loop.call_soon_threadsafe(self.happened.set)
            raise TurnOver  # no agent can catch it for good

    async def _tool(self, run: Callable[..., Any], tool: Any, call: Any) -> Any:
        self._step(f"before {tool.name} runs for {call.case.id}")
        output = await run(tool, call)
        self._step(f"after {tool.name} runs for {call.case.id}")
        return output

    def _transaction(self, transact: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._step("before an SQL write")
        result = transact(*args, **kwargs)
        self._step("after an SQL write")
        return result

    async def _script(self, run: Callable[..., Any], script: str, args: Any, **more: Any) -> Any:
        write = None
        if script == "commit":
            write = ", ".join(f"the {c.kind} of {c.key} in '{c.phase}'" for c in args["commits"])
        elif script in ("create", "signal"):
            write = f"a {script} on the board"
        try:
            self._step(write and f"before {write}")
            answer = await run(script, args, **more)
            if script == "claim" and answer[-1] != "[]":  # an empty one has written nothing
                write = f"a claim by {args['agent']}"
            self._step(write and f"after {write}")
        except TurnOver:
            self._frozen.append(self._loop.create_future())
            await self._frozen[-1]
            raise
        return answer
