"""Threads for plain agents, tools and gates.

Hundreds may be ready to go on at one moment, as when a batch has been written. Woken together
they would spend their time fighting over the GIL, so each is woken by the one before. And what
they ask of the event loop is held back until all have had their go, so that it makes one batch.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[asyncio.Future[Any], contextvars.Context, Callable[..., Any], tuple[Any, ...]]

# A thread that has had nothing to do for this long ends.
IDLE_SECONDS = 30
# While other threads are due to run, what one asks of the loop waits in steps of this, so often.
GATHER_SECONDS, GATHER_STEPS = 0.002, 50


class Pool:
    """It has as many threads as there are jobs. Workers bound those by what they claim."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Since when each thread has been at its job, by `time.monotonic`.
        self.began: dict[int, float] = {}
        self._lock = threading.Lock()
        self._jobs: deque[_Job] = deque()
        self._idle: list[threading.Lock] = []
        self._sleepers: deque[threading.Lock] = deque()
        self._mail: dict[asyncio.AbstractEventLoop, list[Callable[[], object]]] = {}
        # Whether a thread is on its way to the jobs, and whether a sleeper is waking.
        self._seeking = self._waking = False

    def run(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Like `asyncio.to_thread`."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.append((future, contextvars.copy_context(), function, args))
        if not self._seeking:
            self._seek()
        return future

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

    def wake(self, bell: threading.Lock) -> None:
        """End a thread's `sleep` on that lock, in its turn."""
        with self._lock:
            if self._waking:
                self._sleepers.append(bell)
                return
            self._waking = True
        bell.release()

    def sleep(self, bell: threading.Lock) -> None:
        bell.acquire()
        with self._lock:
            self._waking = bool(self._sleepers)
            if self._waking:
                self._sleepers.popleft().release()

    def _collect(self, loop: asyncio.AbstractEventLoop, steps: int) -> None:
        if steps and (self._jobs or self._sleepers):
            loop.call_later(GATHER_SECONDS, self._collect, loop, steps - 1)
            return
        with self._lock:
            mail = self._mail.pop(loop)
        for callback in mail:
            callback()

    def _seek(self) -> None:
        with self._lock:
            if self._seeking or not self._jobs:
                return
            self._seeking = True
            if self._idle:
                self._idle.pop().release()
                return
        try:
            threading.Thread(target=self._serve, name="plain", daemon=True).start()
        except RuntimeError:  # the system allows no more, so the jobs wait for those there are
            self._seeking = False

    def _serve(self) -> None:
        bell, me = threading.Lock(), threading.get_ident()
        bell.acquire()
        self._seeking = False
        while True:
            with self._lock:
                if (job := self._jobs.popleft() if self._jobs else None) is None:
                    self._idle.append(bell)
            if job:
                self._seek()
                self.began[me] = time.monotonic()
                _do(*job)
                del self.began[me], job
                continue
            if not bell.acquire(timeout=IDLE_SECONDS):
                with self._lock:
                    if not bell.acquire(blocking=False):
                        self._idle.remove(bell)
                        return
            self._seeking = False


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
