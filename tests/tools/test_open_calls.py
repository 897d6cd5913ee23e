"""A call is open until it is known to be done or not done, and no case moves meanwhile."""

import asyncio
import threading
from contextlib import suppress
from datetime import timedelta
from functools import partial
from unittest.mock import AsyncMock

import pytest
import sqlalchemy as sa

from phaseboard import (
    PARK,
    App,
    Call,
    Database,
    Final,
    Outage,
    Park,
    Phase,
    Refused,
    Wait,
    Workflow,
    batch_tool,
    tool,
)
from phaseboard.blackboard import tables
from phaseboard.contracts.errors import Conflict, Forbidden, Invalid
from phaseboard.engine.access import Caller
from phaseboard.engine.calls import dismiss_discrepancy, list_discrepancies
from phaseboard.engine.interventions import cancel_case, resolve_case, retry_case
from phaseboard.tools.pool import POOL
from tests.support.audits import found
from tests.support.board_faults import claim, copy_redis, expire_leases, lose_redis, play
from tests.support.servers import eventually
from tests.support.small_app import Sum, small_app
from tests.support.small_bank import Bank, freeze, kill, thaw

APPROVER, SUBMITTER = Caller("finance", "approver"), Caller("shop", "submitter")
SEVEN = Sum(amount=7)


def discrepancies(board):
    return board.wait(list_discrepancies(board.engine, APPROVER)).items


def stall_after_next_write(board, bank, monkeypatch):
    write = board.engine.database.write

    async def slow_write(*args):
        monkeypatch.undo()
        written = await write(*args)
        await bank.stall()
        return written

    monkeypatch.setattr(board.engine.database, "write", slow_write)


def do(board, operation, caller, *more, **options):
    return board.wait(operation(board.engine, caller, "small", "1", *more, **options))


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("flag", ["lookup", "idempotent"])
def test_a_kill_needs_no_person_and_no_attempt(open_board, database_url, flag, moment):
    bank = Bank(**{flag: True})
    getattr(bank, moment).append(bank.stall)
    board = open_board(small_app(bank.pay), database_url=database_url)
    case = board.submit(SEVEN)
    kill(board, bank)
    board.settle()
    case.expect("ok")
    assert (bank.amounts, len(case.events("tool_call")), found(board)) == ([7], 1, [])


def test_a_lookup_says_no_only_once_the_lost_try_has_timed_out(open_board):
    bank = Bank(lookup=True, timeout=timedelta(minutes=5))
    bank.before.append(bank.stall)
    board = open_board(small_app(bank.pay), skip_backoff=False)
    case = board.submit(SEVEN)
    frozen = freeze(board, bank)
    board.settle()
    case.expect(waiting_on="call")
    assert thaw(board, bank, frozen) == "lease_lost"
    board.settle()
    case.expect("ok")
    assert (bank.tries, discrepancies(board), found(board)) == (1, [], [])


@pytest.mark.parametrize("happened", [True, False])
def test_an_approver_says_whether_it_happened(open_board, happened):
    bank = Bank()
    (bank.after if happened else bank.before).append(ConnectionResetError("reply lost"))
    board = open_board(small_app(bank.pay))
    case = board.run(SEVEN).expect(status="parked", reason="outcome_unknown")
    with pytest.raises(Forbidden):
        do(board, retry_case, SUBMITTER)
    with pytest.raises(Invalid, match="output"):
        do(board, resolve_case, APPROVER, True)
    answer = (happened, {"amount": 7} if happened else None)
    do(board, resolve_case, APPROVER, *answer, note="seen on the statement")
    with pytest.raises(Conflict):  # a second click
        do(board, resolve_case, APPROVER, *answer)
    board.settle()
    case.expect("ok")
    [said] = case.events("call_resolved")
    assert (said["actor"], said["happened"]) == ("finance", happened)
    assert (bank.amounts, len(case.events("tool_call")), found(board)) == ([7], 1, [])


def test_a_cancel_waits_for_an_unknown_outcome(open_board):
    bank = Bank()
    bank.before.append(ConnectionResetError())
    case = open_board(small_app(bank.pay)).run(SEVEN)
    case.cancel().expect("work", reason="outcome_unknown")
    case.resolve(False).expect("undone")
    assert bank.paid == []


def test_a_try_that_sent_nothing_is_no_unknown_outcome(open_board):
    bank = Bank()
    bank.before += [Outage("bank_down", "No route.", sent=False)] * 2
    open_board(small_app(bank.pay)).run(SEVEN).expect("ok")
    assert (bank.tries, bank.amounts) == (3, [7])


