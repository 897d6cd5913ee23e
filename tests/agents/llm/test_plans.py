import pytest

from phaseboard import Limits, PlanAgent
from tests.support.llm_refund_app import Books, Claim, Refund, agent, desk, paid
from tests.support.scripted_models import Script, result

READ = {"tool": "read_owed"}
PAY_IT = {"tool": "pay", "links": [{"argument": "amount", "step": 1, "field": "amount"}]}
PAY = {"tool": "pay", "arguments": {"amount": 40}}


def planner(*steps, on_error="ask_a_person", **options):
    script = Script(result(steps=list(steps), **({"on_error": on_error} if on_error else {})))
    return script, agent(script, kind=PlanAgent, limits=Limits(steps=1), **options)


def test_a_plan_runs_through_the_gates_and_is_not_asked_for_again_after_an_approval(open_board):
    script, planning = planner(READ, PAY_IT)
    board = open_board(desk(planning, owed=500))
    assert board.run(Claim()).approve().result(Refund).amount == 500
    assert (len(script.heard), script.offered, paid(board)) == (1, [], [500])


@pytest.mark.parametrize(
    ("steps", "on_error", "told"),
    [
        ([PAY, {"tool": "wire_money"}], "ask_a_person", "not one of the tools"),
        ([PAY, *[READ] * 8], "ask_a_person", "1 to 8 steps"),
        ([PAY], None, "on_error: Field required"),
        ([PAY], [{"tool": "wire_money"}], "on_error names"),
        ([PAY_IT, READ], "ask_a_person", "no earlier step"),
        ([PAY, PAY], "ask_a_person", "only once"),
        ([PAY], [{"tool": "pay", "arguments": {"amount": "all"}}], "valid integer"),
        ([READ, PAY_IT | {"arguments": {"to": 5}}], "ask_a_person", "valid string"),
        ([PAY, READ | {"arguments": {"x": 1}}], "ask_a_person", "no argument 'x'"),
    ],
)
def test_no_step_of_a_faulty_plan_runs(open_board, steps, on_error, told):
    case = open_board(desk(planner(*steps, on_error=on_error)[1])).run(Claim())
    assert told in case.expect(status="parked").reason.message
    assert case.events("tool_call") == []


def test_a_refused_step_takes_the_error_branch(open_board):
    board = open_board(desk(planner(PAY, on_error=[READ, PAY_IT])[1], owed=70))
    board.run(Claim()).expect("done")
    assert paid(board) == [70]


def test_a_plan_whose_facts_changed_during_an_approval_goes_to_a_person(open_board):
    board = open_board(desk(planner(READ, PAY_IT)[1], owed=500))
    case = board.run(Claim())
    board.use(Books).owed = 50
    case.approve().expect(status="parked", reason="plan_failed")
    assert paid(board) == []
    assert case.retry().expect("done") and paid(board) == [50]
