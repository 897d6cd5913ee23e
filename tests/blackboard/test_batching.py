"""What becomes of a batch that fails, and of those who wait for it."""

import asyncio
from contextvars import ContextVar

import pytest

from phaseboard.blackboard.batching import Batcher
from phaseboard.blackboard.partition import SCRIPT_BYTES, Partition
from phaseboard.blackboard.records import Commit


@pytest.mark.parametrize("failure", [TimeoutError, asyncio.CancelledError])
async def test_one_timeout_fails_the_whole_batch_and_no_later_one(failure):
    batches = []

    async def serve(items):
        batches.append(len(items))
        if 0 in items:
            raise failure
        return items

    batcher = Batcher(serve, limit=16)
    *failed, later = await asyncio.gather(*map(batcher, range(17)), return_exceptions=True)
    assert (batches, {type(each) for each in failed}, later) == ([16, 1], {TimeoutError}, 16)


async def test_an_item_whose_waiter_was_cancelled_is_not_tried_again():
    async def serve(items):
        batches.append(items)
        if len(items) > 1:
            second.cancel()
            raise ValueError
        return items

    batcher, batches = Batcher(serve), []
    first, second = batcher(1), batcher(2)
    assert (await first, batches) == (1, [[1, 2], [1]])


@pytest.mark.parametrize("begun", [False, True])
async def test_closing_leaves_nobody_waiting(begun):
    async def serve(items):
        if items != ["later"]:
            await asyncio.Event().wait()
        return items

    batcher = Batcher(serve, limit=1)
    waiters = [batcher("first"), batcher("second")]
    if begun:
        await asyncio.sleep(0)
    batcher.close()
    assert await batcher("later") == "later"
    assert [waiter.cancelled() for waiter in waiters] == [True, True]


async def test_a_batch_sees_no_callers_context():
    caller = ContextVar("caller", default="nobody")

    async def serve(items):
        return [caller.get()]

    caller.set("first")
    assert await Batcher(serve)(1) == "nobody"


async def test_large_commits_go_in_small_batches(monkeypatch):
    async def serve(self, commits):
        return [len(commits)] * len(commits)

    monkeypatch.setattr(Partition, "_commit", serve)
    fields = {"state": "x" * (SCRIPT_BYTES // 2)}
    large = Commit("w/1", "lease", "agent", "phase", "note", fields=fields)
    assert (
        await asyncio.gather(*map(Partition("unix:///unused", 0, 1).commit, [large] * 4)) == [2] * 4
    )