def test_a_try_that_sent_nothing_does_not_speak_for_an_earlier_one(open_board):
    bank = Bank(idempotent=True)
    bank.after.append(Outage("bank_down", "Reset."))
    bank.before += [None, Outage("bank_down", "No route.", sent=False)]
    board = open_board(small_app(bank.pay), skip_backoff=False)
    case = board.run(SEVEN)
    board.advance(seconds=1)
    assert bank.tries == 2
    case.cancel().expect("work", reason="outcome_unknown")


def test_an_idempotent_refusal_closes_the_call_and_reaches_the_agent_once(open_board):
    bank = Bank(idempotent=True)
    bank.before += [Outage("bank_down", "Reset."), Refused("frozen", "It is frozen.")]
    open_board(small_app(bank.pay)).run(SEVEN).expect("bad", reason="frozen")
    assert bank.tries == 2


def test_an_agent_that_swallows_an_error_cannot_pass_over_its_payment(open_board):
    bank = Bank(lookup=True)
    bank.after.append(ConnectionResetError())

    async def act(case, tools):
        try:
            return await tools.call(bank.pay, case.input)
        except ConnectionError:
            return Sum(amount=0)

    case = open_board(small_app(bank.pay, act=act)).run(SEVEN).expect("ok")
    assert (case.result(Sum).amount, bank.amounts) == (7, [7])


@pytest.mark.parametrize(("lookup", "reason"), [(False, "outcome_unknown"), (True, "stale")])
def test_a_later_try_passes_the_gates(open_board, lookup, reason):
    bank = Bank(idempotent=True, lookup=lookup)
    bank.before.append(Outage("bank_down", "Reset."))
    bank.pay.state_gate(lambda _: not bank.tries)
    open_board(small_app(bank.pay)).run(SEVEN).expect(reason=reason)
    assert bank.paid == []


@pytest.mark.parametrize(("away_seconds", "status"), [(0, "done"), (120, "parked")])
def test_only_a_try_that_a_crash_has_just_cut_off_skips_the_gates(open_board, away_seconds, status):
    bank = Bank(idempotent=True)
    bank.after.append(bank.stall)
    bank.pay.state_gate(lambda _: not bank.paid)
    board = open_board(small_app(bank.pay))
    case = board.submit(SEVEN)
    kill(board, bank)
    board.advance(seconds=away_seconds)
    case.expect(status=status)


def test_an_approval_outlasts_a_try_that_did_not_happen(open_board):
    bank = Bank(lookup=True)
    bank.before.append(Outage("bank_down", "Reset."))
    bank.pay.authority_gate(lambda _: False)
    case = open_board(small_app(bank.pay)).run(SEVEN).approve(edit={"amount": 5}).expect("ok")
    assert (bank.amounts, len(case.events("approval_requested"))) == ([5], 1)


def test_polling_a_pending_call_is_no_new_try(open_board):
    bank = Bank(idempotent=True)
    bank.after += [Wait("bank", 60)] * 3
    bank.pay.state_gate(lambda _: not bank.paid)
    board = open_board(small_app(bank.pay))
    case = board.run(SEVEN)
    for _ in range(3):
        case.expect(waiting_on="bank")
        board.advance(seconds=61)
    case.expect("ok")


def test_a_tool_that_waits_is_not_run_again_unless_that_is_safe(open_board):
    bank = Bank()
    bank.after.append(Wait("bank", 60))
    open_board(small_app(bank.pay)).run(SEVEN).expect(reason="outcome_unknown")


def test_an_open_idempotent_call_is_left_to_the_undo_phase(open_board):
    bank, stopped = Bank(idempotent=True), []
    bank.after.append(Wait("challenge"))
    paying = Phase("paying", tools=[bank.pay], edges=["ok"], undo="stopping", on_error=PARK)
    stopping = Phase("stopping", edges=["undone"], on_error=PARK)
    app = App(Workflow("small", input=Sum, phases=[paying, stopping, Final("ok"), Final("undone")]))

    @app.agent("paying")
    async def payer(case, tools):
        await tools.call(bank.pay, case.input)

    @app.agent("stopping")
    async def stopper(case, tools):
        stopped.extend((late.key, late.arguments.amount) for late in tools.left_open(bank.pay))

    board = open_board(app)
    board.run(SEVEN).cancel().expect("undone")
    assert (stopped, found(board)) == (bank.paid, [])


