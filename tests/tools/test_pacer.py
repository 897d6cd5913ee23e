"""The line for a pace, on a real Redis. Each Pacer stands for a process."""

import asyncio
from datetime import timedelta

import pytest

from phaseboard import Call, Outage, Pace, Wait, tool
from phaseboard.ext.cases import Engine
from phaseboard.ext.pacing import paced
from phaseboard.tools import pacer as pacer_module
from phaseboard.tools.pacer import Pacer
from tests.support.servers import eventually
from tests.support.small_app import Sum, small_app

EACH_MINUTE = Pace("slow", per_second=1 / 60)
ALONE = Pace("alone", at_once=1)


class Process:
    def __init__(self, board):
        self.board, self.pacer = board, Pacer(board.engine.board)

    def enter(self, pace, waiter, case=""):
        """Its place, or the seconds for which it is sent away."""

        async def enter():
            try:
                return await self.pacer.enter(pace, waiter, 30, case)
            except Wait as wait:
                assert wait.on == "pace"
                return wait.seconds

        return self.board.wait(enter())

    def starts(self, pace, waiter):
        return isinstance(self.enter(pace, waiter), pacer_module.Place)

    def die(self):
        self.board.loop.call_soon_threadsafe(self.pacer.close)


@pytest.fixture
def processes(refund_board):
    """Two Processes on `refund_board`."""
    both = Process(refund_board), Process(refund_board)
    yield both
    for process in both:
        process.die()


@pytest.fixture
def impatient(monkeypatch):
    """A waiter is sent away after a moment, and not after seconds."""
    monkeypatch.setattr(pacer_module, "PATIENCE_SECONDS", 0.05)


@pytest.fixture
def woken(monkeypatch):
    """The keys of the cases that were to be woken. One with 'cancelled' in it has ended."""
    keys = []

    def wake(conn, outbox, waiters):
        keys.extend(waiter.split()[1] for waiter in waiters)
        return [waiter for waiter in waiters if "cancelled" in waiter]

    monkeypatch.setattr(pacer_module, "_wake", wake)
    return keys


def test_waiters_are_told_their_turn_and_keep_it(refund_board, processes):
    one, two = processes
    assert one.starts(EACH_MINUTE, "a")
    waits = [
        process.enter(EACH_MINUTE, w) for process, w in zip((two, one, two), "bcd", strict=True)
    ]
    assert [round(seconds / 60) for seconds in waits] == [1, 2, 3]
    assert round(two.enter(EACH_MINUTE, "c") / 60) == 2
    refund_board.advance(seconds=waits[0] + 1)
    assert [one.starts(EACH_MINUTE, waiter) for waiter in "ecb"] == [False, False, True]


def test_late_waiters_cause_no_burst_and_one_that_never_comes_is_passed(refund_board, processes):
    one, _ = processes
    assert [one.starts(EACH_MINUTE, waiter) for waiter in "abcde"] == [True] + [False] * 4
    refund_board.advance(minutes=30)
    assert one.starts(EACH_MINUTE, "c")
    waits = {waiter: one.enter(EACH_MINUTE, waiter) for waiter in ("new", "e", "d")}
    assert round(waits["d"] / 60) == 1
    assert [round(one.enter(EACH_MINUTE, waiter) / 60) for waiter in ("e", "new")] == [2, 3]


def test_a_short_wait_is_spent_in_enter_and_spreads_the_starts(refund_board, processes):
    pace, now_ms = Pace("quick", per_second=50), refund_board.engine.board.now_ms

    async def start(number):
        await processes[number % 2].pacer.enter(pace, str(number), 30)
        return now_ms()

    async def all_at_once():
        return now_ms(), sorted(await asyncio.gather(*map(start, range(10))))

    began, starts = refund_board.wait(all_at_once())
    assert all(at - began >= 20 * number - 5 for number, at in enumerate(starts))


