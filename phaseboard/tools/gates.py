"""A tool's contract and its three gates, as checks on one call."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from phaseboard.contracts.core_schemas import SECRETS
from phaseboard.contracts.errors import Outage
from phaseboard.contracts.events import Event
from phaseboard.contracts.redaction import hide_secrets, secrets_in
from phaseboard.contracts.rules import (
    Rule,
    Violation,
    describe,
    enforce,
    explain,
    leaves,
    unknown_field,
)
from phaseboard.contracts.sealing import MASK
from phaseboard.tools.call import Call
from phaseboard.tools.tool import Gate, Tool


def check_input(tool: Tool[Any, Any], given: object, events: list[Event]) -> BaseModel:
    """A private copy of the arguments, so that nobody can change them once they have passed."""
    try:
        args: BaseModel = tool.arguments.check(given)
        problem = _oversight(tool, given, args)
    except ValueError as error:
        problem = describe(error)
    if problem:
        message = f"The arguments of {tool.name} are wrong: {tool.arguments.hide(problem, given)}"
        raise _violation(tool, "input_contract", "type", message, tool.arguments.shown(given))
    if tool.input_rules or tool.imported[0]:
        _enforce(tool, tool.input_rules + tool.imported[0], "input_contract", events, args)
    return args


def check_output(tool: Tool[Any, Any], call: Call, given: object) -> Any:
    """A private copy of what the tool returned, once it has passed the output contract."""
    try:
        for tidy in tool.normalizers:
            given = tidy(given)
        output = tool.outputs.check(given)
    except Exception as error:
        message = f"The output of {tool.name} is wrong: {tool.outputs.hide(describe(error), given)}"
        raise _violation(tool, "output_contract", "type", message, call.args) from None
    if rules := tool.output_rules + tool.imported[1]:
        _enforce(tool, rules, "output_contract", call.case.events, call.args, output)
    return output


async def check_facts(tool: Tool[Any, Any], call: Call, passed: list[str]) -> None:
    """The rules that take the call, the state gate, and the check gate.

    Each kind of gate that passes is added to `passed`.
    """
    if tool.call_rules:
        _enforce(tool, tool.call_rules, "input_contract", call.case.events, call.args, call)
    for kind, gates, judge in (
        ("state", tool.state_gates, _judge_state),
        ("check", tool.check_gates, _judge_check),
    ):
        clean = bool(gates)
        for gate in gates:
            try:
                judge(tool, gate, call, await ask(tool, gate, call))
            except Violation as violation:
                if not (tool.observe or gate.observe):
                    raise
                call.case.events.append(violation.event(observed=True))
                clean = False
        if clean:
            passed.append(kind)


async def reason_to_ask(tool: Tool[Any, Any], call: Call) -> str | None:
    """The authority gate: why a person must decide this call, or None if nobody need."""
    for gate in tool.authority_gates:
        if reason := explain(await ask(tool, gate, call), gate.function):
            return hide_secrets(reason, call.args)
    return None


def _enforce(
    tool: Tool[Any, Any], rules: list[Rule], code: str, events: list[Event], *subjects: object
) -> None:
    enforce(rules, *subjects, code=code, contract=tool.name, events=events, observe=tool.observe)


def _oversight(tool: Tool[Any, Any], given: object, args: BaseModel) -> str | None:
    """What pydantic lets through by default, and a call with effects cannot afford."""
    if (unknown := unknown_field(given, tool.argument_names)) is not None:
        return f"it has no argument {unknown!r}."
    # NaN is neither above nor below any limit.
    if tool.takes_floats and any(
        isinstance(leaf, float) and not math.isfinite(leaf) for leaf in leaves(args.model_dump())
    ):
        return "every number must be finite."
    # A model or a remote agent is shown asterisks, and may hand them back.
    if tool.arguments.has_secrets and any(
        each.startswith(MASK) and each in leaves(given) for each in secrets_in(args)
    ):
        return "a secret is given as the asterisks that stand for it. Pass the secret itself."
    return None


async def ask(tool: Tool[Any, Any], gate: Gate, call: Call) -> Any:
    """A gate's answer. One that raises refuses the call, unless it is an outage."""
    try:
        return await gate.ask(call)
    except Outage:
        raise
    except Exception as error:
        message = f"The gate raised {describe(error)}"
        raise _violation(tool, "gate_failed", gate.name, message, call.args) from error


def _judge_state(tool: Tool[Any, Any], gate: Gate, call: Call, verdict: object) -> None:
    if objection := explain(verdict, gate.function):
        message = f"{objection} Fetch the data again."
        raise _violation(tool, "stale", gate.name, message, call.args)


def _judge_check(tool: Tool[Any, Any], gate: Gate, call: Call, computed: object) -> None:
    given, rule = call.args.__dict__, gate.name
    expected = dict(computed) if isinstance(computed, Mapping | BaseModel) else {}
    if not expected or not expected.keys() <= given.keys():
        message = "A check gate must return values for one or more of the tool's arguments."
        raise _violation(tool, "gate_failed", rule, message, call.args)
    for name, value in expected.items():  # the refusal shows the right values, but no secret
        if isinstance(given[name], SECRETS) and not isinstance(value, (*SECRETS, type(None))):
            expected[name] = type(given[name])(value)
    if wrong := {name: value for name, value in expected.items() if given[name] != value}:
        for name, value in wrong.items():  # no correction could ever pass
            if isinstance(value, str | float) and isinstance(given[name], Decimal):
                message = f"A check gate must return {name} as a Decimal, not {value!r}."
                raise _violation(tool, "gate_failed", rule, message, call.args)
        right = to_jsonable_python(wrong, fallback=repr)
        message = "; ".join(
            f"{name} must be {value!r}, not {to_jsonable_python(given[name])!r}"
            for name, value in right.items()
        )
        raise _violation(tool, "mismatch", rule, f"{message}.", call.args, wrong)


def _violation(
    tool: Tool[Any, Any], code: str, rule: str, message: str, subject: object, expected: Any = None
) -> Violation:
    return Violation(
        code, message, contract=tool.name, rule=rule, subject=subject, expected=expected
    )