@pytest.mark.parametrize("plain", [False, True])
def test_a_thread_that_outlasts_its_timeout_is_not_joined_by_another(open_board, plain):
    release, runs = threading.Event(), []

    @tool(idempotent=True, timeout=timedelta(milliseconds=50))
    def slow(args: Sum) -> Sum:
        runs.append(args)
        assert release.wait(30)
        return args

    slow.lookup(lambda _: None)
    act = (lambda case, tools: tools.call_sync(slow, case.input)) if plain else None
    board = open_board(small_app(slow, act=act, attempts=5))
    try:
        case = board.run(SEVEN).expect(reason="outcome_unknown")
    finally:
        release.set()
    eventually(lambda: case.status == "ready")
    board.settle()
    case.expect("ok")
    assert (len(runs), len(case.events("tool_call")), found(board)) == (1, 1, [])


def test_a_call_that_its_agent_gave_up_on_stays_open(open_board):
    bank = Bank()
    bank.after.append(bank.stall)

    async def act(case, tools):
        call = asyncio.create_task(tools.call(bank.pay, case.input))
        await bank.stalled.wait()
        call.cancel()
        return case.input

    case = open_board(small_app(bank.pay, act=act)).run(SEVEN)
    case.expect("work", reason="outcome_unknown")


def test_a_late_worker_cannot_begin_a_call_of_a_cancelled_case(open_board, database_url):
    bank = Bank()
    board = open_board(small_app(bank.pay), database_url=database_url)
    case = board.submit(SEVEN)
    [late] = claim(board, "worker")
    expire_leases(board)
    case.cancel().expect("undone")
    assert (play(board, late), bank.tries) == ("lease_lost", 0)


@pytest.mark.parametrize(("cancel", "code"), [(True, "happened"), (False, "happened_twice")])
def test_a_late_effect_is_put_before_a_person_after_the_case_has_ended(open_board, cancel, code):
    bank = Bank(lookup=True)
    bank.before.append(bank.stall)
    board = open_board(small_app(bank.pay))
    case = board.submit(SEVEN)
    frozen = freeze(board, bank)
    if cancel:
        do(board, cancel_case, SUBMITTER)
    board.settle()
    case.expect(status="done")
    thaw(board, bank, frozen)
    [told] = discrepancies(board)
    assert (told.code, told.case_id, len(case.events("discrepancy"))) == (code, "1", 1)
    assert found(board) == []
    for _ in range(2):
        board.wait(dismiss_discrepancy(board.engine, APPROVER, told.id, "Refunded."))
    assert (discrepancies(board), len(case.events("discrepancy_dismissed"))) == ([], 1)


@pytest.mark.parametrize("fails", ["within", "late"])
def test_a_local_tool_that_committed_nothing_leaves_no_open_call(open_board, database_url, fails):
    def book(conn):
        conn.execute(tables.facts.insert().values(name="booked", value="1"))
        if fails == "within":
            raise ValueError("no")

    @tool(local=True)
    async def write(args: Sum, call) -> Sum:
        await call.use(Database).write(book)
        return args

    board = open_board(small_app(write), database_url=database_url)
    case = board.submit(SEVEN)
    if fails == "late":
        [late] = claim(board, "worker")
        expire_leases(board)
        case.cancel()
        assert play(board, late) == "lease_lost"
    board.settle()
    case.expect("bad" if fails == "within" else "undone")
    booked = sa.select(tables.facts).filter_by(name="booked")
    assert board.wait(board.engine.read(lambda conn: conn.execute(booked).all())) == []


def test_verify_finds_a_call_that_the_log_lacks_and_a_row_that_the_ledger_lost(open_board):
    board = open_board(small_app(Bank().pay))
    board.run(SEVEN).expect("ok").events()
    ledger, transact = tables.ledger, board.engine.database.transact
    row = {"key": "small/1", "number": 4, "kind": "try", "call": "small/1/1/work/1/other"}
    transact(lambda conn: conn.execute(ledger.insert().values(**row, detail='{"try_id":"a"}')))
    assert found(board) == [("call_forgotten", "small/1")]
    transact(lambda conn: conn.execute(ledger.delete().where(ledger.c.number > 1)))
    assert found(board) == [("ledger_gap", "small/1")]


def test_a_gate_judges_a_call_only_once_the_calls_before_it_are_settled(open_board):
    bank = Bank(idempotent=True, key=["memo"])
    bank.before.append(ConnectionResetError())
    bank.pay.authority_gate(lambda args: args.amount + sum(bank.amounts) <= 10)

    async def act(case, tools):
        calls = (tools.call(bank.pay, Sum(amount=7, memo=memo)) for memo in "ab")
        await asyncio.gather(*calls, return_exceptions=True)
        return case.input

    open_board(small_app(bank.pay, act=act)).run(SEVEN).expect(waiting_on="approval")
    assert bank.amounts == [7]


