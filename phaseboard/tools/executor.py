"""The one way to a tool, for our code, a model or a remote agent.

whitelist, input contract, state gate, check gate, authority gate, run, output contract, audit
"""

import asyncio
from collections.abc import Awaitable, Callable, Container, Coroutine
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar, overload

import msgspec
from msgspec.structs import replace
from pydantic import BaseModel
from pydantic_core import to_json

from phaseboard.blackboard.calls import OPEN, Record
from phaseboard.blackboard.records import as_text
from phaseboard.contracts.errors import Error, Refused
from phaseboard.contracts.interrupts import Interrupt, Park, Undo, Wait
from phaseboard.contracts.rules import Violation
from phaseboard.phases.case import Case
from phaseboard.tools import gates, judging, reads, spending
from phaseboard.tools.accounting import Accounts
from phaseboard.tools.call import Call
from phaseboard.tools.journal import Journal
from phaseboard.tools.lanes import Lanes
from phaseboard.tools.ledger import TurnOver
from phaseboard.tools.refusals import refusal_event
from phaseboard.tools.settling import Settler, require_on
from phaseboard.tools.threads import is_played_here, play_here
from phaseboard.tools.tool import Tool
from phaseboard.tools.toolbox import Toolbox
from phaseboard.tools.tries import Tries

Args = TypeVar("Args", bound=BaseModel)
Output = TypeVar("Output")
T = TypeVar("T")
# Given a call that has passed the whitelist and the input contract, the tool that serves it.
Substitute = Callable[[Tool[Any, Any], Call], Tool[Any, Any]]


@dataclass(frozen=True)
class PastCall(Generic[Args, Output]):
    """A call that was made earlier, as `tools.done` and `tools.left_open` give it."""

    key: str
    arguments: Args
    output: Output


