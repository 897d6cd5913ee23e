"""Threads for plain agents, tools and gates.

Hundreds may be ready to go on at one moment, as when a batch has been written. Let loose together
they would spend their time fighting over the GIL and the user's connections. So only a few run at
once for as long as they are quick, and more as soon as they block. What they ask of the event loop
is held back until all have had their go, so that it makes one batch.
"""

from __future__ import annotations

import _thread
import asyncio
import contextvars
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import psutil

T = TypeVar("T")
Wake = Callable[[], object]
_Job = tuple[asyncio.Future[Any], contextvars.Context, Callable[..., Any], tuple[Any, ...]]

# A thread that has had nothing to do for this long ends.
IDLE_SECONDS = 30
# While other threads are due to run, what one asks of the loop waits in steps of this: so often,
# or until there is this much. More would only take more threads.
GATHER_SECONDS, GATHER_STEPS, GATHER_MOST = 0.005, 20, 128
# With fewer running at once, the cores would idle while a quick tool waits for its database.
LEAST_RUNNING = 3
# How often it looks at whether the threads that run are blocked. They are if none has made way for
# that long, or if the process has used less than a share of a core. That share is small while the
# machine is busy, since the threads may then be waiting for a core.
LOOK_SECONDS, STUCK_SECONDS, BLOCKED_SHARE, BLOCKED_SHARE_IF_BUSY = 0.01, 0.05, 0.7, 0.1


class _Seat:
    """A thread of the pool. It sleeps on its bell, and may be handed a job with the ring."""

    __slots__ = ("bell", "job")

    def __init__(self) -> None:
        self.bell = threading.Lock()
        self.bell.acquire()
        self.job: _Job | None = None


