"""A running worker: what it claims, how long it keeps leases, and how it stops."""

import asyncio
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from phaseboard import Wait, tool
from phaseboard.agents.worker import Worker
from phaseboard.blackboard.partition import SCRIPT_BYTES
from phaseboard.engine.engine import Engine
from tests.support.board_faults import raw
from tests.support.servers import eventually
from tests.support.small_app import Sum, small_app

ONE = Sum(amount=1)


@contextmanager
def working(board, lease_seconds=30):
    """A worker runs meanwhile. Gives .stop(), which does not wait, and the sizes of its .claims."""
    config = replace(board.config, lease_seconds=lease_seconds)
    engine, stop, claims = board.wait(Engine(board.app, config).__aenter__()), asyncio.Event(), []
    [partition] = engine.board.partitions
    claim = partition.claim

    async def counted(*args, **options):
        claimed = await claim(*args, **options)
        claims.extend([len(claimed.cases)] if claimed.cases else [])
        return claimed

    def ask_to_stop():
        board.loop.call_soon_threadsafe(stop.set)

    partition.claim = counted
    run = asyncio.run_coroutine_threadsafe(Worker(engine, "worker").run(stop), board.loop)
    try:
        yield SimpleNamespace(stop=ask_to_stop, claims=claims, ended=run.done)
    finally:
        ask_to_stop()
        run.result(60)
        board.wait(engine.close())


@pytest.fixture(autouse=True)
def _short_polls(monkeypatch):
    """A worker notices a stop within a poll."""
    monkeypatch.setattr("phaseboard.blackboard.partition.BLOCK_MS", 50)


def submit(board, count, given=ONE):
    workflow, engine = board.app.workflow("small"), board.engine
    board.wait(
        engine.submit([engine.submission(workflow, str(n), given, "t") for n in range(count)])
    )


def count(board, status):
    counts = board.wait(board.engine.board.census()).counts
    return sum(number for group, number in counts.items() if group[2] == status)


def lease_left_ms(link, case):
    """Read past the event loop, which may be blocked."""
    due = int(link.hget(f"phaseboard:{{0}}:case:small/{case.id}", "due"))
    seconds, microseconds = link.time()
    return due - seconds * 1000 - microseconds // 1000


def outlast_a_lease(board, case):
    with raw(board) as link:
        key = f"phaseboard:{{0}}:case:small/{case.id}"
        first_due = int(link.hget(key, "due"))
        eventually(lambda: link.time()[0] * 1000 > first_due)


def test_a_tool_that_blocks_is_named_and_its_cases_are_claimed_a_few_at_a_time(open_board):
    ran = []

    # It needs no row in the ledger, so a slow database cannot put off the blocking.
    @tool(read_only=True)
    async def post(args: Sum, call) -> Sum:
        time.sleep(0.06)
        ran.append(call.case.key)
        return args

    board = open_board(small_app(post))
    submit(board, 30)
    with capture_logs() as logs, working(board) as worker:
        eventually(lambda: count(board, "done") == 30)
    assert len(ran) == len(set(ran)) == 30
    assert max(worker.claims) <= 10
    assert [log["by"] for log in logs if log["event"] == "event_loop_blocked"] == ["the tool post"]


@pytest.mark.parametrize("slow", [False, True])
def test_turns_that_do_not_block_are_claimed_in_full_batches(open_board, slow):
    release = asyncio.Event()

    async def act(case, tools):
        if slow:
            await release.wait()
        return ONE

    board = open_board(small_app(act=act))
    submit(board, 600)
    with working(board) as worker:
        eventually(lambda: sum(worker.claims) == 600)
        board.loop.call_soon_threadsafe(release.set)
    assert 256 in worker.claims


@pytest.mark.parametrize("past_the_timeout", [False, True])
def test_a_blocked_loop_keeps_its_leases_until_the_phases_timeout(open_board, past_the_timeout):
    began, release = threading.Event(), threading.Event()

    async def act(case, tools):
        began.set()
        release.wait(60)
        return ONE

    timeout = timedelta(seconds=0.1 if past_the_timeout else 600)
    board = open_board(small_app(act=act, timeout=timeout))
    case = board.submit(ONE)
    with working(board, lease_seconds=1), raw(board) as link:
        began.wait(60)
        outlast_a_lease(board, case)
        eventually(lambda: (lease_left_ms(link, case) < 0) == past_the_timeout)
        release.set()
    assert case.phase == ("work" if past_the_timeout else "ok")


