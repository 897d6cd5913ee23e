"""Tools and workflows as contracts that can be shared, and bound by those that were."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, TypeAdapter

from phaseboard.contracts.changes import drift
from phaseboard.contracts.codec import codec_of
from phaseboard.contracts.documents import Contract, Header, counterpart
from phaseboard.contracts.errors import Invalid, Misconfigured
from phaseboard.contracts.rules import Rule, Verdict, name_of
from phaseboard.phases.case import Case
from phaseboard.phases.workflow import Final, Phase, Workflow
from phaseboard.tools.tool import Tool

# The name of the rules that enforce a file.
IMPORTED = "imported"
_FLAGS = ("read_only", "deterministic", "idempotent")


def export(owners: Iterable[Tool[Any, Any] | Workflow[Any]]) -> list[Contract]:
    return [_of_tool(one) if isinstance(one, Tool) else _of_workflow(one) for one in owners]


def match(files: list[Contract], code: list[Contract]) -> list[tuple[Contract, Contract]]:
    """Pairs each contract in the code with its file, or refuses if they do not belong together."""
    pairs = [(file, own) for own in code if (file := counterpart(own, files))]
    problems = [
        f"{file} is for a {file.header.kind} that the App does not have."
        for file in files
        if not counterpart(file, code)
    ]
    for file, own in pairs:
        if file.header.draft:
            problems.append(f'{file} is a draft. Review it, then set "draft" to false.')
        else:
            problems += drift(file, own)
    if problems:
        raise Misconfigured("invalid_app", "\n".join(dict.fromkeys(problems)))
    return pairs


def left_behind(file: Contract, own: Contract) -> list[str]:
    """The file's Python rules for which the code has none of the same name."""
    return [rule for rule in file.header.python_rules if rule not in own.header.python_rules]


def bind_tool(tool: Tool[Any, Any], file: Contract) -> Tool[Any, Any]:
    """A copy, because other Apps may use the same tool."""

    def output_fits(_: BaseModel, output: object) -> Verdict:
        return file.judge("output", tool.outputs.revealed(output))

    bound = copy.copy(tool)
    bound.imported = (
        [*tool.imported[0], Rule(IMPORTED, lambda args: file.judge("input", _data(args)))],
        [*tool.imported[1], Rule(IMPORTED, output_fits)],
    )
    return bound


def bind_workflow(workflow: Workflow[Any], file: Contract) -> Workflow[Any]:
    """A copy in which every edge also requires that the result and the state fit."""

    def imported(case: Case) -> Verdict:
        phase = case.current_phase
        verdict: Verdict = True
        if f"result:{phase}" in file.parts:
            verdict = file.judge(f"result:{phase}", _data(case.results[phase]))
        if verdict is True and "state" in file.parts:
            verdict = file.judge("state", _data(case.state))
        return verdict

    def bind(phase: Phase | Final) -> Phase | Final:
        if isinstance(phase, Final):
            return phase
        return replace(phase, edges=[replace(e, after=[*e.after, imported]) for e in phase.routes])

    return replace(workflow, phases=list(map(bind, workflow.phases)))


def submit_guard(file: Contract) -> Callable[[str, Any], None]:
    def guard(_: str, given: BaseModel) -> None:
        if isinstance(objection := file.judge("input", _data(given)), str):
            raise Invalid("input_contract", objection)

    return guard


def _of_tool(tool: Tool[Any, Any]) -> Contract:
    header = Header(
        kind="tool",
        name=tool.name,
        version=tool.version,
        promises=[flag for flag in _FLAGS if getattr(tool, flag)],
        observe_only=tool.observed(),
        python_rules=[f"{kind} {name_of(function)}" for kind, function in tool.guards()],
    )
    parts = {"input": TypeAdapter(tool.input), "output": tool.output}
    return Contract.of(header, parts, tool.description)


def _of_workflow(workflow: Workflow[Any]) -> Contract:
    header = Header(kind="workflow", name=workflow.name, version=workflow.version)
    header.observe_only = workflow.observed()
    models = {"input": workflow.input}
    if state := workflow.state:
        models["state"] = state.model
        header.python_rules += [f"invariant {rule.name}" for rule in state.invariants]
    for name, phase in workflow.steps.items():
        if phase.result:
            models[f"result:{name}"] = phase.result
        header.promises += [f"{name} leads to {target}" for target in phase.targets]
        header.promises += [f"{name} may call {tool}" for tool in phase.tool_names]
        header.python_rules += [
            f"condition {name_of(test)} on {name}->{edge.to}"
            for edge in phase.routes
            for test in filter(None, (edge.when, *edge.before, *edge.after))
            if getattr(test, "__module__", None) != __name__
        ]
    parts = {part: TypeAdapter(model) for part, model in models.items()}
    return Contract.of(header, parts, workflow.description)


def _data(model: BaseModel) -> Any:
    return codec_of(type(model)).revealed(model)