def test_a_place_goes_to_the_oldest_waiter_whose_case_is_woken(processes, impatient, woken):
    one, two = processes
    place = one.enter(ALONE, "a")
    assert two.enter(ALONE, "b", "refund/b") > 20
    assert two.enter(ALONE, "c", "refund/c") > 20
    one.board.wait(place.leave())
    one.board.wait(place.leave())
    assert "refund/b" in woken
    assert not one.starts(ALONE, "new")
    assert isinstance(two.enter(ALONE, "b", "refund/b"), pacer_module.Place)


def test_cancelled_cases_are_passed_at_once(processes, impatient, woken):
    one, _ = processes
    place = one.enter(ALONE, "a")
    for number in range(30):
        one.enter(ALONE, str(number), f"refund/cancelled-{number}")
    one.enter(ALONE, "last", "refund/last")
    one.board.wait(place.leave())
    assert "refund/last" in woken
    assert one.starts(ALONE, "last")


def test_a_case_that_one_process_failed_to_wake_is_woken_by_another(
    processes, impatient, woken, monkeypatch
):
    async def down(*_):
        raise Outage("database_down", "It is away.")

    one, two = processes
    place = one.enter(ALONE, "a")
    two.enter(ALONE, "b", "refund/b")
    with monkeypatch.context() as patch:
        patch.setattr(one.board.engine.board, "write", down)
        one.board.wait(place.leave())
    one.die()
    one.board.advance(seconds=3)
    eventually(lambda: "refund/b" in woken)


def test_the_place_of_a_dead_process_is_freed_after_its_hold(refund_board, processes, impatient):
    one, two = processes
    assert one.starts(ALONE, "a")
    one.die()
    refund_board.advance(seconds=15)
    assert not two.starts(ALONE, "b")
    refund_board.advance(timedelta(seconds=15))
    assert two.starts(ALONE, "b")


def test_a_cancelled_waiter_gives_up_the_place_that_it_was_given(refund_board, processes):
    pace, pacer = Pace("both", per_second=1, at_once=2), processes[0].pacer
    link = refund_board.engine.board.partitions[0].link

    async def held():
        return await link.send(("ZCARD", f"{link.prefix}pace-held:both"))

    async def cancel_second():
        await pacer.enter(pace, "a", 30)
        second = asyncio.create_task(pacer.enter(pace, "b", 30))
        while await held() < 2 and not second.done():
            pass
        second.cancel()
        await asyncio.wait([second])
        return await held()

    assert refund_board.wait(cancel_second()) == 1


def test_a_lost_redis_forgets_the_line_and_goes_on(refund_board, processes):
    one, board = processes[0], refund_board.engine.board
    place = one.enter(ALONE, "a")
    refund_board.wait(board.partitions[0].link.send(("FLUSHALL",)))
    refund_board.wait(place.leave())
    with pytest.raises(Outage):
        one.enter(ALONE, "b")
    refund_board.restart()
    again = Process(refund_board)
    assert again.starts(ALONE, "b")
    again.die()


def test_other_code_waits_for_its_turn(refund_board, impatient):
    running, most = set(), []

    async def job(number):
        async with paced(refund_board.engine, Pace("two", at_once=2)):
            running.add(number)
            most.append(len(running))
            await refund_board.engine.board.census()
            running.remove(number)

    async def jobs():
        await asyncio.gather(*map(job, range(8)))

    refund_board.wait(jobs())
    assert len(most) == 8
    assert max(most) <= 2


def test_a_tool_that_joins_a_pace_with_its_call_gives_up_its_worker(open_board):
    ran = []

    @tool(idempotent=True)
    async def pay(args: Sum, call: Call[Sum]) -> None:
        async with paced(call.use(Engine), EACH_MINUTE, call):
            ran.append(args.amount)

    async def act(case, tools):
        await tools.call(pay, case.input)
        return case.input

    board = open_board(small_app(pay, act=act), skip_backoff=False)
    cases = [board.run(Sum(amount=amount)) for amount in (1, 2, 3)]
    assert [case.waiting_on for case in cases] == [None, "pace", "pace"]
    for expected in [1, 2], [1, 2, 3]:
        board.advance(seconds=60)
        assert ran == expected
    assert not any(case.events("error") for case in cases)
