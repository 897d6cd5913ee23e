"""For mypy, not for running. Each ignored error is a misuse that it must go on finding."""

from typing import assert_type

from pydantic import BaseModel

from phaseboard import (
    PARK,
    App,
    Call,
    Case,
    Edge,
    Final,
    Phase,
    State,
    Tool,
    Tools,
    Violation,
    Workflow,
    batch_tool,
    tool,
)
from phaseboard.testing import TestBoard


class Ask(BaseModel):
    units: int


class Answer(BaseModel):
    days: int


@tool
def plain(args: Ask) -> Answer:
    return Answer(days=args.units)


@tool(idempotent=True)
async def awaited(args: Ask, call: Call[Ask]) -> Answer:
    assert_type(call.args, Ask)
    assert_type(call.use(Answer), Answer)
    return Answer(days=args.units)


@batch_tool(local=True)
async def many(calls: list[Call[Ask]]) -> list[Answer | BaseException]:
    return [Answer(days=1) for _ in calls]


assert_type(plain, Tool[Ask, Answer])
assert_type(awaited, Tool[Ask, Answer])
assert_type(many, Tool[Ask, Answer])
tool(idempotant=True)  # type: ignore[call-overload]
tool(timeout=5)  # type: ignore[call-overload]


def for_another_tool(args: Answer) -> bool:
    return True


def says_nothing(args: Ask) -> None: ...


plain.require(lambda args: args.units > 0 or "None?")
plain.ensure(lambda args, output: output.days > args.units)
plain.require(lambda args, call: call.case.id != str(args.units))
plain.require(observe=True)(lambda args: args.units > 0)
plain.ensure(observe=True)(lambda args, output: output.days > args.units)
plain.check_gate(observe=True)(lambda args: {"units": args.units})
plain.require(observe=True)(for_another_tool)  # type: ignore[arg-type]
plain.require(for_another_tool)  # type: ignore[arg-type]
plain.authority_gate(for_another_tool)  # type: ignore[arg-type]
plain.state_gate(says_nothing)  # type: ignore[arg-type]
state = State(Answer(days=0))
state.invariant(observe=True)(lambda answer: answer.days < 9)


@state.update
def delay(answer: Answer, days: int) -> None:
    answer.days += days


work = Phase("work", tools=[plain, "awaited"], edges=[Edge("end")], on_error=PARK)
app = App(Workflow("w", input=Ask, state=state, phases=[work, Final("end")]))
Workflow("w", input=dict, phases=[])  # type: ignore[type-var]


@app.agent("work")
async def act(case: Case[Ask, Answer], tools: Tools) -> None:
    assert_type(case.input, Ask)
    assert_type(case.state, Answer)
    assert_type(case.result(Answer), Answer)
    assert_type(tools.call_sync(awaited, case.input), Answer)
    try:
        assert_type(await tools.call(plain, case.input), Answer)
    except Violation as refusal:
        assert_type(refusal.corrected(case.input), Ask)
    await tools.call(plain, case.state)  # type: ignore[misc]
    case.update(delay, 1)
    case.update(delay, "one")  # type: ignore[arg-type]


@app.agent("work")  # type: ignore[type-var]
def forgets_the_tools(case: Case[Ask]) -> None: ...


with TestBoard(app) as board:
    assert_type(board.run(Ask(units=1)).approve().expect("end").result(Answer), Answer)
