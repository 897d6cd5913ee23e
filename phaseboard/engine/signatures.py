"""Finds agents, gates and rules whose signatures disagree with what they will be given."""

import inspect
from collections.abc import Callable, Iterator
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import BaseModel

from phaseboard.contracts.rules import name_of
from phaseboard.phases.case import Case
from phaseboard.phases.workflow import Workflow
from phaseboard.tools.backed_by import BackedBy
from phaseboard.tools.tool import Tool

_ARGUMENTS = {"output rule": [2], "normalizer": [1]}


def of_agent(act: Callable[..., Any], workflow: Workflow[Any], phase: str) -> Iterator[str]:
    if (signature := _signature(act)) is None:
        return
    if not _takes(signature, 2):
        yield "must take (case, tools)."
        return
    case = next(iter(signature.parameters.values())).annotation
    if get_origin(case) is Case:
        state = workflow.state.model if workflow.state else None
        for part, said, declared in zip(
            ("input", "state"), get_args(case), (workflow.input, state), strict=False
        ):
            if _disagree(said, declared):
                yield f"takes {_name(said)} as the {part}, which is {_name(declared)}."
    result = workflow.steps[phase].result
    if _disagree(signature.return_annotation, result):
        yield f"returns {_name(signature.return_annotation)}, but the result is {_name(result)}."


def of_edges(workflow: Workflow[Any]) -> Iterator[str]:
    for name, phase in workflow.steps.items():
        for edge in phase.routes:
            for test in edge.after:
                if isinstance(test, BackedBy) and (problem := test.problem(phase.result)):
                    yield f"{workflow.table}: on the edge {name}->{edge.to}, {problem}"


def of_tool(tool: Tool[Any, Any]) -> Iterator[str]:
    if tool.observe and len(tool.refusers()) + bool(tool.imported[0]) > 1:
        yield (
            "observe=True would switch off all of its rules and gates. Move it to the one that is "
            f"on trial: @{tool.name}.require(observe=True), or likewise on `ensure` or a gate."
        )
    functions = [
        *tool.guards(),
        *([] if tool.batch else [("function", tool.function)]),
        *([("lookup", tool.finder.function)] if tool.finder else []),
        *(("amount to spend", amount.function) for _, amount in tool.spendings),
    ]
    for kind, function in functions:
        if (signature := _signature(function)) is None:
            continue
        counts, what = _ARGUMENTS.get(kind, [1, 2]), f"its {kind} '{name_of(function)}'"
        if not any(_takes(signature, count) for count in counts):
            yield f"{what} must take {' or '.join(map(str, counts))} positional argument(s)."
        elif kind != "normalizer":
            said = next(iter(signature.parameters.values())).annotation
            if _disagree(said, tool.input):
                yield f"{what} takes {_name(said)}, but the input is {_name(tool.input)}."


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function, eval_str=True)
    except NameError:  # a name that only a type checker imports
        return inspect.signature(function)
    except ValueError:  # a built-in
        return None


def _takes(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _disagree(said: Any, declared: type[BaseModel] | None) -> bool:
    """Only when it is certain: a dict or Any may well turn out right."""
    actual = declared or NoneType
    for option in get_args(said) if get_origin(said) in (Union, UnionType) else [said]:
        kind = NoneType if option is None else option
        if not (isinstance(kind, type) and not get_origin(kind)):
            return False
        if not issubclass(kind, BaseModel | NoneType) or (
            issubclass(kind, actual) or issubclass(actual, kind)
        ):
            return False
    return True


def _name(kind: object) -> str:
    return getattr(kind, "__name__", str(kind))
