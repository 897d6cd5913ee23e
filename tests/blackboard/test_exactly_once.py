"""Creations, commits and signals that come late, twice or never."""

import asyncio
from datetime import timedelta

import pytest

from phaseboard import Outage, Wait, tool
from phaseboard.blackboard.records import CaseKey
from phaseboard.engine.engine import Engine
from phaseboard.shop.inventory import catalog
from tests.support.board_faults import (
    claim,
    expire_leases,
    lose_redis,
    play,
    raw,
    scripts,
    unheard,
    upkeep,
)
from tests.support.errand_app import Errand, errands, stamp
from tests.support.shops import buy, shop_board, stock

PATH = ["first", "second", "finished"]


async def needs_word(case, tools):
    if not case.signal("word"):
        raise Wait("word")


def send_word(board, case):
    key, event = CaseKey("errand", case.id).text, {"type": "word"}

    def wake(_, outbox):
        outbox.wake(key, "ann", event, name="word", payload=True)

    board.wait(board.engine.board.write(wake))


def test_an_accepted_case_that_never_reached_the_board_is_placed(open_checked_board, database_url):
    board = open_checked_board(errands(), database_url=database_url)
    with unheard(board, "create"):
        case = board.run({}).expect("initial")
    upkeep(board)
    board.settle()
    assert case.path == PATH


@pytest.mark.parametrize("creator", ["first", "controller"])
def test_a_late_creation_never_revives_a_finished_run(open_checked_board, creator):
    board, held = open_checked_board(errands()), []

    async def hold(run, script, _):
        if script != "create":
            return await run()
        held.append(run)
        raise Outage("redis_down", "It is still on its way.")

    with scripts(board, hold):
        case = board.submit({})
        if creator == "controller":
            with pytest.raises(Outage):
                upkeep(board)
    upkeep(board)
    board.settle()
    assert case.path == PATH  # which also archives it, so that Redis forgets it
    assert board.wait(held[-1]())[0] == "stale"
    board.settle()
    assert case.path == PATH


def test_two_writers_return_to_the_short_way_after_a_case_was_placed(open_checked_board):
    board = open_checked_board(errands())
    other = board.wait(Engine(board.app, board.config).__aenter__())
    with unheard(board, "create"):
        for _ in range(8):
            board.submit({})
    upkeep(board)
    verdicts = []

    async def watch(run, script, _):
        answer = await run()
        verdicts.extend(answer[:1] if script == "create" else ())
        return answer

    with scripts(board, watch):
        for number in range(20):
            board.submit({}, id=f"ours-{number}")
            theirs = other.submission(
                board.app.workflow("errand"), f"ours-{number}x", Errand(), "b"
            )
            board.wait(other.submit([theirs]))
    board.wait(other.close())
    assert verdicts.count("stale") <= 2  # once for each partition


def test_each_script_may_arrive_twice():
    async def twice(run, script, _):
        if script != "claim":  # a claim's answer is its own: a lost one is a crash
            await run()
        return await run()

    with shop_board() as board, scripts(board, twice):
        sold, cancelled = buy(board, "sold", 3), buy(board, "cancelled")
        cancelled.cancel()
        restock = ("MUG", "delivery", 5, "A delivery", "ann")
        board.wait(board.engine.board.write(catalog.adjust_stock, *restock))
        assert stock(board) == (12, 0)
        assert len(sold.path) == 5
        assert sold.events("refusal") == []
        assert len(cancelled.events("cancel_requested")) == 1


def test_a_commit_whose_answer_is_lost_is_sent_again_and_counts_once(open_checked_board):
    async def act(case, tools):
        await tools.call(stamp, Errand())

    board, answered = open_checked_board(errands(act)), set()

    async def lose_first_answer(run, script, args):
        answer = await run()
        if script == "commit" and args["request"] not in answered:
            answered.add(args["request"])
            raise Outage("redis_down", "The answer was lost.")
        return answer

    with scripts(board, lose_first_answer):
        case = board.run({})
    assert (case.path, len(case.events("tool_call")), case.events("refusal")) == (PATH, 1, [])
    with raw(board) as link:
        kept_ms = [link.pttl(key) for key in link.scan_iter("*:receipt:*")]
    assert min(kept_ms) > board.config.lease_seconds * 1000  # for as long as it may be sent


@pytest.mark.parametrize("moment", ["ready", "working", "waiting", "undelivered"])
def test_a_wake_is_not_lost_whenever_it_comes(open_checked_board, moment):
    board = open_checked_board(errands(needs_word))
    case = board.submit({})
    if moment == "working":
        [turn] = claim(board, "first")
        send_word(board, case)
        assert play(board, turn) == "committed"
    elif moment == "ready":
        send_word(board, case)
    else:
        board.settle()
        case.expect(waiting_on="word")
        with unheard(board, "signal" if moment == "undelivered" else None):
            send_word(board, case)
        upkeep(board)
    board.settle()
    assert (case.path, len(case.events("word"))) == (PATH, 1)


def test_a_wake_does_not_keep_its_case_spinning(open_checked_board):
    async def wait_for_good(case, tools):
        raise Wait("word")

    board = open_checked_board(errands(wait_for_good))
    case = board.submit({})
    [turn] = claim(board, "first")
    send_word(board, case)
    play(board, turn)
    board.settle()
    assert len(case.expect(waiting_on="word").events("waiting")) == 2


def test_a_deadline_ends_a_wait_even_after_a_rebuild(open_checked_board):
    board = open_checked_board(errands(needs_word, deadline=timedelta(hours=1)))
    case = board.run({})
    board.wait(board.engine.catch_up())
    lose_redis(board)
    upkeep(board)
    board.advance(minutes=59)
    case.expect("first", waiting_on="word")
    board.advance(minutes=2)
    case.expect("broken", reason="deadline")


@pytest.fixture
def unrepeatable_tool(open_checked_board):
    """A board whose agent calls a tool that is not safe to repeat, and the list of its runs."""
    runs = []

    @tool
    async def fire(errand: Errand) -> None:
        runs.append(errand)

    async def act(case, tools):
        await tools.call(fire, Errand())

    return open_checked_board(errands(act, tools=[fire])), runs


def test_a_call_that_is_not_idempotent_is_not_repeated_if_redis_forgot_it(unrepeatable_tool):
    board, runs = unrepeatable_tool
    case = board.run({})
    lose_redis(board)
    upkeep(board)
    board.settle()
    assert (case.phase, len(runs), len(case.events("tool_call"))) == ("finished", 1, 1)


def test_a_stalled_worker_cannot_make_a_call_that_is_not_idempotent(unrepeatable_tool):
    board, runs = unrepeatable_tool
    case = board.submit({})
    [stalled] = claim(board, "first")
    expire_leases(board)
    board.settle()
    assert play(board, stalled) == "lease_lost"
    assert (case.phase, len(runs)) == ("finished", 1)


def test_an_outage_before_such_a_call_parks_nothing(unrepeatable_tool, monkeypatch):
    board, runs = unrepeatable_tool
    case = board.submit({})

    async def away(*_):
        await asyncio.sleep(0)
        raise Outage("database_down", "SQL is away.")

    with monkeypatch.context() as patch:
        patch.setattr(board.engine.database, "write", away)
        board.step("first")
    case.expect(waiting_on="retry")
    board.settle()
    assert (case.phase, len(runs)) == ("finished", 1)
