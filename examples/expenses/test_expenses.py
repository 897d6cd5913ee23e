import pytest

from phaseboard import Forbidden
from phaseboard.ext.cases import Caller
from phaseboard.testing import TestBoard

from .app import expenses
from .payouts import list_due, start_payout
from .workflow import Claim, ExpenseSettings

ACCOUNTS = Caller("accounts", "approver")


@pytest.fixture
def claims_board():
    """The App, on which a claim above 50.00 needs a person."""
    with TestBoard(expenses(ExpenseSettings(claim_limit_cents=5_000))) as board:
        yield board


def claim(board, cents):
    return board.run(Claim(employee="e7", iban="XX00 1234", cents=cents))


def test_a_payout_pays_what_was_approved_once(claims_board):
    board = claims_board
    small, large, refused = (claim(board, cents) for cents in (1_250, 8_000, 9_000))
    large.expect(waiting_on="approval").approve(edit={"cents": 7_000})
    refused.reject().expect("rejected")

    for payout_id in ("march", "march", "again"):
        board.wait(start_payout(board.engine, ACCOUNTS, payout_id))
        board.run_jobs()

    paid = [event["cents"] for case in (small, large) for event in case.events("paid_out")]
    assert (paid, small.phase, large.phase) == ([1_250, 7_000], "paid", "paid")
    assert board.wait(list_due(board.engine, ACCOUNTS, None, 10)).items == []


def test_only_an_approver_starts_a_payout(claims_board):
    with pytest.raises(Forbidden):
        claims_board.wait(start_payout(claims_board.engine, Caller("e7", "submitter"), "mine"))
