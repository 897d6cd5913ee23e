"""Nothing that one case holds or does may stop the archive, or its neighbours."""

import math
from functools import reduce
from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict

from phaseboard import Outage, Park, Refused, Undo, Wait, tool
from tests.support.errand_app import Errand, errands

TEXT = "a\x00b \ud800 \"'\\ \n \U0001f600 %s {0}"


class Reading(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    value: Any


@tool(idempotent=True)
async def echo(reading: Reading) -> Reading:
    return reading


@tool(read_only=True)
async def measure(_: Errand) -> dict[str, Any]:
    return {"mean": math.nan, "most": math.inf}


VALUES = {
    "nan": math.nan,
    "nul": "a\x00b",
    "surrogate": TEXT,
    "huge": 10**400,
    "deep": reduce(lambda inner, _: [inner], range(190), []),
    "deeper": reduce(lambda inner, _: [inner], range(3000), []),
}
FAILURES = {
    "error": lambda: ValueError(TEXT),
    "refused": lambda: Refused("no", TEXT),
    "park": lambda: Park(TEXT, TEXT),
    "undo": lambda: Undo(TEXT, TEXT),
    "outage": lambda: Outage("away", TEXT),
    "for_ever": lambda: Wait("word", math.inf),
    "for_ages": lambda: Wait("word", 1e30),
}


async def act(case, tools):
    what = case.input.what
    if what in FAILURES:
        raise FAILURES[what]()
    if what in VALUES:
        await tools.call("echo", {"value": VALUES[what]})
    elif what == "output":
        await tools.call(measure, Errand())
    elif what == "name":
        await tools.call(TEXT, {TEXT: TEXT})
    elif what == "event":
        case.events.append({"kind": "mine"})


def test_each_ends_or_waits_in_plain_sight(open_checked_board, database_url):
    board = open_checked_board(errands(act, tools=[echo, measure]), database_url=database_url)
    kinds = [*VALUES, *FAILURES, "output", "name", "event"]
    cases = {what: board.submit({"what": what}, id=what) for what in kinds}
    neighbour = board.run({})
    for case in cases.values():
        assert case.status in ("done", "waiting", "parked")
        assert case.path[0] == "first"
    assert neighbour.path == ["first", "second", "finished"]
    assert cases["nan"].events("tool_call")[0]["output"] == {"value": "NaN"}
    assert cases["event"].events("unreadable")[0]["text"] == '{"kind":"mine"}'


def test_the_outbox_refuses_an_event_without_a_type(open_checked_board):
    board = open_checked_board(errands())
    with pytest.raises(ValueError, match="type"):
        board.wait(board.engine.board.write(lambda _, outbox: outbox.note("", "ann", {})))
