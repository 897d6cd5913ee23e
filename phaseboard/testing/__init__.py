"""Test an App on the real engine, from ordinary synchronous tests.

with TestBoard(app) as board:
    case = board.run(Request(units=500))
    case.approve().expect("ordered")
"""

from phaseboard.testing.board import TestBoard
from phaseboard.testing.every_step import crash_at_every_step
from phaseboard.testing.live_case import LiveCase

__all__ = ["LiveCase", "TestBoard", "crash_at_every_step"]
