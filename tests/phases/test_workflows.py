import asyncio
import hashlib
from datetime import timedelta

import pytest
from pydantic import BaseModel

from phaseboard import PARK, Edge, Misconfigured, Outage, Park, State, Violation, Wait
from phaseboard.testing import TestBoard, crash_at_every_step
from tests.contracts.small import Sum, codes, payer, small_app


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


def test_an_update_that_breaks_an_invariant_or_a_type_is_rejected_whole(start):
    state, spend = purse()

    def act(case, tools):
        case.update(spend, 4)
        for change, amount in ((spend, 7), (spend, 0.5), (lambda *_: None, 1)):
            with pytest.raises(Violation):
                case.update(change, amount)
        case.state.spent.append(99)
        return case.input

    case = start(small_app(act=act, state=state)).run(Sum(amount=0)).expect("ok")
    assert case.state == Purse(left=6, spent=[4])
    assert codes(case) == ["state_contract", "state_contract", "unknown_update"]


def test_a_turn_that_runs_again_applies_and_logs_its_update_once(start):
    state, spend = purse()

    def act(case, tools):
        case.update(spend, 4)
        if not case.signal("go"):
            raise Wait("go")
        return case.input

    case = start(small_app(act=act, state=state)).run(Sum(amount=0)).expect(waiting_on="go")
    assert case.state.left == 10
    assert case.signal("go").expect("ok").state.left == 6
    assert len(case.events("state_update")) == 1


def test_an_update_that_returns_a_new_state_is_not_silently_lost(start):
    state, _ = purse()
    empty = state.update(lambda purse: Purse(left=0))
    case = start(small_app(act=lambda case, _: case.update(empty), state=state)).run(Sum(amount=0))
    assert "must change the state it is given" in case.expect("bad").reason.message


def test_observing_state_and_edges_log_and_let_it_pass(start):
    state, spend = purse(observe=True)
    app = small_app(
        act=lambda case, _: case.update(spend, 11),
        state=state,
        result=None,
        edges=[Edge("ok", after=[lambda case: False], observe=True)],
    )
    case = start(app).run(Sum(amount=0)).expect("ok")
    assert (codes(case, "observed"), case.state.left) == (["state_contract", "edge_contract"], -1)
    assert app.notes() == [
        "Observe only: the state Purse of small@1 logs what it would refuse.",
        "Observe only: the edge work->ok of small@1 logs what it would refuse.",
    ]


def test_conditions_see_the_case_before_and_after_and_a_failed_one_takes_the_error_route(start):
    state, spend = purse()

    def untouched(case):
        return case.state.left == 10 and not case.results and case.input.memo != "early"

    def some_is_left(case):
        return case.state.left > 0 and case.result(Sum) == case.input

    def act(case, tools):
        case.update(spend, case.input.amount)
        return case.input

    edge = Edge("ok", before=[untouched], after=[some_is_left])
    board = start(small_app(act=act, state=state, edges=[edge]))
    board.run(Sum(amount=9)).expect("ok")
    for given, rule in ((Sum(amount=1, memo="early"), untouched), (Sum(amount=10), some_is_left)):
        case = board.run(given).expect("bad", reason="edge_contract")
        [refusal] = case.events("refusal")
        assert (refusal["contract"], refusal["rule"]) == ("work->ok", rule.__name__)
        assert refusal["line"] == f"{__name__}:{rule.__code__.co_firstlineno}"
        digest = hashlib.sha256(given.model_dump_json().encode()).hexdigest()
        assert refusal["input_hash"] == digest[:16]
        assert (case.state.left, case.events("state_update")) == (10, [])


def test_a_result_that_fits_no_edge_or_no_type_takes_the_error_route(start):
    edges = [Edge("ok", when=lambda result: result.amount == 1)]
    act = lambda case, _: case.input if case.input.amount else "done"  # noqa: E731
    board = start(small_app(act=act, edges=edges))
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
def test_a_deadline_ends_a_wait(start, routes, phase, status):
    def act(case, tools):
        raise Wait("reply")

    board = start(small_app(act=act, deadline=timedelta(hours=1), **routes), partitions=2)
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
def test_an_ending_with_values_of_the_wrong_type_is_still_committed(start, ending, said):
    async def act(case, tools):
        raise ending()

    assert said in repr(start(small_app(act=act)).run(Sum(amount=1)))


def test_a_turn_that_takes_too_long_is_ended(start):
    async def act(case, tools):
        await asyncio.Event().wait()

    case = start(small_app(act=act, timeout=timedelta(milliseconds=1))).run(Sum(amount=0))
    assert "took too long" in case.expect("bad").reason.message


def test_the_kit_skips_backoff_unless_told_not_to_and_leaves_an_outage_waiting(start):
    def act(case, tools):
        raise Outage("bank", "Closed.") if case.input.amount else ValueError("oops")

    app = small_app(act=act, attempts=3, backoff=timedelta(minutes=10))
    board = start(app)
    assert len(board.run(Sum(amount=0)).expect("bad").events("error")) == 3
    board.run(Sum(amount=1)).expect(waiting_on="retry", reason="bank")
    case = start(app, skip_backoff=False).run(Sum(amount=0)).expect(waiting_on="retry")
    with pytest.raises(AssertionError, match=r"(?s)small 1 is waiting on retry in 'work'.*oops"):
        case.expect("ok")


def test_the_kit_names_a_workflow_that_goes_in_circles(start, monkeypatch):
    monkeypatch.setattr("phaseboard.testing.MAX_ROUNDS", 5)
    edges = [Edge("work", when=bool), "ok"]
    with pytest.raises(AssertionError, match="still move in small@1 'work'"):
        start(small_app(act=lambda case, _: case.input, edges=edges)).run(Sum(amount=0))


def test_the_kit_finds_the_crash_that_exposes_a_tool_wrongly_called_idempotent():
    pay, paid = payer(idempotent=True)

    def scenario(board):
        paid.clear()
        board.run(Sum(amount=7))
        assert paid == [7]

    with pytest.raises(AssertionError) as failure:
        crash_at_every_step(small_app(pay), scenario)
    assert "crashed after pay runs for 1" in failure.value.__notes__[0]


def test_the_kit_says_when_its_board_is_closed():
    with TestBoard(small_app(payer()[0])) as board:
        case = board.run(Sum(amount=1))
    with pytest.raises(RuntimeError, match="is closed"):
        case.expect("ok")
