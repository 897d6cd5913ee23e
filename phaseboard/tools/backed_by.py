"""What a case's journal shows that an agent really did, whatever the agent says."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, fields, is_dataclass
from itertools import chain
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

from phaseboard.blackboard.calls import present_calls
from phaseboard.blackboard.records import as_text
from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.rules import Verdict
from phaseboard.phases.case import Case
from phaseboard.tools.tool import Tool


def backed_by(
    tool: Tool[Any, Any], *, field: str | None = None, compare: bool = True
) -> Callable[[Case], Verdict]:
    """For an edge's `after`: the tool ran in this phase, and the result repeats its output.

        Edge("paid", after=[backed_by(pay)])

    Fields that the result and the output both have must be equal. With `field="receipt"`, that
    field of the result must equal the whole output. With `compare=False`, the call is enough.
    """
    if tool.read_only:
        message = f"backed_by needs a tool with effects, and '{tool.name}' is read-only."
        raise Misconfigured("invalid_rule", message)
    return BackedBy(tool, field, compare and tool.output.core_schema["type"] != "none")


@dataclass(frozen=True)
class BackedBy:
    """The condition that `backed_by` gives."""

    tool: Tool[Any, Any]
    field: str | None
    compare: bool
    __name__ = "backed_by_tool"

    def __call__(self, case: Case) -> Verdict:
        name = self.tool.name
        if not (outputs := _outputs(case, name)):
            return f"The result needs a call of {name}, and there was none."
        if not self.compare or (result := case.results.get(case.current_phase)) is None:
            return True
        for output in map(self.tool.outputs.load, outputs):
            claimed, given = dict(result), {self.field: output} if self.field else _values(output)
            shared = claimed.keys() & given.keys()
            if shared and all(claimed[each] == given[each] for each in shared):
                return True
        return f"The result differs from what {name} returned."

    def problem(self, result: type[BaseModel] | None) -> str | None:
        """Why it could never compare the tool's output with that result."""
        said = f"backed_by({self.tool.name})"
        if self.field and self.field not in (result.model_fields if result else ()):
            return f"{said} names the field '{self.field}', which the result does not have."
        if self.field or not (self.compare and result):
            return None
        if _may_have_any(self.tool.outputs.kind, result.model_fields.keys()):
            return None
        return (
            f"{said} would compare nothing, as the output shares no field with {result.__name__}. "
            'Name the field that repeats the output with field="...", or pass compare=False.'
        )


def _outputs(case: Case, tool: str) -> list[str]:
    """The stored outputs of the tool's done calls in this visit to the phase."""
    outputs = [
        record.output
        for record in present_calls(case.key, case.stored).values()
        if record.tool == tool and record.state == "done"
    ]
    return outputs + [
        as_text(event["output"])
        for event in case.events
        if event["type"] == "tool_call" and event["tool"] == tool
    ]


def _may_have_any(kind: Any, names: Set[str]) -> bool:
    """Whether a value of that type can have a field of one of these names."""
    origin = get_origin(kind) or kind
    if origin in (Union, UnionType, Annotated):
        return any(_may_have_any(each, names) for each in get_args(kind))
    if origin in (Any, object, dict, Mapping):  # only the output itself can tell
        return True
    declared = (getattr(each, "__annotations__", {}) for each in getattr(origin, "__mro__", ()))
    return not names.isdisjoint(chain(*declared))


def _values(thing: object) -> Mapping[str, Any]:
    if is_dataclass(thing):
        return {each.name: getattr(thing, each.name) for each in fields(thing)}
    return thing if isinstance(thing, Mapping) else getattr(thing, "__dict__", {})
