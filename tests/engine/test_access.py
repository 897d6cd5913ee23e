"""Operations check their own permission, whichever route, page or job calls them."""

import pkgutil
from importlib import import_module

import pytest

import phaseboard
from phaseboard import Forbidden
from phaseboard.engine.access import Operation
from phaseboard.ext.cases import Caller, cancel_case
from tests.support.small_app import Sum, payer, small_app


def every_operation():
    modules = [each.name for each in pkgutil.walk_packages(phaseboard.__path__, "phaseboard.")]
    return {
        thing
        for name in modules
        if not name.endswith(("__main__", "migrations.env"))
        for thing in vars(import_module(name)).values()
        if isinstance(thing, Operation)
    }


async def test_no_operation_serves_an_agents_token_and_a_viewer_only_reads():
    operations = every_operation()
    for operation in operations:
        with pytest.raises(Forbidden, match="not agent"):  # before it could use the engine
            await operation(None, Caller("someone", "agent", "payer"))
    for_viewers = {each.__name__ for each in operations if "viewer" in each.permission.roles}
    assert {"get_case", "list_approvals"} <= for_viewers
    changing = ("submit", "cancel", "retry", "signal", "decide", "set_", "create", "erase")
    assert [name for name in for_viewers if name.startswith(changing)] == []


def test_a_refused_operation_changes_nothing(open_board):
    board = open_board(small_app(payer()[0], undo="bad"))
    case = board.submit(Sum(amount=7))
    with pytest.raises(Forbidden, match="submitter or approver or admin, not viewer"):
        board.wait(cancel_case(board.engine, Caller("guest", "viewer"), "small", case.id))
    board.settle()
    assert case.expect("ok").events("cancel_requested") == []
