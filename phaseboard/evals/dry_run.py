"""A turn on the real executor that changes nothing: no tool with effects runs, nothing is stored.

A call that the recording has gets its recorded answer, because the facts that its gates judged
are gone. Any other call faces the gates now.
"""

import asyncio
import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from pydantic import BaseModel

from phaseboard.agents.turn import Turn
from phaseboard.blackboard.calls import visit_prefix
from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.records import Commit, Controls, as_text
from phaseboard.contracts.errors import Refused
from phaseboard.contracts.events import AnyEvent
from phaseboard.contracts.interrupts import Wait
from phaseboard.contracts.rules import Violation
from phaseboard.contracts.sealing import masked
from phaseboard.engine.app import Assignment
from phaseboard.engine.engine import Engine
from phaseboard.phases.case import Case
from phaseboard.tools.call import Call
from phaseboard.tools.threads import on_loop
from phaseboard.tools.tool import Gate, Tool
from phaseboard.tools.toolbox import Toolbox

TurnReport = dict[str, Any]

# What a turn waits on when it has made a call with effects whose output nobody knows.
_UNKNOWN = "unknown_output"
_ANSWERS = ("tool_call", "refusal", "approval_requested")


@dataclass(frozen=True)
class Situation:
    """A case as a turn finds it, and what stands in for the world."""

    key: str
    case: CaseHash
    now_ms: int
    recording: list[AnyEvent] = field(default_factory=list)
    # What a tool returns, by its name, instead of running.
    outputs: Mapping[str, Any] = field(default_factory=dict)


async def dry_run(engine: Engine, assignment: Assignment, situation: Situation) -> TurnReport:
    assert assignment.act
    stored, stored_by_turn, events = situation.case | CaseHash(), CaseHash(), list[AnyEvent]()
    for key in stored.calls():  # without its memos, a model is asked again
        if key.startswith(visit_prefix(situation.key, stored) + "memo:"):
            stored.set_call(key, "")

    async def commit(given: Commit) -> str:
        events.extend(msgspec.json.decode(f"[{given.events or ''}]"))
        stored_by_turn.update(CaseHash(given.fields))
        if given.kind == "move":
            events.append({"type": "transition", "to": given.to})
        elif given.kind == "park":
            events.append({"type": "parked"})
        return "committed"

    case = Case(assignment.workflow, situation.key, stored, situation.now_ms, dry_run=True)
    turn = Turn(
        engine.board.partitions[0],
        engine.toolbox,
        assignment,
        "",
        case,
        Controls(),
        commit=commit,
        substitute=_StandIns(engine.toolbox, situation),
    )
    play = asyncio.create_task(turn.play(assignment.act))
    allowed = assignment.workflow.steps[assignment.phase].timeout
    if not (await asyncio.wait([play], timeout=allowed.total_seconds()))[0]:
        turn.overdue = play.cancel()
    await play
    return report_of(engine, assignment, events, stored_by_turn)


def report_of(
    engine: Engine, assignment: Assignment, events: Iterable[AnyEvent], stored: CaseHash
) -> TurnReport:
    """What a turn came to, from its events and the fields that it stored."""
    result = stored.result(assignment.phase)
    found: TurnReport = {
        "effects": [],
        "refusals": [],
        "result": msgspec.json.decode(result) if result else None,
        "state": msgspec.json.decode(stored.state or "null"),
        "next": None,
    }
    for event in events:
        kind = event["type"]
        if kind == "refusal":
            found["refusals"].append(event["code"])
        elif kind in _ANSWERS:
            tool = engine.app.tools.get(event["tool"])
            if kind == "approval_requested" or not (tool and tool.read_only):
                found["effects"].append({"tool": event["tool"], "arguments": event["arguments"]})
        elif kind in ("error", "outage"):
            found["next"], found["error"] = found["next"] or "error", event["message"]
        elif kind == "waiting":
            found["next"] = "stopped" if event["on"] == _UNKNOWN else f"waiting on {event['on']}"
        elif kind in ("transition", "parked"):
            found["next"] = found["next"] or event.get("to", "parked")
    shown: TurnReport = msgspec.json.decode(masked(as_text(found)))
    return shown


class _StandIns:
    """For each call, a tool that gives the recorded or supplied answer and has no effect."""

    def __init__(self, toolbox: Toolbox, situation: Situation) -> None:
        self._situation = situation
        self._recorded = defaultdict[tuple[str, str], list[AnyEvent]](list)
        for event in situation.recording:
            if event["type"] in _ANSWERS and (tool := toolbox.tools.get(event.get("tool", ""))):
                with suppress(ValueError):  # the input contract will refuse it again
                    args = tool.arguments.load(as_text(event["arguments"]))
                    self._recorded[_signature(tool, args)].append(event)

    def __call__(self, tool: Tool[Any, Any], call: Call) -> Tool[Any, Any]:
        answers = self._recorded.get(_signature(tool, call.args))
        if tool.read_only and not answers and tool.name not in self._situation.outputs:
            return tool
        said = (answers.pop(0) if len(answers) > 1 else answers[0]) if answers else {}

        async def run(call: Call) -> Any:
            if said.get("type") == "refusal":
                raise _refusal(tool, said)
            if said:
                return tool.outputs.load(as_text(said["output"]))
            if tool.name in self._situation.outputs:
                return self._situation.outputs[tool.name]
            if tool.output.core_schema["type"] == "none":
                return None
            arguments = msgspec.Raw(tool.arguments.dump(call.args))
            call.case.events.append(
                {"type": "tool_call", "tool": tool.name, "arguments": arguments}
            )
            raise Wait(_UNKNOWN)

        stand_in = copy.copy(tool)
        stand_in.start, stand_in.runs_on, stand_in.normalizers = run, on_loop, []
        # Its output must not reach the cache, nor its call a lookup or a limit.
        stand_in.idempotent, stand_in.batch, stand_in.deterministic = True, False, False
        stand_in.local, stand_in.finder, stand_in.spendings = False, None, []
        # A recorded turn waited for its job, or found the job's answer among its signals.
        stand_in.isolated = tool.isolated and bool(self._situation.recording)
        if said:
            stand_in.call_rules = []
            stand_in.state_gates = stand_in.check_gates = stand_in.authority_gates = []
            if said["type"] == "approval_requested":
                stand_in.authority_gates = [Gate.of(lambda _: said["reason"])]
        return stand_in


def _refusal(tool: Tool[Any, Any], said: AnyEvent) -> Refused:
    if "rule" not in said:
        return Refused(said["code"], said["message"])
    expected = said["expected"]
    if said["code"] == "mismatch":  # the agent got these as the arguments' own types
        with suppress(ValueError):
            right = tool.arguments.load(as_text(said["arguments"] | expected))
            expected = {name: getattr(right, name) for name in expected}
    return Violation(
        said["code"], said["message"], contract=tool.name, rule=said["rule"], expected=expected
    )


def _signature(tool: Tool[Any, Any], args: BaseModel) -> tuple[str, str]:
    data = msgspec.json.decode(tool.arguments.dump(args))
    return tool.name, msgspec.json.encode(data, order="sorted").decode()
