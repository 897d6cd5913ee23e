"""The one way to a tool, for our code, a model or a remote agent.

whitelist, input contract, state gate, check gate, authority gate, run, output contract, audit
"""

import asyncio
from collections.abc import Awaitable, Callable, Container, Coroutine
from typing import Any, TypeVar, overload

import msgspec
from pydantic import BaseModel
from pydantic_core import to_json

from phaseboard.blackboard import restored
from phaseboard.blackboard.records import as_text
from phaseboard.contracts.errors import Error, Outage, Refused
from phaseboard.contracts.events import Refusal, ToolCall
from phaseboard.contracts.interrupts import Interrupt, Park, Wait
from phaseboard.contracts.rules import CALLER, Violation, as_json, calling_line, describe, printable
from phaseboard.phases.case import Case
from phaseboard.storage.database import Database
from phaseboard.tools import gates, isolated
from phaseboard.tools.call import Call
from phaseboard.tools.journal import Journal, Record
from phaseboard.tools.tool import Tool
from phaseboard.tools.toolbox import Toolbox

Args = TypeVar("Args", bound=BaseModel)
Output = TypeVar("Output")
T = TypeVar("T")
# Given a call that has passed the whitelist and the input contract, the tool that serves it.
Substitute = Callable[[Tool[Any, Any], Call], Tool[Any, Any]]

# Refused arguments are logged only up to this size: they may be anything at all.
LOGGED_BYTES = 100_000


