"""Turns of agents that run elsewhere and are not trusted.

Nothing is kept between requests: each rebuilds its turn from the board. While it runs, it holds
the case under a lease that the agent cannot name, so no two requests of one turn overlap.
"""

import asyncio
import random
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, NoReturn

import msgspec
from pydantic import ValidationError
from pydantic_core import from_json

from phaseboard.agents import requests
from phaseboard.agents.turn import Turn
from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.partition import Partition, as_fields
from phaseboard.blackboard.records import Controls, as_text, timestamp
from phaseboard.contracts.errors import Conflict, Error, Forbidden, Invalid, Outage, Refused
from phaseboard.contracts.events import Refusal, StateUpdate
from phaseboard.contracts.interrupts import Interrupt, Park, Undo, Wait
from phaseboard.contracts.rules import Violation, describe, printable
from phaseboard.contracts.sealing import masked
from phaseboard.engine.engine import Engine
from phaseboard.phases import routing
from phaseboard.phases.case import Case
from phaseboard.phases.leaving import way_out
from phaseboard.phases.routing import Route
from phaseboard.tools.tool import Tool

Answer = dict[str, Any]

# Stops an agent that goes in circles from filling the journal and the audit log.
MAX_REQUESTS_PER_TURN = 1000
# How long a request waits for another of the same turn.
BUSY_SECONDS = 30
POLL_SECONDS = 0.2
# Cancelled cases stay in their queue until a claim passes them. This bounds one request's share.
MAX_SKIPPED = 1000

# partition.secret:key
_LEASE = re.compile(r"(\d{1,4})\.([0-9a-f]{16}):([^\x00-\x1f]+)")
_REFUSALS: dict[str, tuple[type[Error], str]] = {
    "lease_lost": (Conflict, "That lease has ended, or never was. Claim a case again."),
    "wrong_agent": (Forbidden, "That case is in a phase of another agent."),
    "busy": (Conflict, "Another request under this lease is still running."),
}


class _Notes(msgspec.Struct):
    """What one request of a turn leaves on the board for the next."""

    ends_ms: int
    lease_ms: int
    signals: tuple[str, ...] = ()  # the fields of those that it was offered
    requests: int = 0
    draft: str | None = None
    updates: tuple[StateUpdate, ...] = ()


