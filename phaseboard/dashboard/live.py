"""One poller for every open page. It draws each once, however many people are looking at it."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable
from dataclasses import dataclass, field

import msgspec
import structlog

# The poller rests this many times as long as it worked, so that pages yield to a busy system.
REST_FACTOR = 20
MIN_REST_SECONDS = 1
MAX_REST_SECONDS = 5

log = structlog.get_logger()


@dataclass
class _Watched:
    draw: Callable[[], Awaitable[str]]
    event: bytes = b""
    viewers: set[asyncio.Event] = field(default_factory=set)


class Poller:
    def __init__(self, stop: asyncio.Event) -> None:
        self._stop = stop
        self._pages: dict[Hashable, _Watched] = {}
        self._task: asyncio.Task[None] | None = None

    async def watch(
        self,
        key: Hashable,
        draw: Callable[[], Awaitable[str]],
        admitted: Callable[[], Awaitable[bool]],
    ) -> AsyncGenerator[bytes, None]:
        """Server-sent events with the page whenever it has changed. A slow reader skips some."""
        page, tick, sent = self._pages.setdefault(key, _Watched(draw)), asyncio.Event(), b""
        page.viewers.add(tick)
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._poll())
        try:
            yield b"retry: 1000\n\n"
            while await tick.wait() and not self._stop.is_set():
                tick.clear()
                if not await admitted():
                    yield b"event: signed-out\ndata: \n\n"
                    return
                # Even "nothing new" is said, so that a page can tell when it has been cut off.
                fresh, sent = page.event != sent, page.event
                yield sent if fresh else b"data: null\n\n"
        finally:
            page.viewers.remove(tick)
            if not page.viewers:
                del self._pages[key]

    async def _poll(self) -> None:
        clock, rest = asyncio.get_running_loop().time, float(MIN_REST_SECONDS)
        stopping = asyncio.create_task(self._stop.wait())
        try:
            while self._pages and not stopping.done():
                await asyncio.wait([stopping], timeout=rest)
                began = clock()
                for page in list(self._pages.values()):
                    if stopping.done() or await _redraw(page):
                        for viewer in page.viewers:
                            viewer.set()
                rest = min(max(REST_FACTOR * (clock() - began), MIN_REST_SECONDS), MAX_REST_SECONDS)
        finally:
            stopping.cancel()


async def _redraw(page: _Watched) -> bool:
    try:
        page.event = b"data: %s\n\n" % msgspec.json.encode(await page.draw())
    except Exception:  # One broken page must not stop the others.
        log.exception("page_failed")
        return False
    return True