class TurnOver(Interrupt):
    """The agent no longer holds the case."""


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
        self._keys_in_use: set[str] = set()
        self.in_flight = 0
        # Its process is stopping, so no call may start.
        self.draining = False
        self._unawaited: list[str] = []
        # Once a call has interrupted the turn, that is how it ends, whatever the agent catches.
        self.interrupt: Interrupt | None = None

    @property
    def approved(self) -> list[Tool[Any, Any]]:
        """The tools that may be called in this phase."""
        return [self._toolbox.tools[name] for name in self._case.approved_tools]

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
        return self._call(name, args)

    def require_awaited(self) -> None:
        """A forgotten `await` must not let a case move on as if the tool had run."""
        if self._unawaited:
            raise Error(
                "not_awaited",
                f"The call of {self._unawaited[0]} never ran. Write `await tools.call(...)`, "
                "or `tools.call_sync(...)` in a plain function.",
            )

    async def _call(self, name: str, args: object) -> Any:
        self._unawaited.remove(name)
        if self.interrupt:
            raise self.interrupt
        self.in_flight += 1
        try:
            if self.draining:
                raise Wait("restart", 0)
            tool, call = self._admit(name, args)
            if self._substitute and call.key not in self._keys_in_use:
                tool = self._substitute(tool, call)
            if not call.key:
                return await self._read(tool, call)
            if call.key in self._keys_in_use:
                message = f"{name} is already being called with this key."
                raise Violation("key_reused", message, contract=name, rule="key", subject=args)
            self._keys_in_use.add(call.key)
            try:
                return await self._write(tool, call)
            finally:
                self._keys_in_use.remove(call.key)
        except Refused as refusal:
            self._case.events.append(refusal_event(name, args, refusal))
            raise
        except Interrupt as interrupt:
            if self.interrupt is None or isinstance(interrupt, Park | TurnOver):
                self.interrupt = interrupt
            raise
        finally:
            self.in_flight -= 1

    @overload
    def call_sync(self, tool: Tool[Args, Output], args: Args, /) -> Output: ...
    @overload
    def call_sync(self, tool: str, args: object, /) -> Any: ...
    def call_sync(self, tool: Any, args: Any, /) -> Any:
        """`call`, for an agent that is a plain function."""
        if asyncio._get_running_loop() is self._loop:
            raise RuntimeError("An async agent must use `await tools.call(...)`.")
        CALLER.set(calling_line())
        return asyncio.run_coroutine_threadsafe(self.call(tool, args), self._loop).result()

    async def remember(self, name: str, produce: Callable[[], Awaitable[T]]) -> T:
        """What `produce` gave the first time in this phase, such as a model's answer, as JSON."""
        key = self._journal.key(f"memo:{name}")
        record = self._journal.get(key)
        if record.state != "done":
            record = Record("done", output=as_text(await produce()))
            self._journal.put(key, record)
            await self._journal.save()
        remembered: T = msgspec.json.decode(record.output)
        return remembered

    async def vet(self, name: str, args: object) -> Call:
        """Put a call through everything up to the authority gate, without running it."""
        tool, call = self._admit(name, args)
        await gates.check_facts(tool, call, [])
        return call

    def _admit(self, name: str, args: object) -> tuple[Tool[Any, Any], Call]:
        case = self._case
        if name not in case.approved_tools:
            allowed = ", ".join(case.approved_tools) or "no tools"
            message = f"{name!r} is not approved in '{case.current_phase}', which allows {allowed}."
            raise Violation(
                "not_approved", message, contract=case.current_phase, rule="whitelist", subject=args
            )
        if name in self._switched_off:
            raise Outage("tool_off", f"An operator has switched {name} off.")
        tool = self._toolbox.tools[name]
        checked = gates.check_input(tool, args, case.events)
        key = ""
        if not tool.read_only or tool.authority_gates or tool.isolated:
            named = tool.input.model_fields if tool.read_only else tool.key
            parts = to_json([getattr(checked, field) for field in named]).decode() if named else ""
            key = self._journal.key(name + parts)
        return tool, Call(checked, case, key, self._toolbox.resources)

    async def _read(self, tool: Tool[Any, Any], call: Call) -> Any:
        passed: list[str] = []
        if tool.state_gates or tool.check_gates:
            await gates.check_facts(tool, call, passed)
        return (await self._run(tool, call, _json(call.args), passed))[0]

    async def _write(self, tool: Tool[Any, Any], call: Call) -> Any:
        journal, key = self._journal, call.key
        record, passed = journal.get(key), list[str]()
        if record.state in ("open", "asked"):
            call, record = await self._pass_gates(tool, call, record, passed)
        else:
            # It has passed the gates before, and its own effect may have changed what they see.
            if _json(call.args).decode() not in (record.arguments, record.proposed):
                raise Violation(
                    "key_reused",
                    f"{tool.name} has already run in this phase, with other arguments. "
                    "Only the arguments in its `key` tell several calls apart.",
                    contract=tool.name,
                    rule="key",
                    subject=call.args,
                    expected=msgspec.json.decode(record.arguments),
                )
            if record.state == "done" and (tool.isolated or not tool.read_only):
                return tool.output.validate_json(record.output)
            call.args = tool.input.model_validate_json(record.arguments)

        answer = None
        if tool.isolated and self._toolbox.isolating:
            answer = isolated.wait_for_job(tool, call, record, journal, passed)
        try:
            if not answer:
                await self._begin(tool, key, record)
            output, text = await self._run(tool, call, record.arguments.encode(), passed, answer)
        except BaseException as failure:
            if isinstance(failure, Refused) and failure.code != "output_contract":
                journal.put(key, Record(tries=record.tries))
            elif record.state == "begun" and not (tool.idempotent or isinstance(failure, TurnOver)):
                cause = failure.message if isinstance(failure, Outage) else describe(failure)
                self.interrupt = self._unknown(tool, key, record, cause)
                if not isinstance(failure, asyncio.CancelledError):
                    raise self.interrupt from failure
            raise
        record.state, record.output = "done", text.decode()
        journal.put(key, record)
        if not tool.idempotent:
            await journal.save()
        return output

    async def _pass_gates(
        self, tool: Tool[Any, Any], call: Call, record: Record, passed: list[str]
    ) -> tuple[Call, Record]:
        journal, arguments = self._journal, _json(call.args)
        if record.state == "asked" and (said := journal.decision(record)):
            fixed = said["arguments"] or msgspec.json.decode(record.arguments)
            try:
                _, approved = self._admit(tool.name, fixed)
                await gates.check_facts(tool, approved, passed)
            except Violation as violation:
                # The facts changed while it waited, so the agent's new call starts afresh.
                lapse = refusal_event(tool.name, fixed, violation)
                lapse["type"], lapse["id"] = "approval_lapsed", record.approval
                self._case.events.append(lapse)
                journal.put(call.key, Record(tries=record.tries))
                passed.clear()
            else:
                passed.append("approved")
                text = _json(approved.args).decode()
                return approved, Record("open", text, arguments.decode(), tries=record.tries)
        await gates.check_facts(tool, call, passed)
        if tool.authority_gates:
            if reason := await gates.reason_to_ask(tool, call):
                raise journal.ask(call.key, tool.name, arguments, reason, tool.approval_expires)
            passed.append("authority")
        return call, Record("open", arguments.decode(), tries=record.tries)

    async def _begin(self, tool: Tool[Any, Any], key: str, record: Record) -> None:
        journal = self._journal
        if tool.idempotent:
            fresh = record.state != "begun"
            record.state = "begun"
            journal.put(key, record)
            if fresh and not (tool.local or tool.read_only):
                await journal.save()
            return
        if record.state == "begun":
            raise Outage("interrupted", "its worker stopped")
        # "unknown" is only ever seen again after a person has retried the case.
        before = msgspec.structs.replace(journal.get(key))
        record.state, record.tries = "begun", record.tries + 1
        journal.put(key, record)
        await journal.save()
        case, database = self._case, self.use(Database)
        try:
            doubt = await database.write(restored.begin_call, case.key, case.run, key, record.tries)
        except Outage:  # it has certainly not run, so no person need be asked
            record.state = "open"
            journal.put(key, before)
            raise
        if doubt:
            raise Outage("interrupted", doubt)

    async def _run(
        self,
        tool: Tool[Any, Any],
        call: Call,
        arguments: bytes,
        passed: list[str],
        answer: Any = None,
    ) -> tuple[Any, bytes]:
        event: ToolCall = {
            "type": "tool_call",
            "tool": tool.name,
            "arguments": msgspec.Raw(arguments),
        }
        text: bytes | None
        if answer:  # of a job, which has checked the output
            output = tool.output.validate_json(text := isolated.output_of(answer))
        elif tool.deterministic and (text := self._toolbox.recall(tool, arguments)):
            output, event["cached"] = tool.output.validate_json(text), True
        else:
            output = gates.check_output(tool, call, await self._toolbox.run(tool, call))
            text = tool.output.dump_json(output, by_alias=True, round_trip=True)
            if tool.deterministic:
                self._toolbox.keep(tool, arguments, text)
        event["output"] = msgspec.Raw(text)
        if call.key:
            event["key"] = call.key
        if passed:
            event["gates"] = passed
        self._case.events.append(event)
        return output, text

    def _unknown(self, tool: Tool[Any, Any], key: str, record: Record, cause: str) -> Park:
        record.state = "unknown"
        self._journal.put(key, record)
        return Park(
            "outcome_unknown",
            f"{tool.name} may or may not have taken effect ({cause}), and is not safe to repeat. "
            "Find out, then retry to run it again, or cancel.",
        )


def refusal_event(name: str, args: object, refusal: Refused) -> Refusal:
    said: Refusal = (
        refusal.event()
        if isinstance(refusal, Violation)
        else {"type": "refusal", "code": refusal.code, "message": printable(refusal.message)}
    )
    arguments = as_json(args)
    logged = msgspec.Raw(arguments) if len(arguments) <= LOGGED_BYTES else None
    return {**said, "tool": printable(name), "arguments": logged}


def _json(args: BaseModel) -> bytes:
    return args.__pydantic_serializer__.to_json(args, by_alias=True, round_trip=True)
