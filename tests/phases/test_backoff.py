from datetime import timedelta

import pytest

from phaseboard import Outage
from phaseboard.phases.routing import after_failure
from tests.support.small_app import Sum, small_app


@pytest.mark.parametrize(
    ("failure", "longest_ms"), [(Outage("bank", "Closed."), 250), (ValueError("oops"), 60_000)]
)
def test_cases_that_fail_together_come_back_apart_and_never_late(open_board, failure, longest_ms):
    board = open_board(small_app(act=lambda *_: None, attempts=3, backoff=timedelta(minutes=1)))
    cases = [board.submit(Sum(amount=1)) for _ in range(30)]

    def delays_ms():
        return [after_failure(case.read(), failure).delay_ms for case in cases]

    delays = delays_ms()
    assert longest_ms / 2 <= min(delays) < 0.6 * longest_ms
    assert 0.9 * longest_ms < max(delays) <= longest_ms
    assert delays_ms() == delays
