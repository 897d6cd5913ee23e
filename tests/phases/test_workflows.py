import asyncio
import hashlib
from datetime import timedelta

import pytest
from pydantic import BaseModel

from phaseboard import PARK, Edge, Misconfigured, Outage, Park, State, Violation, Wait
from tests.support.small_app import Sum, codes, small_app


class Purse(BaseModel):
    left: int = 10
    spent: list[int] = []


def purse(**options):
    state = State(Purse(), **options)
    state.invariant(lambda purse: purse.left >= 0 or "Overdrawn.")

    @state.update
    def spend(purse, amount):
        purse.spent.append(amount)
        purse.left -= amount

    return state, spend


def test_an_update_that_breaks_an_invariant_or_a_type_is_rejected_whole(open_board):
    state, spend = purse()

    def act(case, tools):
        case.update(spend, 4)
        for change, amount in ((spend, 7), (spend, 0.5), (lambda *_: None, 1)):
            with pytest.raises(Violation):
                case.update(change, amount)
        case.state.spent.append(99)
        return case.input

    case = open_board(small_app(act=act, state=state)).run(Sum(amount=0)).expect("ok")
    assert case.state == Purse(left=6, spent=[4])
    assert codes(case) == ["state_contract", "state_contract", "unknown_update"]


def test_a_turn_that_runs_again_applies_and_logs_its_update_once(open_board):
    state, spend = purse()

    def act(case, tools):
        case.update(spend, 4)
        if not case.signal("go"):
            raise Wait("go")
        return case.input

    case = open_board(small_app(act=act, state=state)).run(Sum(amount=0)).expect(waiting_on="go")
    assert case.state.left == 10
    assert case.signal("go").expect("ok").state.left == 6
    assert len(case.events("state_update")) == 1


def test_an_update_that_returns_a_new_state_is_not_silently_lost(open_board):
    state, _ = purse()
    empty = state.update(lambda purse: Purse(left=0))
    case = open_board(small_app(act=lambda case, _: case.update(empty), state=state)).run(
        Sum(amount=0)
    )
    assert "must change the state it is given" in case.expect("bad").reason.message


def test_observing_state_and_edges_log_and_let_it_pass(open_board):
    state, spend = purse(observe=True)
    app = small_app(
        act=lambda case, _: case.update(spend, 11),
        state=state,
        result=None,
        edges=[Edge("ok", after=[lambda case: False], observe=True)],
    )
    case = open_board(app).run(Sum(amount=0)).expect("ok")
    assert (codes(case, "observed"), case.state.left) == (["state_contract", "edge_contract"], -1)
    assert app.notes() == [
        "Observe only: the state Purse of small@1 logs what it would refuse.",
        "Observe only: the edge work->ok of small@1 logs what it would refuse.",
    ]


def test_conditions_see_the_case_before_and_after_and_a_failed_one_takes_the_error_route(
    open_board,
):
    state, spend = purse()

    def untouched(case):
        return case.state.left == 10 and not case.results and case.input.memo != "early"

    def some_is_left(case):
        return case.state.left > 0 and case.result(Sum) == case.input

    def act(case, tools):
        case.update(spend, case.input.amount)
        return case.input

    edge = Edge("ok", before=[untouched], after=[some_is_left])
    board = open_board(small_app(act=act, state=state, edges=[edge]))
    board.run(Sum(amount=9)).expect("ok")
    for given, rule in ((Sum(amount=1, memo="early"), untouched), (Sum(amount=10), some_is_left)):
        case = board.run(given).expect("bad", reason="edge_contract")
        [refusal] = case.events("refusal")
        assert (refusal["contract"], refusal["rule"]) == ("work->ok", rule.__name__)
        assert refusal["line"] == f"{__name__}:{rule.__code__.co_firstlineno}"
        digest = hashlib.sha256(given.model_dump_json().encode()).hexdigest()
        assert refusal["input_hash"] == digest[:16]
        assert (case.state.left, case.events("state_update")) == (10, [])


def test_a_result_that_fits_no_edge_or_no_type_takes_the_error_route(open_board):
    edges = [Edge("ok", when=lambda result: result.amount == 1)]
    act = lambda case, _: case.input if case.input.amount else "done"  # noqa: E731
    board = open_board(small_app(act=act, edges=edges))
    board.run(Sum(amount=2)).expect("bad", reason="no_edge")
    board.run(Sum(amount=0)).expect("bad", reason="result_contract")


def test_an_async_condition_is_refused_as_it_would_always_hold():
    async def never(result):
        return False

    with pytest.raises(Misconfigured, match="plain function"):
        Edge("ok", when=never)


@pytest.mark.parametrize(
    ("routes", "phase", "status"),
    [({"on_deadline": "late"}, "late", "done"), ({"on_error": PARK}, "work", "parked")],
)
def test_a_deadline_ends_a_wait(open_board, routes, phase, status):
    def act(case, tools):
        raise Wait("reply")

    board = open_board(small_app(act=act, deadline=timedelta(hours=1), **routes), partitions=2)
    cases = [board.run(Sum(amount=n)) for n in range(4)]
    board.advance(hours=1)
    for case in cases:
        case.expect(phase, status=status, reason="deadline")


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        (lambda: Wait("van", timedelta(hours=1)), "seconds are a number"),
        (lambda: Park(503, OSError("The bank is away.")), "503: The bank is away."),
        (lambda: Outage("away", OSError("The bank is away.")), "away: The bank is away."),
    ],
)
def test_an_ending_with_values_of_the_wrong_type_is_still_committed(open_board, ending, said):
    async def act(case, tools):
        raise ending()

    assert said in repr(open_board(small_app(act=act)).run(Sum(amount=1)))


def test_a_turn_that_takes_too_long_is_ended(open_board):
    async def act(case, tools):
        await asyncio.Event().wait()

    case = open_board(small_app(act=act, timeout=timedelta(milliseconds=1))).run(Sum(amount=0))
    assert "took too long" in case.expect("bad").reason.message
