import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, Field

from phaseboard import Misconfigured
from phaseboard.langchain import Gates
from tests.support.scripted_langchain import ASK, Scripted, replies

THREAD = {"configurable": {"thread_id": "1"}}


def shop(amounts, **guards):
    """An agent whose model asks for each amount in turn, and the refunds that were made."""
    made = []

    @tool
    def refund(order: str, cents: int) -> str:
        """Refund an order."""
        made.append(cents)
        return f"Refunded {cents}."

    calls = [
        AIMessage(
            "", tool_calls=[{"name": "refund", "args": {"order": "7", "cents": c}, "id": f"c{n}"}]
        )
        for n, c in enumerate(amounts)
    ]
    model = Scripted(messages=iter([*calls, AIMessage("Done.")]))
    middleware = [Gates(refund, **guards)] if guards else []
    return create_agent(model, [refund], middleware=middleware, checkpointer=InMemorySaver()), made


@pytest.mark.parametrize("asynchronously", [False, True])
def test_a_gate_stops_the_agent_and_tells_it_the_right_amount(asynchronously):
    agent, made = shop([5000, "lots", 500], check=lambda refund: {"cents": 500})
    state = asyncio.run(agent.ainvoke(ASK, THREAD)) if asynchronously else agent.invoke(ASK, THREAD)
    wrong, malformed, right = replies(state)
    assert wrong == "Refused (mismatch): cents must be 500, not 5000."
    assert malformed.startswith("Refused (input_contract)")
    assert (right, made) == ("Refunded 500.", [500])


def test_without_the_middleware_the_wrong_refund_is_made():
    agent, made = shop([5000])
    agent.invoke(ASK, THREAD)
    assert made == [5000]


@pytest.mark.parametrize(
    ("answer", "still_fresh", "expected"),
    [("approve", True, [500]), ("no", True, []), ("approve", False, [])],
)
def test_a_person_is_asked_and_the_gates_judge_again(answer, still_fresh, expected):
    fresh = iter([True, still_fresh])
    agent, made = shop([500], state=lambda _: next(fresh), authority=lambda _: "Too large.")
    [question] = agent.invoke(ASK, THREAD)["__interrupt__"]
    assert (question.value["reason"], made) == ("Too large.", [])
    agent.invoke(Command(resume=answer), THREAD)
    assert made == expected


def test_a_stricter_contract_a_rule_a_broken_gate_and_a_rule_on_the_reply():
    class Strict(BaseModel):
        order: str
        cents: int = Field(gt=0)

    agent, made = shop(
        [-1, 13, 2, 4],
        contract=Strict,
        require=lambda refund: refund.cents != 13,
        state=lambda refund: 1 / (refund.cents - 2) > 0,
        ensure=lambda refund, reply: "receipt" in reply or "There is no receipt.",
    )
    codes = [each.split("(")[1].split(")")[0] for each in replies(agent.invoke(ASK, THREAD))]
    assert codes == ["input_contract", "input_contract", "gate_failed", "output_contract"]
    assert made == [4]


def test_a_gate_that_wants_a_case_is_refused_at_once():
    with pytest.raises(Misconfigured, match="must take the arguments"):
        shop([], check=lambda refund, call: {})