def test_a_quick_second_try_does_not_cut_short_the_time_of_a_lost_one(open_board):
    bank = Bank(idempotent=True, lookup=True, timeout=timedelta(minutes=5))
    bank.before += [bank.stall, ConnectionResetError()]
    board = open_board(small_app(bank.pay), skip_backoff=False)
    case = board.submit(SEVEN)
    frozen = freeze(board, bank)
    board.settle()
    case.expect("work", waiting_on="call")
    thaw(board, bank, frozen)
    board.advance(minutes=5)
    case.expect("ok")
    assert (bank.amounts, discrepancies(board)) == ([7], [])


def test_nobody_is_asked_what_the_ledger_knows_and_a_wound_back_redis_does_not(open_board):
    bank = Bank(idempotent=True)
    bank.before += [Outage("bank_down", "Reset."), Refused("frozen", "It is frozen.")]
    bank.pay.state_gate(lambda _: bank.tries < 2)
    board = open_board(small_app(bank.pay), skip_backoff=False)
    case = board.run(SEVEN)
    copy = copy_redis(board)
    board.advance(seconds=1)
    lose_redis(board, copy)
    board.advance(seconds=1)
    case.expect("bad", reason="stale")


def test_an_answer_that_was_remembered_without_its_call_does_not_hide_the_payment(open_board):
    bank = Bank(lookup=True)
    bank.after.append(ConnectionResetError())

    async def act(case, tools):
        async def pay():
            with suppress(ConnectionError):
                return (await tools.call(bank.pay, case.input)).amount

        return Sum(amount=await tools.remember("paid", pay) or 0)

    open_board(small_app(bank.pay, act=act)).run(SEVEN).expect("work", reason="diverged")


def test_a_new_key_does_not_stand_in_for_a_call_that_only_seemed_to_fail(open_board):
    bank = Bank(lookup=True, key=["memo"])
    bank.after.append(ConnectionResetError())

    async def act(case, tools):
        for earlier in await tools.done(bank.pay):
            return earlier.output
        for memo in "abc":
            with suppress(ConnectionError):
                return await tools.call(bank.pay, Sum(amount=7, memo=memo))
        return None

    open_board(small_app(bank.pay, act=act)).run(SEVEN).expect("ok")
    assert bank.amounts == [7]


@pytest.mark.parametrize("swallows", [False, True])
def test_an_agent_that_pays_anew_whenever_a_reply_is_lost_is_stopped(open_board, swallows):
    bank = Bank(lookup=True, key=["memo"])
    bank.after += [ConnectionResetError()] * 50

    async def act(case, tools):
        memo = str(len(await tools.done(bank.pay)))
        with suppress(*[ConnectionError] * swallows):
            await tools.call(bank.pay, Sum(amount=7, memo=memo))
        return case.input

    open_board(small_app(bank.pay, act=act)).run(SEVEN).expect(reason="diverged")
    assert len(bank.paid) == 2


@pytest.mark.parametrize("answer", [Park("closed", "Ring the bank."), Wait("bank")])
def test_an_approver_can_settle_a_call_whose_lookup_never_will(open_board, answer):
    bank = Bank()
    bank.after.append(ConnectionResetError())

    @bank.pay.lookup
    def find(args):
        raise answer

    board = open_board(small_app(bank.pay, on_error=PARK, deadline=timedelta(hours=1)))
    case = board.run(SEVEN)
    board.advance(hours=2 * isinstance(answer, Wait))
    case.expect(status="parked").resolve(True, output={"amount": 7}).expect("ok")
    assert bank.amounts == [7]


def test_a_call_that_did_not_happen_is_not_made_after_its_deadline(open_board):
    bank = Bank()
    bank.before.append(ConnectionResetError())
    board = open_board(small_app(bank.pay, deadline=timedelta(hours=1)))
    case = board.run(SEVEN)
    board.advance(hours=2)
    case.resolve(False).expect("bad", reason="deadline")
    assert bank.paid == []


def test_a_pending_call_is_not_polled_while_the_last_poll_still_runs(open_board):
    release, polls = threading.Event(), []

    @tool(idempotent=True, timeout=timedelta(milliseconds=200))
    def slow(args: Sum) -> Sum:
        polls.append(args)
        if len(polls) == 1:
            raise Wait("go")
        assert release.wait(30)
        return args

    async def act(case, tools):
        with suppress(TimeoutError):
            await tools.call(slow, case.input)
        return await tools.call(slow, case.input)

    try:
        case = open_board(small_app(slow, act=act), skip_backoff=False).run(SEVEN).signal("go")
        assert (case.waiting_on, len(polls)) == ("call", 2)
    finally:
        release.set()