class RemoteAgent:
    """Serves the requests that come with one token, whose name is `actor`."""

    def __init__(self, engine: Engine, agent: str, actor: str) -> None:
        self._engine, self._agent, self._actor = engine, agent, actor
        self._assignments = {
            q: assignment
            for q, assignment in engine.app.assignments.items()
            if assignment.agent == agent
        }

    @property
    def tools(self) -> list[Tool[Any, Any]]:
        """Those of all its phases."""
        phases = (
            assignment.workflow.steps[assignment.phase] for assignment in self._assignments.values()
        )
        names = {name for phase in phases for name in phase.tool_names}
        return [self._engine.app.tools[name] for name in sorted(names)]

    async def serve(
        self, kind: type[requests.Request], body: bytes, gone: Callable[[], Awaitable[bool]]
    ) -> Answer:
        """Raises a coded error for each refusal, once it is audited. `gone`: the caller hung up."""
        try:
            request = kind.model_validate(from_json(body or b"{}", allow_inf_nan=False))
        except ValueError as error:
            code = "invalid_request" if isinstance(error, ValidationError) else "invalid_json"
            await self.refuse(Invalid(code, describe(error)))
        if isinstance(request, requests.Claim):
            return {"turn": await self._claim(request, gone)}
        assert isinstance(request, requests.Leased)
        # An agent must not be able to stop a call halfway by hanging up.
        return await asyncio.shield(self._engine.toolbox.in_background(self._under_lease(request)))

    async def refuse(self, error: Error, key: str = "") -> NoReturn:
        """For a refusal outside any turn. It goes in the case's log, if there is such a case."""
        board = self._engine.board
        key = key if key and await board.read([key]) else ""
        event = Refusal(type="refusal", code=error.code, message=printable(error.message))
        await board.write(lambda _, outbox: outbox.note(key, self._actor, event))
        raise error

    @staticmethod
    def explain(error: Error) -> Answer:
        """What the agent is told. What our own code raised is for the audit log alone."""
        private = error.code == "gate_failed" or isinstance(error, Outage)
        detail = "It cannot be done just now." if private else printable(error.message)
        expected = error.event()["expected"] if isinstance(error, Violation) else None
        return {"code": error.code, "detail": detail, "expected": expected}

    async def _claim(
        self, request: requests.Claim, gone: Callable[[], Awaitable[bool]]
    ) -> Answer | None:
        board, clock = self._engine.board, asyncio.get_running_loop().time
        if not self._assignments:
            await self.refuse(Forbidden("unknown_agent", f"There is no agent {self._agent!r}."))
        give_up, announce, skipped = clock() + request.wait, 0.0, 0
        while not await gone():
            if clock() >= announce:  # so that the agent counts as alive
                await board.partitions[0].renew(f"{self._agent} remote:{self._actor}", [])
                announce = clock() + board.config.lease_seconds / 3
            paused: dict[str, str] = {}
            for partition in random.sample(board.partitions, len(board.partitions)):
                # A case that was dropped twice goes out alone, so the next drop may park it.
                for suspects in (True, False):
                    queues = random.sample(list(self._assignments), len(self._assignments))
                    claim = await partition.claim(self._agent, queues, 1, suspects=suspects)
                    paused = claim.controls.paused
                    for key, stored in claim.cases:
                        assignment = self._assignments[stored.table, stored.phase]
                        case = Case(assignment.workflow, key, stored, partition.link.now_ms())
                        turn = self._turn(partition, claim.lease, case, claim.controls)
                        if offer := await self._offer(turn, int(request.lease_seconds * 1000)):
                            return offer
            if (skipped := skipped + 1) < MAX_SKIPPED and await self._any_ready(paused):
                continue
            if clock() >= give_up:
                break
            await asyncio.sleep(POLL_SECONDS)
        return None

    async def _any_ready(self, paused: dict[str, str]) -> bool:
        counts = (await self._engine.board.census()).counts
        return any(
            counts.get((table, phase, "ready"))
            and f"{assignment.workflow.name}/{phase}" not in paused
            for (table, phase), assignment in self._assignments.items()
        )

    async def _offer(self, turn: Turn, lease_ms: int) -> Answer | None:
        case = turn.case
        turn.enter_task()
        keeper = asyncio.create_task(keep_lease(self._engine, turn, self._actor))
        try:
            if route := await turn.start():
                await turn.end(route)
                return None
            offer = _describe(turn)
            case.events.append({"type": "claimed", "token": self._actor})
            await turn.save()
        except (Exception, Interrupt) as failure:
            await turn.end(failure)
            return None
        finally:
            keeper.cancel()
        allowed = case.workflow.steps[case.current_phase].timeout // timedelta(milliseconds=1)
        signals = tuple(field for field, _, _ in case.stored.signals_sent())
        expiry = await self._give_back(
            turn, turn.lease, _Notes(case.now_ms + allowed, lease_ms, signals)
        )
        return {"lease": f"{turn.partition.number}.{turn.lease}:{case.key}"} | expiry | offer

    async def _under_lease(self, request: requests.Leased) -> Answer:
        turn, lease = await self._take(request.lease)
        turn.enter_task()
        notes = msgspec.json.decode(turn.case.stored.remote_turn, type=_Notes)
        notes.requests += 1
        turn.signals_offered = notes.signals
        turn.case.draft, turn.case.updates = notes.draft, notes.updates
        keeper = asyncio.create_task(keep_lease(self._engine, turn, self._actor))
        try:
            act = self._engine.app.final_say[turn.assignment.workflow.table] and turn.assignment.act
            if act and _decides(request):
                # The journal keeps the calls already made from taking effect again.
                turn.case.events.append({"type": "finished_by_code", "for": self._actor})
                return await self._ended(turn, await turn.play(act))
            if isinstance(request, requests.Fail | requests.WaitFor):
                return await self._ended(turn, await turn.end(_ending(request)))
            try:
                if notes.requests > MAX_REQUESTS_PER_TURN:
                    message = f"A turn may make {MAX_REQUESTS_PER_TURN:,} requests."
                    raise Error("too_many_requests", message)
                outcome = await _perform(turn, request)
                if not isinstance(outcome, Route) and turn.case.events:
                    await turn.save()
            except (Exception, Interrupt) as failure:
                ended = await self._ended(turn, await turn.end(turn.tools.interrupt or failure))
                raise Conflict("turn_over", _why_over(ended, failure)) from None
            if isinstance(outcome, Route):
                return await self._ended(turn, await turn.end(outcome))
        finally:
            keeper.cancel()
        notes.draft, notes.updates = turn.case.draft, turn.case.updates
        expiry = await self._give_back(turn, lease, notes)
        if isinstance(outcome, Refused):
            raise outcome
        return outcome | expiry

    async def _take(self, given: str) -> tuple[Turn, str]:
        partitions, parts = self._engine.board.partitions, _LEASE.fullmatch(given)
        verdict, key = "lease_lost", ""
        if parts and int(parts[1]) < len(partitions):
            partition, lease, key = partitions[int(parts[1])], parts[2], parts[3]
            clock, pause = asyncio.get_running_loop().time, 0.002
            give_up = clock() + BUSY_SECONDS
            while True:
                verdict, controls, flat = await self._hand(partition, key, lease, f"{lease}+")
                if verdict != "busy" or clock() > give_up:
                    break
                await asyncio.sleep(pause := min(pause * 2, POLL_SECONDS))
            if verdict == "handed":
                stored = CaseHash(as_fields(flat))
                workflow = self._engine.app.tables[stored.table]
                case = Case(workflow, key, stored, partition.link.now_ms())
                switches = msgspec.json.decode(controls, type=Controls)
                return self._turn(partition, f"{lease}+", case, switches), lease
        kind, message = _REFUSALS[verdict]
        return await self.refuse(kind(verdict, message), key)

    async def _give_back(self, turn: Turn, lease: str, notes: _Notes) -> Answer:
        now_ms = turn.partition.link.now_ms()
        ms = max(0, min(notes.lease_ms, notes.ends_ms - now_ms))
        key = turn.case.key
        await self._hand(turn.partition, key, turn.lease, lease, ms=ms, notes=as_text(notes))
        return {"expires_at": timestamp(now_ms + ms)}

    async def _hand(
        self, partition: Partition, key: str, old: str, new: str, **more: object
    ) -> list[Any]:
        ms = int(self._engine.board.config.lease_seconds * 1000)
        args = {"key": key, "from": old, "to": new, "queues": list(self._assignments), "ms": ms}
        return await partition.link.run("hand", args | more)

    def _turn(self, partition: Partition, lease: str, case: Case, controls: Controls) -> Turn:
        assignment = self._assignments[case.workflow.table, case.current_phase]
        turn = Turn(partition, self._engine.toolbox, assignment, lease, case, controls)
        turn.tools.accounts.handed = True
        return turn

    async def _ended(self, turn: Turn, verdict: str) -> Answer:
        if verdict != "committed":  # the commit script has logged its refusal
            raise Conflict(verdict, _REFUSALS["lease_lost"][1])
        case = await self._engine.case(turn.case.workflow.name, turn.case.id)
        return {
            "id": case.id,
            "current_phase": case.current_phase,
            "status": case.status,
            "waiting_on": case.waiting_on,
            # Only the code: the message may quote an exception of ours.
            "reason": case.reason and case.reason.code,
        }


