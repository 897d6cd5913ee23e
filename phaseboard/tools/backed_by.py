"""What a case's journal shows that an agent really did, whatever the agent says."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from phaseboard.blackboard.records import as_text
from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.rules import Verdict
from phaseboard.phases.case import Case
from phaseboard.tools.journal import Record, call_key
from phaseboard.tools.tool import Tool


def journalled(case: Case) -> Iterator[tuple[str, Record]]:
    """The tool and the record of each stored call of this visit to the phase."""
    start = call_key(case.key, case.stored)
    for key, text in case.stored.calls().items():
        if key.startswith(start):
            name = key.removeprefix(start).partition("[")[0]
            if name in case.approved_tools:
                yield name, msgspec.json.decode(text, type=Record)


def backed_by(tool: Tool[Any, Any]) -> Callable[[Case], Verdict]:
    """For an edge's `after`: the tool ran in this phase, and the result repeats its output.

        Edge("paid", after=[backed_by(pay)])

    Fields that the result and the output both have must be equal.
    """
    if tool.read_only:
        message = f"backed_by needs a tool with effects, and '{tool.name}' is read-only."
        raise Misconfigured("invalid_rule", message)

    def backed_by_tool(case: Case) -> Verdict:
        outputs = [
            record.output
            for name, record in journalled(case)
            if name == tool.name and record.state == "done"
        ]
        outputs += [
            as_text(event["output"])
            for event in case.events
            if event["type"] == "tool_call" and event["tool"] == tool.name
        ]
        if not outputs:
            return f"The result needs a call of {tool.name}, and there was none."
        claimed = _values(case.results.get(case.current_phase))
        return any(
            all(claimed.get(name, value) == value for name, value in _values(output).items())
            for output in map(tool.output.validate_json, outputs)
        ) or (f"The result differs from what {tool.name} returned.")

    return backed_by_tool


def _values(thing: object) -> dict[str, Any]:
    return thing if isinstance(thing, dict) else getattr(thing, "__dict__", {})
