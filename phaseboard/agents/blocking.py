"""Finds out how much an App's code blocks the event loop, and which function does."""

import inspect
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FrameType
from typing import Any

import structlog

from phaseboard.contracts.rules import name_of
from phaseboard.engine.app import App

# The work for the event loop that a worker claims ahead. Too little makes batches small. Too much
# delays commits, runs down the timeouts of turns that only queue, and leaves other workers idle.
AHEAD_SECONDS = 0.25
# A turn that takes less of the loop than this does not block it.
QUICK_SECONDS = 0.004
# The first turn is taken not to block if it has not done so by then.
TRIAL_SECONDS = 0.5
# A timer may be this late for reasons of the machine's.
JITTER_SECONDS = 0.01
# What was measured counts half after this many more turns, or this long at work without a block.
HALF_LIFE_TURNS, HALF_LIFE_SECONDS = 64, 10

SAMPLE_SECONDS = 0.02
# A function is named once it was found blocking in this many samples of one period.
SAMPLES_TO_WARN = 5
PERIOD_SECONDS = 10
WARN_AGAIN_SECONDS = 600

log = structlog.get_logger()


class ClaimBudget:
    """How many cases to claim, given how long the latest turns kept the event loop to themselves.

    The first claim is of one case. There is no limit for as long as turns block nothing.
    """

    def __init__(self) -> None:
        self._blocked_seconds = self._turns = 0.0
        self._tried = False
        self._busy_until = 0.0  # when the loop should be through with what was claimed

    def room(self, most: int) -> int:
        """From none to `most`."""
        ahead = max(0.0, self._busy_until - time.monotonic())
        if not self._tried:
            if ahead or not self._turns:
                return 0 if ahead else 1
            self._tried = True
        if self._turn_seconds < QUICK_SECONDS:
            return most
        fitting = int((AHEAD_SECONDS - ahead) / self._turn_seconds)
        return min(most, max(fitting, 0 if ahead else 1))

    def claimed(self, turns: int) -> None:
        """Count new turns."""
        now = time.monotonic()
        if not self._tried:
            self._busy_until = now + TRIAL_SECONDS
        elif self._turn_seconds >= QUICK_SECONDS:
            self._busy_until = max(self._busy_until, now) + turns * self._turn_seconds
        self._fade(turns / HALF_LIFE_TURNS)
        self._turns += turns

    def delayed(self, seconds: float) -> None:
        """Count time for which the loop did not get round to a timer."""
        if seconds > JITTER_SECONDS:
            self._blocked_seconds += seconds

    def waited(self, seconds: float) -> None:
        """Count time in which turns were under way, and the loop was free."""
        self._fade(seconds / HALF_LIFE_SECONDS)

    def idle(self) -> None:
        """Every turn has ended."""
        self._busy_until = 0

    @property
    def _turn_seconds(self) -> float:
        return self._blocked_seconds / max(self._turns, 1)

    def _fade(self, half_lives: float) -> None:
        self._blocked_seconds *= 0.5**half_lives
        self._turns *= 0.5**half_lives


class BlockingWatch:
    """Looks at the event loop's thread from another, and names the function that it stands in.

    Make it on the loop's thread. It looks only while `active` is set and the loop `is_late`,
    since a look costs as much as there are threads.
    """

    def __init__(self, app: App, is_late: Callable[[], bool]) -> None:
        self._is_late = is_late
        self.active = threading.Event()
        self._names = {_code_of(function): name for name, function in _functions(app)}
        self._loop_thread = threading.get_ident()
        self._warned: dict[str, float] = {}
        self._closed = False

    def run(self) -> None:
        """Watch until `close`."""
        last, samples, period_end = None, Counter[str](), 0.0
        while self.active.wait() and not self._closed:
            time.sleep(SAMPLE_SECONDS)
            if (now := time.monotonic()) > period_end:
                samples, period_end = Counter(), now + PERIOD_SECONDS
            frame = self._innermost() if self._is_late() else None
            if frame and frame is last:
                samples[name := self._names[frame.f_code]] += 1
                if samples[name] >= SAMPLES_TO_WARN and now >= self._warned.get(name, 0):
                    self._warned[name] = now + WARN_AGAIN_SECONDS
                    log.warning(
                        "event_loop_blocked",
                        by=name,
                        line=f"{frame.f_code.co_filename}:{frame.f_lineno}",
                        remedy="Await slow work. A tool, gate or agent that is a plain `def` "
                        "gets a thread, and may block.",
                    )
            last = frame

    def close(self) -> None:
        """End `run`."""
        self._closed = True
        self.active.set()

    def _innermost(self) -> FrameType | None:
        frame = sys._current_frames().get(self._loop_thread)
        while frame and frame.f_code not in self._names:
            frame = frame.f_back
        return frame


def _functions(app: App) -> Iterator[tuple[str, Callable[..., Any]]]:
    for assignment in app.assignments.values():
        if assignment.function:
            yield f"the agent {assignment.agent}", assignment.function
    for name, tool in app.tools.items():
        yield f"the tool {name}", tool.function
        for kind, function in tool.guards():
            yield f"the {kind} {name_of(function)} of {name}", function
        if tool.finder:
            yield f"the lookup of {name}", tool.finder.function


def _code_of(function: Callable[..., Any]) -> CodeType | None:
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    code = getattr(function, "__code__", None)
    return code or getattr(type(function).__call__, "__code__", None)
