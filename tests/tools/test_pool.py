"""Plain functions run a few at a time, but none waits for another that is blocked."""

import asyncio
import threading
import time

import pytest

from phaseboard.tools import pool
from phaseboard.tools.pool import POOL
from phaseboard.tools.threads import on_loop, play_here
from phaseboard.tools.timeouts import TimedOut, Timeouts


@pytest.mark.parametrize("busy_loop", [False, True])
def test_threads_that_block_do_not_hold_up_the_others(busy_loop):
    together = threading.Barrier(200)

    async def visit_loop():
        await on_loop(asyncio.sleep, 0)

    def agent(loop, number):
        together.wait(30)
        play_here(visit_loop(), loop)
        together.wait(30)
        return number

    async def run():
        loop = asyncio.get_running_loop()
        agents = asyncio.gather(*(POOL.run(agent, loop, number) for number in range(200)))
        while busy_loop and not agents.done():
            await asyncio.sleep(0)
        return await agents

    assert asyncio.run(run()) == list(range(200))


def test_more_threads_run_while_the_process_and_the_machine_have_time_to_spare(monkeypatch):
    running, peaks = set(), []
    monkeypatch.setattr(time, "process_time", lambda: time.monotonic() / 4)
    monkeypatch.setattr(pool, "_idle_seconds", time.monotonic)
    monkeypatch.setattr(pool, "STUCK_SECONDS", 1000)

    def request(number):
        running.add(number)
        peaks.append(len(running))
        time.sleep(0.03)
        running.remove(number)

    async def run():
        await asyncio.gather(*(POOL.run(request, number) for number in range(300)))

    asyncio.run(run())
    assert max(peaks) > 2 * pool.LEAST_RUNNING


def test_a_shared_timer_ends_only_what_is_due_and_lets_other_cancels_through():
    async def run():
        timeouts, never = Timeouts(0.05), asyncio.Event()
        late, cancelled = (asyncio.create_task(timeouts.within(never.wait())) for _ in range(2))
        assert await timeouts.within(asyncio.sleep(0, "quick")) == "quick"
        cancelled.cancel()
        with pytest.raises(TimedOut):
            await late
        with pytest.raises(TimedOut):
            await timeouts.within(never.wait())
        assert cancelled.cancelled() and not asyncio.current_task().cancelling()

    asyncio.run(run())