class Pool:
    """It has as many threads as there are jobs. Workers bound those by what they claim."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Since when each thread has been at its job, by `time.monotonic`.
        self.began: dict[int, float] = {}
        self._lock = threading.Lock()
        self._seats: dict[int, _Seat] = {}  # by thread
        self._idle: list[_Seat] = []
        # Threads whose wait is over, and then new jobs, which would take threads of their own.
        self._ready: deque[_Job | _Seat] = deque()
        self._running: dict[_Seat, float] = {}  # each with when it was let go, oldest first
        self._most = LEAST_RUNNING
        self._watched = False
        self._starting: asyncio.AbstractEventLoop | None = None
        self._mail: dict[asyncio.AbstractEventLoop, list[Callable[[], object]]] = {}

    def run(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Like `asyncio.to_thread`."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue((future, contextvars.copy_context(), function, args))
        return future

    def wait(self, loop: asyncio.AbstractEventLoop, start: Callable[[Wake], object]) -> None:
        """Have the loop call `start(wake)`, and block this thread until `wake` has been called."""
        if (seat := self._seats.get(threading.get_ident())) is None:  # a thread of the user's
            self.post(loop, partial(start, (seat := _Seat()).bell.release))
        else:
            with self._lock:
                self._running.pop(seat, None)  # first, since it may be woken at once
            try:
                self.post(loop, partial(start, partial(self._queue, seat)))
            finally:
                with self._lock:
                    self._let_go()
        seat.bell.acquire()

    def post(self, loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
        """Like `loop.call_soon_threadsafe`."""
        with self._lock:
            (mail := self._mail.setdefault(loop, [])).append(callback)
            if len(mail) > 1:
                return
        try:
            loop.call_soon_threadsafe(
                self._collect, loop, GATHER_STEPS, context=contextvars.Context()
            )
        except RuntimeError:  # it has closed
            self._mail.pop(loop, None)
            raise

    def _collect(self, loop: asyncio.AbstractEventLoop, steps: int) -> None:
        if steps and self._ready and len(self._mail[loop]) < GATHER_MOST:
            loop.call_later(GATHER_SECONDS, self._collect, loop, steps - 1)
            return
        with self._lock:
            mail = self._mail.pop(loop)
        for callback in mail:
            callback()

    def _queue(self, work: _Job | _Seat) -> None:
        """On the loop. The threads start once it has queued all that it has for them."""
        with self._lock:
            if isinstance(work, _Seat):
                self._ready.appendleft(work)
            else:
                self._ready.append(work)
        if (loop := asyncio.get_running_loop()) is not self._starting:
            self._starting = loop
            loop.call_soon(self._start)

    def _start(self) -> None:
        self._starting = None
        with self._lock:
            self._let_go()
            if self._ready and not self._watched:
                with suppress(RuntimeError):  # the system allows no more, so the next job tries
                    _thread.start_new_thread(self._watch, ())
                    self._watched = True

    def _let_go(self) -> None:
        while self._ready and len(self._running) < self._most:
            if not isinstance(seat := self._ready[0], _Seat):
                if not self._idle and not self._add_thread():
                    return
                job, seat = seat, self._idle.pop()
                seat.job = job
            self._ready.popleft()
            self._running[seat] = time.monotonic()
            seat.bell.release()

    def _add_thread(self) -> bool:
        seat = _Seat()
        try:  # `threading` would wait for it to start
            _thread.start_new_thread(self._serve, (seat,))
        except RuntimeError:  # the system allows no more, so the jobs wait for those there are
            return False
        self._idle.append(seat)
        return True

    def _watch(self) -> None:
        for blocked in _blocked_spells():
            with self._lock:
                if not self._ready:
                    self._watched = False
                    return
                stuck = time.monotonic() - next(reversed(self._running.values()), 0) > STUCK_SECONDS
                most = 2 * len(self._running) if blocked or stuck else self._most * 3 // 4
                self._most = max(most, LEAST_RUNNING)
                self._let_go()

    def _serve(self, seat: _Seat) -> None:
        if sys.platform == "linux":
            with suppress(OSError):  # or it would take the core from its waker, who has the GIL
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        self._seats[me := threading.get_ident()] = seat
        while True:
            if not seat.bell.acquire(timeout=IDLE_SECONDS):
                with self._lock:
                    if not seat.bell.acquire(blocking=False):
                        self._idle.remove(seat)
                        del self._seats[me]
                        return
            assert seat.job
            self.began[me] = time.monotonic()
            _do(*seat.job)
            del self.began[me]
            with self._lock:
                seat.job = None
                self._running.pop(seat, None)
                self._idle.append(seat)  # last, so that it takes the next job without sleeping
                self._let_go()


def _blocked_spells() -> Iterator[bool]:
    """Sleeps from look to look, and says whether the process was mostly blocked meanwhile."""
    clocks = time.monotonic, time.process_time, _idle_seconds
    before = [clock() for clock in clocks]
    while True:
        time.sleep(LOOK_SECONDS)
        now = [clock() for clock in clocks]
        passed, used, idle = (new - old for new, old in zip(now, before, strict=True))
        yield used < passed * (BLOCKED_SHARE if idle > passed / 2 else BLOCKED_SHARE_IF_BUSY)
        before = now


def _idle_seconds() -> float:
    """Of all the machine's cores."""
    try:
        return float(psutil.cpu_times().idle)
    except OSError:  # a sandbox hides them, or the process has no file descriptor left
        return time.monotonic()


def _do(
    future: asyncio.Future[Any],
    context: contextvars.Context,
    function: Callable[..., Any],
    args: tuple[Any, ...],
) -> None:
    if future.cancelled():
        return
    result, failure = None, None
    try:
        result = context.run(function, *args)
    except StopIteration as stop:  # which a future cannot hold
        failure = RuntimeError("The function raised StopIteration.").with_traceback(
            stop.__traceback__
        )
    except BaseException as error:
        failure = error  # type: ignore[assignment]
    with suppress(RuntimeError):  # its loop has closed
        POOL.post(future.get_loop(), partial(_deliver, future, result, failure))


def _deliver(future: asyncio.Future[Any], result: Any, failure: BaseException | None) -> None:
    if future.cancelled():
        return
    if failure is None:
        future.set_result(result)
    else:
        future.set_exception(failure)


POOL = Pool()
os.register_at_fork(after_in_child=POOL.reset)
