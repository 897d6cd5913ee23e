import pytest

from phaseboard import Wait
from phaseboard.client import Conflict, Invalid, NotFound
from phaseboard.testing import TestBoard
from tests.support.api_server import serving
from tests.support.small_app import Sum, small_app


async def waits_for_go(case, tools):
    if not (said := case.signal("go")):
        raise Wait("go")
    return Sum(**said)


def test_only_a_declared_signal_reaches_a_case_and_wakes_it():
    with TestBoard(small_app(act=waits_for_go)) as board, serving(board) as client:
        case = board.run(Sum(amount=1)).expect(waiting_on="go")
        for name in ("paid", "approval:0123456789abcdef"):
            with pytest.raises(NotFound, match="not among"):
                client.signal("small", case.id, name)
        with pytest.raises(Invalid, match="100,000 bytes"):
            client.signal("small", case.id, "go", "x" * 100_000)
        assert case.events("signal") == []

        client.signal("small", case.id, "go", {"amount": 7})
        board.settle()
        assert case.expect("ok").result(Sum).amount == 7
        with pytest.raises(Conflict, match="already ended"):
            client.signal("small", case.id, "go")


def test_a_misspelt_field_of_an_input_does_not_take_its_default():
    given = {"amount": 1, "mem": "rent"}
    with TestBoard(small_app(act=waits_for_go)) as board, serving(board) as client:
        with pytest.raises(Invalid, match="no field 'mem'"):
            client.submit_case("small", "1", given)
        with pytest.raises(Invalid, match="no field 'mem'"):
            board.submit(given)
        outcomes = client.submit_cases("small", {"1": given, "2": {"amount": 1}})
        assert [each["outcome"] for each in outcomes] == ["invalid", "accepted"]