def test_a_tool_does_not_start_once_its_try_may_have_been_given_up(open_board, monkeypatch):
    bank = Bank(lookup=True)
    board = open_board(small_app(bank.pay))
    case = board.submit(SEVEN)
    stall_after_next_write(board, bank, monkeypatch)
    frozen = freeze(board, bank)
    thaw(board, bank, frozen)
    assert bank.tries == 0
    board.settle()
    assert (case.phase, bank.amounts, discrepancies(board)) == ("ok", [7], [])


@pytest.mark.parametrize("batch", [False, True])
def test_a_plain_tool_does_not_start_after_a_long_wait_for_its_thread(
    open_board, monkeypatch, batch
):
    bank, paid, run = Bank(), [], POOL.run

    def pay(args: Sum) -> Sum:
        paid.append(args.amount)
        return args

    def pay_all(calls: list[Call[Sum]]) -> list[Sum | BaseException]:
        return [pay(call.args) for call in calls]

    async def queued(*args):
        monkeypatch.undo()
        await bank.stall()
        return await run(*args)

    timeout = timedelta(seconds=10)
    made = batch_tool(idempotent=True, timeout=timeout)(pay_all) if batch else tool(pay)
    board = open_board(small_app(made))
    case = board.submit(SEVEN)
    monkeypatch.setattr(POOL, "run", queued)
    thaw(board, bank, freeze(board, bank))
    assert paid == []
    board.settle()
    assert (case.phase, paid) == ("ok", [7])


def test_a_try_whose_row_outlasted_its_turn_is_not_taken_for_a_crashed_one(open_board, monkeypatch):
    bank, verdicts = Bank(idempotent=True), [True]
    bank.pay.state_gate(lambda _: bool(verdicts) and verdicts.pop())
    board = open_board(
        small_app(bank.pay, act=lambda case, tools: tools.call_sync(bank.pay, SEVEN), attempts=2)
    )
    case = board.submit(SEVEN)

    async def time_out(turn):
        task = asyncio.create_task(turn.play(turn.assignment.act))
        await bank.stalled.wait()
        turn.overdue = task.cancel()
        return await task

    [turn] = claim(board, "worker")
    stall_after_next_write(board, bank, monkeypatch)
    assert board.wait(time_out(turn)) == "committed"
    monkeypatch.setattr(board.engine.toolbox.ledger, "report", AsyncMock())  # it comes too late
    board.loop.call_soon_threadsafe(bank.go_on.set)
    eventually(lambda: not turn.tools.in_flight)
    board.settle()
    assert (case.phase, bank.tries, discrepancies(board), found(board)) == ("bad", 0, [], [])


def test_a_stop_does_not_wait_for_a_call_that_has_ended_and_reported(open_board):
    release = threading.Event()

    @tool(timeout=timedelta(seconds=0.05))
    def pay(args: Sum) -> Sum:
        release.wait(60)
        return args

    board = open_board(small_app(pay))
    board.submit(SEVEN)
    [turn] = claim(board, "worker")
    play(board, turn)
    assert turn.tools.in_flight
    release.set()
    eventually(lambda: not turn.tools.in_flight)


@pytest.mark.parametrize("how", ["resolve", "retry"])
def test_an_answer_that_is_sent_twice_allows_one_more_try(open_board, how):
    bank = Bank()
    bank.after += [ConnectionResetError(), ConnectionResetError()]
    board = open_board(small_app(bank.pay, attempts=3))
    case = board.run(SEVEN)
    say_no = partial(case.resolve, False) if how == "resolve" else case.retry
    say_no().expect(reason="outcome_unknown")
    with pytest.raises(Conflict, match="a moment ago"):
        say_no()
    assert bank.tries == 2
    board.advance(seconds=10)
    say_no().expect("ok")


def test_a_retry_for_a_deadline_does_not_say_that_a_call_did_not_happen(open_board):
    bank = Bank()
    bank.after.append(ConnectionResetError())
    board = open_board(small_app(bank.pay, deadline=timedelta(hours=1), on_deadline=PARK))
    case = board.run(SEVEN).expect(reason="outcome_unknown")
    board.advance(hours=2)
    case.cancel().expect(status="parked", reason="deadline")
    case.retry().expect(status="parked", reason="outcome_unknown")
    assert (bank.amounts, case.events("call_resolved")) == ([7], [])