class Tools:
    """What an agent is handed for one turn at one case: its only way to a tool.

    receipt = await tools.call(pay, Payment(cents=2_500))  # in an async agent
    receipt = tools.call_sync(pay, Payment(cents=2_500))  # in a plain function
    """

    def __init__(
        self,
        case: Case,
        toolbox: Toolbox,
        journal: Journal,
        switched_off: Container[str] = (),
        substitute: Substitute | None = None,
    ) -> None:
        self._case, self._toolbox, self._journal = case, toolbox, journal
        self._switched_off, self._substitute = switched_off, substitute
        self._loop = asyncio.get_running_loop()
        self._whitelist = _names(case.stored.approved_tools) or case.approved_tools
        self._lanes = Lanes(journal.lock)
        # From here on they are the engine's own.
        self.tries = Tries(toolbox, journal)
        self._settler: Settler | None = None
        self.accounts = Accounts(journal)
        self._in_flight: list[str] = []
        self._unawaited: list[str] = []
        # Once a call has interrupted the turn, that is how it ends, whatever the agent catches.
        self.interrupt: Interrupt | None = None

    @property
    def approved(self) -> list[Tool[Any, Any]]:
        """The tools that may be called in this phase."""
        return [self._toolbox.tools[name] for name in self._whitelist]

    @property
    def settler(self) -> Settler:
        """Most turns have no open call, and need none."""
        with self._journal.lock:
            self._settler = self._settler or Settler(self.tries, self._switched_off)
        return self._settler

    @property
    def in_flight(self) -> int:
        """How many calls are under way, whether for the agent or to settle one."""
        return len(self._in_flight) or len(self._journal.trying)

    @property
    def awaited(self) -> bool:
        """Whether a call of the agent's has yet to return to it."""
        return bool(self._in_flight)

    @property
    def draining(self) -> bool:
        """Whether its process is stopping, so that no call may start."""
        return self.tries.draining

    @draining.setter
    def draining(self, draining: bool) -> None:
        self.tries.draining = draining

    def use(self, kind: Callable[..., T]) -> T:
        """Something that the App provides."""
        return self._toolbox.resources.use(kind)

    @overload
    def call(self, tool: Tool[Args, Output], args: Args, /) -> Coroutine[Any, Any, Output]: ...
    @overload
    def call(self, tool: str, args: object, /) -> Coroutine[Any, Any, Any]: ...
    def call(self, tool: Tool[Any, Any] | str, args: object, /) -> Coroutine[Any, Any, Any]:
        """Raises Refused if the call is turned down. Correct it and call again, or let it rise."""
        name = tool if isinstance(tool, str) else tool.name
        self._unawaited.append(name)
        return self._in_turn(name, self._call, args)

    @overload
    def call_sync(self, tool: Tool[Args, Output], args: Args, /) -> Output: ...
    @overload
    def call_sync(self, tool: str, args: object, /) -> Any: ...
    def call_sync(self, tool: Any, args: Any, /) -> Any:
        """`call`, for an agent that is a plain function."""
        self._require_thread()
        return play_here(self.call(tool, args), self._loop)

    def done(
        self, tool: Tool[Args, Output], /
    ) -> Coroutine[Any, Any, list[PastCall[Args, Output]]]:
        """This phase's done calls of that tool. Asking counts as repeating them.

        if not await tools.done(pay):
            await tools.call(pay, Payment(cents=2_500, reference=uuid4().hex))
        """
        self._unawaited.append(name := getattr(tool, "name", str(tool)))
        return self._in_turn(name, self._done, None)

    def done_sync(self, tool: Tool[Args, Output], /) -> list[PastCall[Args, Output]]:
        """`done`, for an agent that is a plain function."""
        self._require_thread()
        return play_here(self.done(tool), self._loop)

    def left_open(self, tool: Tool[Args, Any], /) -> list[PastCall[Args, None]]:
        """For an undo phase: the calls of that tool which may yet take effect, and must be stopped.

        for late in tools.left_open(pay):
            await tools.call(stop_payment, Stop(reference=late.key))
        """
        return [
            PastCall(key, tool.arguments.load(record.arguments), None)
            for key, record in self._journal.left_open()
            if record.tool == tool.name
        ]

    async def remember(self, name: str, produce: Callable[[], Awaitable[T]]) -> T:
        """What `produce` gave the first time in this phase, such as a model's answer, as JSON."""
        journal, made = self._journal, self.accounts.made
        record = journal.get(key := f"{journal.prefix}memo:{name}")
        if record.state != "done":
            earlier = len(made)
            output = as_text(await produce())
            # No later turn will repeat the calls whose outputs went into it.
            covers = tuple(call for call in tuple(made)[earlier:] if call in self.accounts.seen)
            record = Record("done", output=output, covers=covers)
            journal.put(key, record)
            await journal.save()
        remembered: T = msgspec.json.decode(record.output)
        return remembered

    async def vet(self, name: str, args: object) -> Call:
        """Put a call through everything up to the authority gate, without running it."""
        tool, call = self._admit(name, args)
        await gates.check_facts(tool, call, [])
        return call

    def require_awaited(self) -> None:
        """A forgotten `await` must not let a case move on as if the tool had run."""
        if self._unawaited:
            raise Error(
                "not_awaited",
                f"The call of {self._unawaited[0]} never ran. Write `await tools.call(...)`, "
                "or `tools.call_sync(...)` in a plain function.",
            )

    def _require_thread(self) -> None:
        if asyncio._get_running_loop() is self._loop:
            raise RuntimeError("An async agent must use `await tools.call(...)`.")

    async def _in_turn(
        self, name: str, serve: Callable[[str, object], Awaitable[T]], args: object
    ) -> T:
        if asyncio._get_running_loop() not in (self._loop, None) and not is_played_here():
            # A plain agent runs a loop of its own, on which our batches cannot be awaited.
            there = asyncio.run_coroutine_threadsafe(self._in_turn(name, serve, args), self._loop)
            return await asyncio.wrap_future(there)
        self._unawaited.remove(name)
        self._in_flight.append(name)
        try:
            self._require_turn()
            return await serve(name, args)
        except Refused as refusal:
            self._case.events.append(refusal_event(name, self._shown(name, args), refusal))
            raise
        except Interrupt as interrupt:
            graver = isinstance(interrupt, Park | TurnOver)
            if self.interrupt is None or (graver and not isinstance(self.interrupt, TurnOver)):
                self.interrupt = interrupt
            raise
        finally:
            self._in_flight.pop()

    def _require_turn(self) -> None:
        if self.interrupt:
            raise self.interrupt
        if self.tries.draining:
            raise Wait("restart", 0)

    def _tool(self, name: str, args: object) -> Tool[Any, Any]:
        if name not in self._whitelist:
            phase, allowed = self._case.current_phase, ", ".join(self._whitelist) or "no tools"
            message = f"{name!r} is not approved in '{phase}', which allows {allowed}."
            raise Violation(
                "not_approved",
                message,
                contract=phase,
                rule="whitelist",
                subject=self._shown(name, args),
            )
        return self._toolbox.tools[name]

    def _shown(self, name: str, args: object) -> object:
        tool = self._toolbox.tools.get(name)
        return tool.arguments.shown(args) if tool else args

    def _admit(self, name: str, args: object) -> tuple[Tool[Any, Any], Call]:
        case, tool = self._case, self._tool(name, args)
        require_on(tool, self._switched_off)
        checked, key = gates.check_input(tool, args, case.events), ""
        if not tool.read_only or tool.authority_gates or tool.isolated:
            key = f"{self._journal.prefix}{name}{tool.key_of(checked)}"
            if tool.key and not case.stored.lap:  # format 1 wrote secrets and sets otherwise
                parts = to_json([getattr(checked, field) for field in tool.key]).decode()
                if (stored := f"{self._journal.prefix}{name}{parts}") in self._journal.records:
                    key = stored
        return tool, Call(checked, case, key, self._toolbox.resources)

    async def _call(self, name: str, args: object) -> Any:
        tool, call = self._admit(name, args)
        if self._substitute:
            tool = self._substitute(tool, call)
        if not (key := call.key):
            return await reads.read(self.tries, tool, call)
        self.accounts.made[key] = None
        lane = self._lane(tool, key)
        await self._lanes.enter(lane)
        try:
            self._require_turn()
            if tool.read_only:
                output = await reads.keyed_read(self.tries, tool, call, key)
            else:
                output = await self._write(tool, call, key)
        except Interrupt as interrupt:  # at once, or the next in the lane would begin
            self.interrupt = self.interrupt or interrupt
            raise
        finally:
            self._lanes.leave(lane)
        self.accounts.seen.add(key)
        return output

    async def _done(self, name: str, _: object) -> list[PastCall[Any, Any]]:
        wanted, found = self._tool(name, None), []
        for key, tool, _record in self._journal.present():
            if tool is wanted:
                self.accounts.made[key] = None
                async with self._lanes.held(self._lane(tool, key)):
                    await self._settle(tool, key)
                if (record := self._journal.get(key)).state == "done":
                    self.accounts.seen.add(key)
                    given: Any = record.arguments and tool.arguments.load(record.arguments)
                    found.append(
                        PastCall(record.key or key, given, tool.outputs.load(record.output))
                    )
        return found

    def _lane(self, tool: Tool[Any, Any], key: str) -> str:
        """Calls in one lane are judged and run one after another."""
        # A local tool numbers its row in its own transaction, so no other may be written meanwhile.
        if not self._toolbox.local.isdisjoint(self._whitelist):
            return ""
        return tool.name if tool.is_gated else key

    async def _write(self, tool: Tool[Any, Any], call: Call, key: str) -> Any:
        journal = self._journal
        record, passed = journal.get(key), list[str]()
        if record.state not in ("new", "asked"):
            judging.require_same(tool, call, record)
            if record.state != "done":
                await self.settler.settle(tool, key, may_run=True)
            if (record := journal.get(key)).state == "done":
                return tool.outputs.load(record.output)
        if journal.records:
            refusal = self.settler.refusals.pop(key, None)
            if refusal and judging.is_same(tool, call, record):
                raise refusal
            self.accounts.require_not_undone()
            if not record.tries:
                await self.accounts.require_repeated(tool)
            await self._settle_failed(tool, key)
        call, record = await judging.pass_gates(journal, tool, call, key, record, passed)
        if tool.spendings:
            record = replace(record, spends=as_text(await spending.spends_of(tool, call)))
        if self._case.stored.restored_ms and await self.tries.doubt(tool, key, record):
            return await self._write(tool, call, key)
        self._require_turn()
        try:
            return await self.tries.run(tool, call, key, record, passed)
        except (Exception, Wait, Undo):
            unsafe = not (tool.idempotent or tool.finder or journal.unread)
            if unsafe and (record := journal.get(key)).state == "begun":
                await self.settler.settle(
                    tool, key, may_run=False
                )  # which waits, or parks the case
            raise

    async def _settle_failed(self, tool: Tool[Any, Any], key: str) -> None:
        """A new call must not replace one that only seemed to fail, nor be judged without it."""
        journal, own_lane = self._journal, self._lane(tool, key)
        for other, _, record in journal.open_calls(tool):
            if record.is_waiting or (other in journal.trying and record.alive == "lost"):
                continue  # it has not failed
            if (lane := self._lane(tool, other)) == own_lane:
                await self._settle(tool, other)
            else:
                async with self._lanes.held(lane):
                    await self._settle(tool, other)
            if journal.get(other).state == "done" and other not in self.accounts.seen:
                raise self.accounts.think_again()

    async def _settle(self, tool: Tool[Any, Any], key: str) -> None:
        if self._journal.get(key).state in OPEN:
            await self.settler.settle(tool, key, may_run=True)


@lru_cache(maxsize=256)
def _names(whitelist: str) -> tuple[str, ...]:
    return tuple(msgspec.json.decode(whitelist or "[]"))
