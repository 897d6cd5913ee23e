"""Plan, validate, execute: a model writes the whole plan, and plain code checks it and runs it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError
from pydantic_core import from_json, to_json

from phaseboard.agents.llm.agent import ModelAgent
from phaseboard.agents.llm.conversation import Evidence, schema_of
from phaseboard.agents.llm.messages import GaveUp
from phaseboard.contracts.codec import parts_of
from phaseboard.contracts.errors import Misconfigured, Refused
from phaseboard.contracts.rules import Verdict, describe_invalid, printable
from phaseboard.phases.case import Case
from phaseboard.tools import gates
from phaseboard.tools.executor import Tools
from phaseboard.tools.tool import Tool


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Link(_Part):
    """An argument that is a field of an earlier step's output."""

    argument: str
    step: int = Field(description="The earlier step in the same list, counted from 1.")
    field: str


class Step(_Part):
    tool: str
    arguments: dict[str, JsonValue] = {}
    links: list[Link] = []


class Plan(_Part):
    """The output of each list's last step is the result."""

    steps: list[Step]
    on_error: list[Step] | Literal["ask_a_person"] = Field(
        description="What is done instead of the rest, if a step is refused."
    )


@dataclass(eq=False, kw_only=True)
class PlanAgent(ModelAgent):
    """The model calls no tool and sees no output. `verify` and `voters` judge its Plan."""

    max_steps: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.finish:
            raise Misconfigured("invalid_agent", "A plan takes no `finish`: its last step is that.")

    async def _work(
        self, case: Case, tools: Tools, result: type[BaseModel], scope: str, afresh: bool
    ) -> Any:
        menu = {
            tool.name: {
                "description": tool.description,
                "arguments": schema_of(tool.input),
                "output": tool.output.json_schema(mode="serialization"),
            }
            for tool in tools.approved
        }
        verifiers = [self.sound_plan, *self.verify]
        shown = {"tools": menu, "max_steps": self.max_steps, "result": schema_of(result)}
        plan = await self._decide(case, tools, Plan, scope, afresh, (), verifiers, **shown)
        try:
            return await _execute(plan.steps, tools, f"{scope}/steps")
        except GaveUp:
            if isinstance(plan.on_error, str):
                raise
            return await _execute(plan.on_error, tools, f"{scope}/on_error")

    async def sound_plan(self, plan: Plan, evidence: Evidence) -> Verdict:
        """The verifier that every plan passes first."""
        case, known = evidence.case, {tool.name: tool for tool in evidence.tools.approved}
        result = case.workflow.steps[case.current_phase].result
        assert result
        found = []
        for branch, steps in plan:
            if isinstance(steps, str):
                continue
            if not 1 <= len(steps) <= self.max_steps:
                found.append(f"{branch} must have 1 to {self.max_steps} steps.")
            elif unknown := {step.tool for step in steps} - known.keys():
                found.append(f"{branch} names {min(unknown)!r}, which is not one of the tools.")
            else:
                found += [f"{branch}: {problem}" for problem in _problems(steps, known, result)]
        return " ".join(found[:5]) or True


def _problems(
    steps: list[Step], known: Mapping[str, Tool[Any, Any]], result: type[BaseModel]
) -> Iterator[str]:
    outputs: list[dict[str, Any]] = []
    effects: set[bytes] = set()
    for number, step in enumerate(steps, 1):
        tool, linked = known[step.tool], {link.argument for link in step.links}
        for link in step.links:
            if not 1 <= link.step < number or link.field not in _fields(outputs[link.step - 1]):
                yield f"step {number} links to a field that no earlier step {link.step} gives."
        for name in sorted((linked | step.arguments.keys()) - _fields(schema_of(tool.input))):
            yield f"step {number}: {tool.name} has no argument {name!r}."
        if wrong := _wrong_arguments(tool, step, linked):
            yield f"step {number}: {wrong}"
        if not (tool.read_only or linked & set(tool.key)):
            effect = to_json([tool.name, *map(step.arguments.get, tool.key)])
            if effect in effects:
                yield f"step {number} repeats {tool.name}, which can take effect only once."
            effects.add(effect)
        outputs.append(tool.output.json_schema(mode="serialization"))
    if not set(schema_of(result).get("required", ())) <= _fields(outputs[-1]):
        yield f"the last step must give a {result.__name__}."


def _wrong_arguments(tool: Tool[Any, Any], step: Step, linked: set[str]) -> str:
    """As much of the input contract as can be judged before the linked values are known."""
    try:
        if linked:
            tool.input.model_validate_json(to_json(step.arguments))
        else:
            gates.check_input(tool, step.arguments, [])
    except ValidationError as error:
        return describe_invalid(e for e in error.errors() if e["loc"] and e["loc"][0] not in linked)
    except Refused as refusal:
        return refusal.message
    return ""


def _fields(schema: dict[str, Any]) -> set[str]:
    return set(schema.get("properties", ()))


async def _execute(steps: list[Step], tools: Tools, scope: str) -> Any:
    """Each step is remembered, so that a replay takes the branch that the first run took."""
    known = {tool.name: tool for tool in tools.approved}
    outputs: list[Any] = []

    async def run(step: Step) -> dict[str, Any]:
        linked = {to.argument: parts_of(outputs[to.step - 1])[to.field] for to in step.links}
        try:
            output = await tools.call(step.tool, step.arguments | linked)
        except Refused as refusal:
            return {"refused": f"The plan's {step.tool} was refused: {printable(refusal.message)}"}
        return {"output": from_json(known[step.tool].outputs.dump(output))}

    for number, step in enumerate(steps, 1):
        outcome = await tools.remember(f"{scope}/{number}", partial(run, step))
        if "refused" in outcome:
            raise GaveUp("plan_failed", outcome["refused"])
        outputs.append(known[step.tool].outputs.load(to_json(outcome["output"])))
    return outputs[-1]
