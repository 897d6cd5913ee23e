"""Where a function runs. A plain one may block, so it never runs on the event loop.

A plain agent has a thread already. Its calls are played out on that thread, by the same coroutines
that serve an async agent, and cross to the loop only for what must be awaited there.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from phaseboard.tools.pool import POOL, Wake

T = TypeVar("T")


class _Played(threading.local):
    """Has a loop while this thread plays out a coroutine by hand."""

    loop: asyncio.AbstractEventLoop | None = None


_played = _Played()


def play_here(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
    """Run a coroutine on this thread. It may wait only through `on_loop` and `as_async`."""
    outer, _played.loop = _played.loop, loop
    try:
        work.send(None)
    except StopIteration as stop:
        answer: T = stop.value
        return answer
    finally:
        _played.loop = outer
    raise AssertionError("it waited without `on_loop`")


def is_played_here() -> bool:
    return _played.loop is not None


def on_loop(start: Callable[..., Awaitable[T]], *args: Any) -> Awaitable[T]:
    """`start(*args)`, to be awaited on the event loop from wherever the caller runs."""
    loop = _played.loop
    return start(*args) if loop is None else _cross(loop, start, args)


async def _cross(
    loop: asyncio.AbstractEventLoop, start: Callable[..., Awaitable[T]], args: tuple[Any, ...]
) -> T:
    awaited: list[asyncio.Future[T]] = []

    def begin(wake: Wake) -> None:
        future: asyncio.Future[T]
        try:
            future = asyncio.ensure_future(start(*args))
        except Exception as error:
            (future := loop.create_future()).set_exception(error)
        awaited.append(future)
        future.add_done_callback(lambda _: wake())

    context = copy_context()
    POOL.wait(loop, lambda wake: context.run(begin, wake))
    return awaited[0].result()


async def on_thread(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, on the caller's own thread if it has one."""
    result = function(*args) if _played.loop else await POOL.run(function, *args)
    return await on_loop(lambda: result) if inspect.isawaitable(result) else result


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def as_async(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Any function as one to await."""
    return partial(on_loop if is_async(function) else on_thread, function)
