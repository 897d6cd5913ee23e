import json
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from pydantic import BaseModel

from phaseboard import CONVERSATION, Citation, Memory, Passage, Retrieval, State
from phaseboard.agents.llm import store
from phaseboard.testing import crash_at_every_step
from tests.support.llm_refund_app import Claim, agent, desk, refusals
from tests.support.scripted_models import Script, call, result

NOW = datetime(2027, 3, 1, tzinfo=UTC)
DONE = result(amount=1)


class Facts(BaseModel):
    sizes: list[int] = []


class Size(BaseModel):
    size: int


FACTS = Memory(State(Facts()))


@FACTS.contract.invariant
def plausible(facts):
    return all(size < 60 for size in facts.sizes)


@FACTS.tool
def note_size(facts: Facts, noted: Size) -> None:
    facts.sizes.append(noted.size)


def remembered(script):
    return json.loads(script.heard[-1][1])["memory"]


def test_facts_keep_their_contract_stay_with_their_customer_and_can_be_erased(
    open_board, database_url
):
    script = Script(call("note_size", size=420), call("note_size", size=42), DONE)
    app = desk(agent(script, memory=[FACTS], cache=timedelta(days=1)), tools=[note_size])
    board = open_board(app, database_url=database_url)

    def sizes(customer):
        board.run(Claim(customer=customer)).expect("done")
        return remembered(script)["Facts"]["sizes"]

    assert refusals(board.run(Claim())) == ["state_contract"]
    assert (sizes("c1"), sizes("c2")) == ([42], [])
    database = board.engine.database
    assert database.transact(store.erase, "c1") > 0
    owners = sa.select(store.model_store.c.owner)
    assert database.transact(lambda conn: set(conn.scalars(owners))) == {"customer:c2"}
    assert sizes("c1") == []


def test_a_fact_is_noted_once_whenever_the_agent_crashes():
    noting = agent(Script(call("note_size", size=42)), finish=note_size)

    def scenario(board):
        case = board.run(Claim()).expect("done")
        assert board.wait(FACTS.read(case.read(), board)).sizes == [42]

    crash_at_every_step(lambda: desk(noting, tools=[note_size], result=Facts), scenario)


def test_a_later_phase_sees_the_cases_conversation_and_another_case_does_not(open_board):
    script = Script(DONE)
    board = open_board(desk(agent(script, memory=[CONVERSATION]), phases=("first", "second")))
    for _ in range(2):
        board.run(Claim()).expect("done")
        [earlier] = remembered(script)["conversation"]["exchanges"]
        assert (earlier["phase"], earlier["result"]["amount"]) == ("first", 1)


class Cited(BaseModel):
    citations: list[Citation]


def test_only_fit_passages_are_shown_and_the_answer_must_quote_one(open_board):
    def search_policy(query):
        fit = {"source": "policy", "text": "Refunds take 14 days.", "updated_at": NOW}
        faults = {
            "good": {},
            "forum": {"source": "forum"},
            "old": {"updated_at": NOW - timedelta(days=31)},
            "far": {"relevance": 0.1},
        }
        return [Passage(id=id, **{"relevance": 0.9} | fit | fault) for id, fault in faults.items()]

    def citing(passage, quote):
        return result(citations=[{"passage": passage, "quote": quote}])

    policy = Retrieval(
        search_policy, sources=["policy"], max_age=timedelta(days=30), min_relevance=0.5
    )
    script = Script(
        citing("good", "14 days"),
        call("search_policy", query="refunds"),
        result(citations=[]),
        citing("forum", "14 days"),
        citing("good", "2 days"),
        citing("good", " "),
        citing("good", "take 14 days"),
    )
    app = desk(agent(script, verify=[policy.cited]), tools=[policy.tool], result=Cited)
    case = open_board(app, now=NOW).run(Claim()).expect("done")
    assert [passage["id"] for passage in script.heard[2][-1]] == ["good"]
    assert refusals(case) == ["unverified"] * 5
