"""How far the archive of a busy board may fall behind."""

import asyncio

from phaseboard.blackboard import archive
from tests.support.small_app import Sum, payer, small_app


def test_a_busy_board_is_archived_once_a_full_pass_waits_or_its_time_is_up(open_board, monkeypatch):
    monkeypatch.setattr(archive, "BUSY_CASES", 0)
    monkeypatch.setattr(archive, "SLACK_MS", 60_000)
    board = open_board(small_app(payer()[0]))
    [log] = board.engine.board.archives

    def copied(pass_bytes):
        monkeypatch.setattr(archive, "PASS_BYTES", pass_bytes)
        return board.wait(log.catch_up(roughly=True))

    board.wait(log.catch_up())
    for _ in range(20):
        board.submit(Sum(amount=1))
    assert copied(1_000_000) == 0
    assert copied(3000) == 16  # a page for each, read 16 at a time, and the rest is too little
    monkeypatch.setattr(archive, "SLACK_MS", 1)
    board.wait(asyncio.sleep(0.01))
    assert copied(1_000_000) == 4
