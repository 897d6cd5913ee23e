"""A list of large items comes in small pages, on the API and on the dashboard, and misses none."""

import html
import re

import pytest
from pydantic import BaseModel

from phaseboard import PARK, App, Final, Phase, Workflow, tool
from phaseboard.blackboard.queries import Search
from phaseboard.dashboard import timeline
from phaseboard.shop.orders import operations
from phaseboard.storage import paging
from tests.support.api_server import serving
from tests.support.served_shop import lines, refused

PAGE_BYTES = 50_000
LARGE = 20_000


class Order(BaseModel):
    padding: str = ""
    characters: int = 0
    reads: int = 0
    asks: bool = False


class Text(BaseModel):
    text: str


@tool(read_only=True)
async def read(order: Order) -> Text:
    return Text(text="r" * LARGE)


@tool(idempotent=True)
async def publish(text: Text) -> None: ...


@publish.authority_gate
def never_alone(text: Text):
    return "A person reads it first."


phases = [Phase("writing", tools=[read, publish], result=Text, edges=["out"], on_error=PARK)]
app = App(Workflow("text", input=Order, phases=[*phases, Final("out")]))


@app.agent("writing")
async def writer(case, tools):
    for number in range(case.input.reads):
        await tools.call(read, Order(reads=number))
    text = Text(text="w" * case.input.characters)
    if case.input.asks:
        await tools.call(publish, text)
    return text


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    """A page is full at PAGE_BYTES, so that items need not take megabytes."""
    monkeypatch.setattr(paging, "PAGE_BYTES", PAGE_BYTES)


def pages(client, path, field):
    found, cursor = [], None
    while cursor or not found:
        page = client.request("GET", path, params={"cursor": cursor, "limit": 1000})
        found.append(page[field])
        cursor = page["next"]
        assert len(page[field]) == 1 or len(str(page)) < 1.1 * PAGE_BYTES
    return found


def test_pages_of_large_cases_end_early_and_read_little_more(open_board, database_url, monkeypatch):
    board = open_board(app, database_url=database_url)
    orders = [Order(padding="p" * LARGE)] * 4 + [Order(characters=LARGE)] * 4
    orders += [Order(padding="p" * 2 * PAGE_BYTES), Order(), Order(characters=LARGE, asks=True)]
    ids = [board.run(order).id for order in orders][::-1]
    assert len(board.wait(board.engine.search(Search("text"))).items) == 2

    loaded, original = [], type(board.engine.board).read

    async def measured(self, keys):
        found = await original(self, keys)
        loaded.append((len(found), sum(len(str(case.fields)) for case in found.values())))
        return found

    monkeypatch.setattr(type(board.engine.board), "read", measured)
    with serving(board) as client:
        found = pages(client, "/v1/workflows/text/cases", "cases")
        assert [case["id"] for page in found for case in page] == ids
        assert [case["id"] for case in client.cases("text", limit=3)] == ids
        assert [case["id"] for case in client.cases("text", q="1")] == ["1", "10", "11"]
    assert all(count == 1 or size < 1.1 * PAGE_BYTES for count, size in loaded)


def test_large_approvals_and_events_come_in_pages(open_board, database_url):
    board = open_board(app, database_url=database_url)
    cases = [board.run(Order(characters=LARGE, asks=True, reads=7 * (n == 0))) for n in range(5)]
    cases[0].approve()
    with serving(board) as client:
        assert list(map(len, pages(client, "/v1/approvals", "approvals"))) == [2, 2]
        assert [each["case_id"] for each in client.approvals()] == list("2345")
        assert len(pages(client, "/v1/workflows/text/cases/1/events", "events")) > 6
        assert client.events("1", workflow="text") == cases[0].events()
        with refused("bad_cursor"):
            client.request("GET", "/v1/workflows/text/cases/1/events", params={"cursor": "1:x"})


def test_the_dashboard_lists_every_large_case_and_keeps_its_pages_small(open_pages, monkeypatch):
    monkeypatch.setattr(timeline, "LARGE_EVENTS_BYTES", PAGE_BYTES)
    board, web = open_pages(app)
    for number in range(5):
        board.run(Order(padding="p" * LARGE, asks=True, reads=9 * (number == 0)))
    assert web.get("/cases/text").text.count('id="row-') == 5

    shown, path = [], "/needs"
    while path:
        page = web.get(path).text
        shown.append(re.findall(r">Text (\d)</a>", page))
        path = html.unescape("".join(re.findall(r'href="([^"]*)" rel="next"', page)))
    assert shown == [["1", "2"], ["3", "4"], ["5"]]

    page = web.get("/cases/text/1").text
    assert (page.count("r" * LARGE), page.count("which the API lists")) == (2, 7)


def test_large_orders_are_all_picked_and_looked_up(shop, monkeypatch):
    shop.stock_up(MUG=10)
    ids = [shop.buy(f"o{number}", lines(MUG=1)).id for number in range(4)]
    monkeypatch.setattr(paging, "PAGE_BYTES", 1)
    monkeypatch.setattr(operations, "MAX_LOOKUP_BYTES", 1)
    assert len(shop.client.request("GET", "/v1/picks")["orders"]) == 1
    assert [pick["id"] for pick in shop.client.picks()] == ids
    assert [order["id"] for order in shop.client.orders()] == ids[::-1]
    with refused("too_large"):
        shop.client.request("POST", "/v1/orders/lookup", {"ids": ids})
    assert [order["id"] for order in shop.client.lookup_orders(["none", *ids])] == ids
