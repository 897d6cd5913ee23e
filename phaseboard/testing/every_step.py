"""Plays a user's scenario with a crash at each of its steps, and checks the calls after each."""

import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from phaseboard.blackboard.calls import OPEN, present_calls
from phaseboard.blackboard.records import CaseKey
from phaseboard.blackboard.verification import verify
from phaseboard.engine.app import App
from phaseboard.testing.board import TestBoard
from phaseboard.testing.crashes import CrashInjector, Recovered
from phaseboard.testing.live_case import LiveCase

# A workflow that loops may set timers for ever.
MAX_TIMERS = 20


def crash_at_every_step(
    app: App | Callable[[], App], scenario: Callable[[TestBoard], object], **options: Any
) -> list[str]:
    """Play `scenario` on a new TestBoard for each step at which the agents' process could die.

        crash_at_every_step(make_app, lambda board: board.run(Refund(cents=500)).expect("paid"))

    The steps are just before and just after each board write, SQL write and tool run, and are
    returned. After each play, time moves to each timer in turn. No effect may then have happened
    twice, or be missing from the audit log unless its case is before a person.
    An option, like the App, may be a function that makes a new value for each board.
    """

    def play(**crash: Any) -> CrashInjector:
        fresh = {name: value() if callable(value) else value for name, value in options.items()}
        with TestBoard(app() if callable(app) else app, **crash, **fresh) as board:
            injector = board._crash
            assert injector
            # What a scenario expects need not hold once a deadline has passed.
            injector.ends_scenario = "down_for" in crash
            try:
                with suppress(Recovered):
                    scenario(board)
                _meet_timers(board, injector)
            except BaseException as error:
                again = ", ".join(f"{name}={value!r}" for name, value in crash.items())
                crashed = f"crashed {injector.steps[-1]}" if injector.happened.is_set() else None
                said = crashed and f"{crashed}. TestBoard({again}) repeats it"
                error.add_note(f"The agents {said or 'had not crashed'}.")
                raise
            return injector

    steps = play(crash_at=sys.maxsize).steps
    if not steps:
        raise AssertionError("The scenario gave the agents nothing to do.")
    for number in range(len(steps)):
        for down_for in play(crash_at=number).timers_ahead:
            play(crash_at=number, down_for=down_for)
    return steps


def _meet_timers(board: TestBoard, injector: CrashInjector) -> None:
    met: set[tuple[str, int, str]] = set()
    for _ in range(MAX_TIMERS):
        with suppress(Recovered):
            board.settle()
            _check_calls(board, injector)
            timers = [
                (at_ms, (key, case.visit, name))
                for key, case, due_ms in board.wait(board._timers())
                for name, at_ms in ((case.waiting_on, due_ms), ("", case.deadline_ms))
                if at_ms and (key, case.visit, name) not in met
            ]
            if not timers:
                return
            at_ms, timer = min(timers)
            met.add(timer)
            board.advance(timedelta(milliseconds=max(0, at_ms - board.engine.now_ms()) + 1))


def _check_calls(board: TestBoard, injector: CrashInjector) -> None:
    __tracebackhide__ = True
    for (tool, case_key, key), runs in Counter(injector.effects).items():
        workflow, case_id = CaseKey.parse(case_key)
        case = board.case(case_id, workflow)
        if runs > 1 and not board.app.tools[tool].idempotent:
            raise AssertionError(f"{tool} took effect {runs} times as {key}.\n{case.story()}")
        if not _is_accounted_for(case, case_key, key):
            raise AssertionError(f"{tool} ran as {key}, which is not logged.\n{case.story()}")
    board.wait(board.engine.catch_up())
    with board.engine.database.snapshot() as conn:
        for finding in verify(conn, board.config.audit_key).findings:
            raise AssertionError(f"The audit log does not verify: {finding.message}")


def _is_accounted_for(case: LiveCase, case_key: str, key: str) -> bool:
    record = present_calls(case_key, case.read().stored).get(key)
    if case.status == "parked" or (record and record.state in OPEN):
        return True
    # An erasure takes the keys out of the log.
    return any(
        event["type"] == "erased" or key == event.get("key") or key in event.get("keys", ())
        for event in case.events("tool_call", "calls_left_open", "discrepancy", "erased")
    )
