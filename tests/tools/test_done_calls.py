"""A done call is never made anew, nor passed over, whatever its agent does the second time."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from phaseboard import PARK, App, Edge, Final, Phase, Refused, Undo, Wait, Workflow, tool
from phaseboard.contracts.errors import Conflict, Forbidden
from phaseboard.engine.access import Caller
from phaseboard.engine.calls import list_discrepancies
from phaseboard.engine.interventions import cancel_case, retry_case
from tests.support.audits import found
from tests.support.board_faults import copy_redis, lose_redis, raw, upkeep
from tests.support.small_app import Sum, small_app
from tests.support.small_bank import Bank, kill

SUBMITTER = Caller("shop", "submitter")
SEVEN = Sum(amount=7)


def do(board, operation, *more):
    return board.wait(operation(board.engine, SUBMITTER, "small", "1", *more))


def made_up_keys():
    return (Sum(amount=7, memo=str(number)) for number in itertools.count())


@pytest.mark.parametrize("ending", [ValueError("oops"), None])
def test_a_made_up_key_does_not_pay_again_after_a_broken_off_turn(open_board, ending):
    bank, keys = Bank(key=["memo"]), made_up_keys()

    async def act(case, tools):
        paid = await tools.call(bank.pay, next(keys))
        if len(bank.paid) == 1 and ending:
            raise ending
        if len(bank.paid) == 1:
            await bank.stall()
        return paid

    board = open_board(small_app(bank.pay, act=act, attempts=3))
    case = board.submit(SEVEN)
    if not ending:
        kill(board, bank)
    board.settle()
    case.expect(status="parked", reason="diverged")
    assert (len(bank.paid), len(case.events("tool_call"))) == (1, 1)
    with pytest.raises(Forbidden):
        do(board, retry_case)
    case.retry().expect("ok")
    assert len(bank.paid) == 2


def test_an_agent_that_asks_for_its_done_calls_may_go_on(open_board):
    bank, keys = Bank(key=["memo"]), made_up_keys()

    async def act(case, tools):
        earlier = await tools.done(bank.pay)
        for _ in range(2 - len(earlier)):
            await tools.call(bank.pay, next(keys))
            if len(bank.paid) == 1:
                raise ValueError("oops")
        return earlier[0].output

    case = open_board(small_app(bank.pay, act=act, attempts=2)).run(SEVEN).expect("ok")
    assert (len(bank.paid), case.result(Sum).memo) == (2, "0")


def test_a_wait_for_approval_breaks_a_turn_off_and_the_agents_own_wait_does_not(open_board):
    bank, keys = Bank(key=["memo"]), made_up_keys()
    bank.pay.authority_gate(lambda _: len(bank.paid) < 2)

    async def act(case, tools):
        await tools.call(bank.pay, next(keys))
        if not case.signal("go"):
            raise Wait("go")
        await tools.call(bank.pay, next(keys))

    case = open_board(small_app(bank.pay, act=act)).run(SEVEN).signal("go")
    assert len(bank.paid) == 2
    case.approve().expect(reason="diverged")
    assert len(bank.paid) == 2


def test_calls_made_together_are_judged_together(open_board):
    bank, memos = Bank(key=["memo"]), iter([["a"], ["b", "a"]])

    async def act(case, tools):
        await asyncio.gather(*(tools.call(bank.pay, Sum(amount=1, memo=m)) for m in next(memos)))
        assert len(bank.paid) == 2
        return SEVEN

    open_board(small_app(bank.pay, act=act, attempts=2)).run(SEVEN).expect("ok")


def test_after_a_kill_the_agent_cannot_leave_as_if_it_had_not_paid(open_board):
    bank = Bank(lookup=True)
    bank.after.append(bank.stall)

    async def act(case, tools):
        return Sum(amount=0) if bank.paid else await tools.call(bank.pay, case.input)

    board = open_board(small_app(bank.pay, act=act))
    case = board.submit(SEVEN)
    kill(board, bank)
    board.settle()
    case.expect("work", reason="diverged")


@pytest.mark.parametrize("plain", [False, True])
def test_gated_calls_of_a_case_are_judged_one_after_another(open_board, plain):
    bank, parts = Bank(key=["memo"]), [Sum(amount=900, memo=str(n)) for n in range(10)]
    bank.pay.authority_gate(lambda args: args.amount + sum(bank.amounts) <= 1000)

    async def gathers(case, tools):
        await asyncio.gather(*(tools.call(bank.pay, part) for part in parts))

    def threads(case, tools):
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(lambda part: tools.call_sync(bank.pay, part), parts))

    case = open_board(small_app(bank.pay, act=threads if plain else gathers)).run(SEVEN)
    case.expect(waiting_on="approval")
    assert (bank.amounts, len(case.events("approval_requested"))) == ([900], 1)


def test_a_plain_agent_runs_its_plain_gates_and_tools_on_its_own_thread(open_board):
    threads = []

    @tool
    def note(args: Sum) -> Sum:
        threads.append(threading.get_ident())
        return args

    note.state_gate(lambda _: threads.append(threading.get_ident()) is None)

    def act(case, tools):
        threads.append(threading.get_ident())
        return tools.call_sync(note, case.input)

    open_board(small_app(note, act=act)).run(SEVEN).expect("ok")
    assert threads == threads[:1] * 3


def pays_then(bank, ending):
    async def act(case, tools):
        paid = await tools.call(bank.pay, case.input)
        if not case.signal("go"):
            raise ending
        return paid

    return act


def test_a_cancel_that_would_pass_over_a_payment_is_refused_or_dropped(open_board):
    bank = Bank(idempotent=True)
    board = open_board(small_app(bank.pay, act=pays_then(bank, Wait("go"))))
    case = board.submit(SEVEN)
    bank.after.append(lambda: cancel_case(board.engine, SUBMITTER, "small", "1"))
    board.settle()
    assert len(case.expect("work", waiting_on="go").events("cancel_dropped")) == 1
    with pytest.raises(Conflict, match="has taken effect"):
        case.cancel()
    case.signal("go").expect("ok")


def test_an_effect_that_needs_no_undoing_holds_up_no_cancel(open_board):
    bank = Bank(needs_undo=False)
    app = small_app(bank.pay, act=pays_then(bank, Wait("go")))
    open_board(app).run(SEVEN).cancel().expect("undone")
    assert not app.notes()


@pytest.mark.parametrize(
    ("ending", "phase", "reason"),
    [
        (ValueError("oops"), "bad", "error"),
        (Undo("too_late", "The offer has lapsed."), "undone", "too_late"),
        (Wait("go"), "bad", "deadline"),
    ],
)
def test_giving_up_on_a_paid_case_takes_an_approver(open_board, ending, phase, reason):
    bank = Bank()
    app = small_app(bank.pay, act=pays_then(bank, ending), deadline=timedelta(hours=1))
    assert any("'work'" in note and "pay" in note for note in app.notes())
    board = open_board(app)
    case = board.run(SEVEN)
    board.advance(hours=2)
    case.expect("work", reason="effect_stands").end().expect(phase, reason=reason)
    assert found(board) == []


@pytest.mark.parametrize(("repeat_calls", "payments"), [(False, 1), (True, 2)])
def test_a_new_run_inherits_the_calls_that_stand(open_board, repeat_calls, payments):
    bank = Bank()
    edges = [Edge("ok", when=lambda result: result.memo == "3"), "bad"]

    async def act(case, tools):
        await tools.call(bank.pay, case.input)
        return Sum(amount=7, memo=str(case.run))

    board = open_board(small_app(bank.pay, act=act, edges=edges))
    case = board.run(SEVEN).expect("bad")
    with pytest.raises(Forbidden):
        do(board, retry_case, True)
    case.retry(repeat_calls=repeat_calls).expect("bad").retry().expect("ok")
    assert (len(bank.paid), len(case.events("tool_call")), found(board)) == (payments, payments, [])


def detour_app(bank, choices, **paying):
    """Each run of `choosing` takes the next choice: straight to paying, by a detour, or out."""
    ways = [Edge(to, when=lambda result, to=to: result.memo == to) for to in ("paying", "detour")]
    phases = [
        Phase("choosing", result=Sum, edges=[*ways, "bad"], undo="undone", on_error=PARK),
        Phase("detour", edges=["paying"], on_error=PARK),
        Phase("paying", tools=[bank.pay], edges=["ok"], on_error=PARK, **paying),
        *(Final(name, failed=name != "ok") for name in ("ok", "bad", "undone")),
    ]
    app = App(Workflow("small", input=Sum, phases=phases))
    app.agent("choosing", name="chooser")(lambda case, _: Sum(amount=0, memo=choices.pop(0)))
    app.agent("detour", name="walker")(lambda case, _: None)

    @app.agent("paying")
    async def worker(case, tools):
        await tools.call(bank.pay, case.input)

    return app


@pytest.mark.parametrize("wound_back", [False, True])
@pytest.mark.parametrize("idempotent", [False, True])
def test_another_route_after_a_lost_redis_meets_the_same_call(open_board, idempotent, wound_back):
    bank = Bank(idempotent=idempotent)
    board = open_board(detour_app(bank, ["paying", "detour"]))
    case = board.submit(SEVEN)
    copy = copy_redis(board) if wound_back else None
    board.settle()
    lose_redis(board, copy)
    upkeep(board)
    board.settle()
    assert case.expect("ok").path == ["choosing", "detour", "paying", "ok"]
    assert (bank.amounts, len(case.events("tool_call")), found(board)) == ([7], 1, [])


def test_a_replay_that_misses_a_call_is_put_before_a_person(open_board):
    bank = Bank()
    board = open_board(detour_app(bank, ["paying", "bad", "paying"]))
    case = board.run(SEVEN)
    lose_redis(board)
    upkeep(board)
    board.settle()
    case.expect("choosing", reason="effect_stands").end().expect("bad").retry().expect("ok")
    assert (bank.amounts, len(case.events("call_adopted")), found(board)) == ([7], 1, [])


@pytest.mark.parametrize("undo", ["did_nothing", "only_told"])
def test_an_undo_that_was_lost_halfway_does_not_write_off_its_payment(open_board, undo):
    bank, choices = Bank(), ["paying", "bad"]

    @tool(needs_undo=False)
    def tell(args: Sum) -> None:
        if undo == "did_nothing":
            raise Refused("closed", "The office is closed.")

    ways = [Edge("paying", when=lambda result: result.memo == "paying"), "bad"]
    phases = [
        Phase("choosing", result=Sum, edges=ways, on_error=PARK),
        Phase("paying", tools=[bank.pay], edges=["ok"], undo="undoing", on_error=PARK),
        Phase("undoing", tools=[tell], edges=["bad"], on_error=PARK, attempts=1),
        Final("ok"),
        Final("bad", failed=True),
    ]
    app = App(Workflow("small", input=Sum, phases=phases))
    app.agent("choosing", name="chooser")(lambda case, _: Sum(amount=0, memo=choices.pop(0)))

    @app.agent("paying")
    async def payer(case, tools):
        await tools.call(bank.pay, case.input)
        raise Undo("no_goods", "The goods are gone.")

    @app.agent("undoing")
    async def undoer(case, tools):
        await tools.call(tell, case.input)
        raise Wait("refund")

    board = open_board(app)
    case = board.run(SEVEN).expect(
        "undoing", status="parked" if undo == "did_nothing" else "waiting"
    )
    lose_redis(board)
    upkeep(board)
    board.settle()
    case.expect("choosing", reason="effect_stands")


def test_a_case_that_ends_unaware_of_a_call_is_put_before_a_person(open_board):
    bank = Bank()
    board = open_board(detour_app(bank, ["paying", "bad"]))
    case = board.submit(SEVEN)
    copy = copy_redis(board)
    board.settle()
    lose_redis(board, copy)
    board.settle()
    assert len(case.expect("bad").events("discrepancy")) == 1
    [told] = board.wait(list_discrepancies(board.engine, SUBMITTER)).items
    assert (told.code, told.key, found(board)) == ("unaccounted", bank.paid[0][0], [])


def test_a_cancel_does_not_pass_over_a_payment_that_redis_lost(open_board):
    bank = Bank()
    board = open_board(detour_app(bank, ["paying", "paying"], undo="undone"))
    case = board.submit(SEVEN)
    copy = copy_redis(board)
    board.settle()
    lose_redis(board, copy)
    case.cancel().expect("ok")
    assert (bank.amounts, len(case.events("cancel_dropped"))) == ([7], 1)


def test_each_lap_has_its_own_keys_and_leaves_nothing_behind(open_board):
    bank, sizes = Bank(), []

    async def act(case, tools):
        if not case.signals("go"):
            raise Wait("go")
        await tools.call(bank.pay, Sum(amount=sum(case.signals("go"))))
        return SEVEN

    board = open_board(small_app(bank.pay, act=act, edges=[Edge("work", when=bool), "ok"]))
    case = board.run(SEVEN)
    for lap in range(6):
        case.signal("go", lap)
        with raw(board) as link:
            sizes.append(link.hlen("phaseboard:{0}:case:small/1"))
    assert bank.paid == [(f"small/1/1/work/{lap + 1}/pay", lap) for lap in range(6)]
    assert len(set(sizes[2:])) == 1


def test_a_plain_agent_may_call_from_an_event_loop_of_its_own(open_board):
    bank = Bank()

    def act(case, tools):
        return asyncio.run(tools.call(bank.pay, case.input))

    board = open_board(small_app(bank.pay, act=act))
    cases = [board.submit(SEVEN) for _ in range(8)]
    board.settle()
    assert [case.phase for case in cases] == ["ok"] * 8