async def keep_lease(engine: Engine, turn: Turn, actor: str) -> None:
    """A slow tool or lookup keeps its case, as it would in a worker."""
    while True:
        await asyncio.sleep(engine.board.config.lease_seconds / 3)
        with suppress(Outage):
            held = [(turn.case.key, turn.lease)]
            await turn.partition.renew(f"{turn.assignment.agent} remote:{actor}", held)


async def _perform(turn: Turn, request: requests.Leased) -> Answer | Refused | Route:
    case = turn.case
    phase = case.workflow.steps[case.current_phase]
    try:
        if isinstance(request, requests.Finish):
            return await turn.finish(routing.checked_result(case, request.result))
        if way_out(case) or turn.journal.unread:
            raise Wait("controller", 0)  # the next turn settles its calls, or the commit moves it
        if not isinstance(request, requests.CallTool):
            return {}
        async with asyncio.timeout(phase.timeout.total_seconds()):
            output = await turn.tools.call(request.tool, request.arguments)
    except Refused as refusal:
        return refusal
    [tool] = (tool for tool in turn.tools.approved if tool.name == request.tool)
    return {"output": _shown(tool.outputs.dump(output))}


def _shown(stored: str) -> msgspec.Raw:
    return msgspec.Raw(masked(stored))


def _decides(request: requests.Leased) -> bool:
    undoes = isinstance(request, requests.Fail) and request.then == "undo"
    return undoes or isinstance(request, requests.Finish)


def _ending(request: requests.Fail | requests.WaitFor) -> BaseException:
    if isinstance(request, requests.WaitFor):
        return Wait(request.on, request.seconds)
    kinds: dict[str, Callable[[str, str], BaseException]] = {"park": Park, "undo": Undo}
    return kinds.get(request.then, Error)(request.code, request.message)


def _why_over(ended: Answer, failure: BaseException) -> str:
    if isinstance(failure, Wait) and failure.on == "approval":
        return "A person must decide this call. When the case is offered again, repeat the call."
    why = f" ({ended['reason']})" if ended["reason"] else ""
    return f"The turn is over: the case is {ended['status']} in '{ended['current_phase']}'{why}."


def _describe(turn: Turn) -> Answer:
    case = turn.case
    result = case.workflow.steps[case.current_phase].result
    return {
        "workflow": case.workflow.name,
        "id": case.id,
        "phase": case.current_phase,
        "attempt": case.attempt,
        "now": timestamp(case.now_ms),
        "input": case.input.model_dump(mode="json", by_alias=True),
        "state": case.workflow.state and case.state.model_dump(mode="json", by_alias=True),
        "results": {name: _shown(text) for name, text in case.stored.results().items()},
        "signals": {
            name: msgspec.Raw(text)
            for name, text in case.stored.signals().items()
            if ":" not in name
        },
        "signals_sent": [
            {"name": name, "payload": msgspec.Raw(text)}
            for _, name, text in case.stored.signals_sent()
        ],
        "calls": [
            {
                "tool": name,
                "state": record.state,
                "arguments": _shown(record.arguments),
                "output": _shown(record.output or "null"),
            }
            for name, record in ((tool.name, record) for _, tool, record in turn.journal.present())
            if record.arguments
        ],
        "left_open": [
            {"tool": record.tool, "key": key, "arguments": _shown(record.arguments)}
            for key, record in turn.journal.left_open()
        ],
        "tools": [
            {"name": t.name, "description": t.description, "schema": t.input.model_json_schema()}
            for t in turn.tools.approved
        ],
        "result_schema": result.model_json_schema() if result else {"type": "null"},
    }