def test_an_answer_from_redis_is_read_after_a_block_that_outlasts_its_timeout(
    open_board, monkeypatch
):
    async def read_across_a_block(link):
        answer = asyncio.create_task(link.send(("BLPOP", "nothing", "0.01"), ("ECHO", "here")))
        await asyncio.sleep(0)
        time.sleep(0.5)
        return await answer

    board = open_board(small_app(act=lambda case, tools: ONE))
    monkeypatch.setattr("phaseboard.blackboard.node.TIMEOUT_SECONDS", 0.1)
    assert board.wait(read_across_a_block(board.engine.board.partitions[0].link)) == "here"


def test_an_agent_that_swallows_its_cancellation_loses_its_lease_and_holds_up_no_stop(open_board):
    release = asyncio.Event()

    async def act(case, tools):
        while not release.is_set():
            with suppress(asyncio.CancelledError):
                await release.wait()

    board = open_board(small_app(act=act, timeout=timedelta(seconds=0.05)))
    case = board.submit(ONE)
    with working(board, lease_seconds=0.3), raw(board) as link:
        eventually(lambda: case.status == "working" and lease_left_ms(link, case) < 0)
    board.loop.call_soon_threadsafe(release.set)


def test_a_stop_waits_for_the_call_under_way_and_starts_no_other(open_board):
    paid, release = [], asyncio.Event()

    @tool(key=["amount"])
    async def pay(args: Sum) -> Sum:
        paid.append(args.amount)
        await release.wait()
        return args

    async def act(case, tools):
        if case.id == "idle" and not release.is_set():
            await asyncio.Event().wait()
        for amount in (1, 2) if case.id == "paying" else ():
            await tools.call(pay, Sum(amount=amount))
        return ONE

    board = open_board(small_app(pay, act=act))
    paying, idle = board.submit(ONE, id="paying"), board.submit(ONE, id="idle")
    with working(board, lease_seconds=1.5) as worker:
        eventually(lambda: paid and idle.status == "working")
        worker.stop()
        eventually(lambda: idle.read().waiting_on == "restart")
        assert (paying.status, worker.ended()) == ("working", False)
        board.loop.call_soon_threadsafe(release.set)
    assert (paid, paying.read().waiting_on) == ([1], "restart")
    board.settle()
    assert (paid, paying.phase, idle.phase) == ([1, 2], "ok", "ok")
    assert paying.events("lease_expired") == idle.events("lease_expired") == []


def test_a_claim_that_returns_after_the_stop_makes_no_call(open_board, monkeypatch):
    monkeypatch.setattr("phaseboard.blackboard.partition.BLOCK_MS", 9000)

    @tool
    async def pay(args: Sum) -> Sum:
        raise AssertionError("It must not run.")

    board = open_board(small_app(pay))
    with working(board) as worker, raw(board) as link:
        eventually(lambda: link.info("clients")["blocked_clients"])
        worker.stop()
        case = board.submit(ONE)
    assert case.read().waiting_on == "restart"


def test_claims_reads_and_what_a_worker_holds_are_bounded_in_bytes(open_board, monkeypatch):
    monkeypatch.setattr("phaseboard.agents.worker.HELD_BYTES", SCRIPT_BYTES)
    release, under_way, most = asyncio.Event(), set(), []

    async def act(case, tools):
        under_way.add(case.id)
        most.append(len(under_way))
        await release.wait()
        under_way.remove(case.id)
        raise Wait("person")

    board = open_board(small_app(act=act))
    submit(board, 6, Sum(amount=1, memo="x" * (SCRIPT_BYTES // 2)))
    with working(board) as worker:
        eventually(lambda: count(board, "working") >= 2)
        board.loop.call_soon_threadsafe(release.set)
        eventually(lambda: count(board, "waiting") == 6)
    assert max(worker.claims) <= 2
    assert max(most) <= 3

    [partition], keys = board.engine.board.partitions, [f"small/{n}" for n in range(6)]
    _, one_run = board.wait(partition.link.run("read", {"keys": keys, "bytes": SCRIPT_BYTES}))
    assert len(one_run) == 2
    assert list(board.wait(board.engine.board.read(keys))) == keys
