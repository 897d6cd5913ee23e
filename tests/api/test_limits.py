"""What is past a limit is refused at once, and what is within it is served."""

import json
import socket
from contextlib import ExitStack
from http.client import HTTPResponse
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from phaseboard.api import limits
from phaseboard.api.limits import FAILURES_PER_MINUTE, MB
from phaseboard.shop.orders.model import MAX_LINES
from tests.support.api_server import ADMIN_TOKEN, serving
from tests.support.servers import eventually
from tests.support.shops import order

ADMIN = {"Authorization": f"Bearer {ADMIN_TOKEN}"}


@pytest.fixture
def fresh_web(open_site):
    """A client from `open_site` of this test's own, so that no limit is partly used."""
    with open_site() as web:
        yield web


@pytest.fixture
def limits_clock(monkeypatch):
    """The limits' clock, which stands still."""
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(limits, "time", clock)
    return clock


@pytest.fixture
def begin_request(api_board):
    """`begin_request(path, size)` sends a request's head to a real server, and none of its body."""
    with serving(api_board) as client, ExitStack() as stack:

        def begin(path, size):
            address = urlsplit(client.url)
            link = socket.create_connection((address.hostname, address.port), timeout=30)
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n"
            head += f"Authorization: Bearer {ADMIN_TOKEN}\r\nExpect: 100-continue\r\n\r\n"
            stack.enter_context(link).sendall(head.encode())
            return link

        begin.client = client
        yield begin


def status(link):
    """100 means that the server has taken room for the body, and waits for it."""
    return int(link.recv(4096).split()[1])


def refusal(answer):
    return answer.status_code, answer.json()["code"]


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(begin_request):
    assert status(begin_request("/v1/orders", 16 * MB + 1)) == 413
    assert status(begin_request("/v1/orders", 16 * MB)) == 100


def test_a_body_of_unstated_length_is_cut_off_at_the_limit(fresh_web):
    endless = (b" " * MB for _ in range(17))
    assert refusal(fresh_web.post("/v1/orders", content=endless, headers=ADMIN)) == (
        413,
        "too_large",
    )


def test_strangers_may_send_far_less(open_site):
    with open_site() as web:
        assert web.post("/sign-in", data={"token": "x" * 17_000}).status_code == 413
        assert web.post("/webhooks/shopify/shop", content=b" " * (2 * MB + 1)).status_code == 413


def test_large_bodies_take_turns_while_small_ones_pass(begin_request):
    held = [begin_request("/v1/orders", 16 * MB) for _ in range(2)]
    assert list(map(status, held)) == [100, 100]
    assert status(begin_request("/v1/orders", MB)) == 429
    assert begin_request.client.submit_order(order("small"))["id"] == "small"
    held[0].close()
    eventually(lambda: status(begin_request("/v1/orders", 16 * MB)) == 100)


def test_a_large_body_that_stalls_gives_up_its_room(begin_request, monkeypatch):
    monkeypatch.setattr(limits, "GRACE_SECONDS", 0.05)
    for _ in range(3):
        with HTTPResponse(begin_request("/v1/orders", 16 * MB)) as answer:
            answer.begin()
            assert answer.status == 408


@pytest.mark.parametrize(
    ("body", "refused"),
    [
        ("[" * 100_000, (422, "invalid_json")),
        ('{"orders": [' + "{}," * 600_000 + "{}]}", (413, "too_large")),
        ('{"orders": [' + "0," * 1_000_001 + "0]}", (413, "too_large")),
        ('{"orders": [' + "{}," * 1000 + "{}]}", (422, "invalid_request")),
        ('{"orders": [NaN]}', (422, "invalid_json")),
    ],
    ids=["nesting", "objects", "values", "batch", "nan"],
)
def test_a_body_that_would_be_costly_to_read_is_refused(fresh_web, body, refused):
    assert refusal(fresh_web.post("/v1/orders/batch", content=body, headers=ADMIN)) == refused


def test_a_mass_of_errors_is_counted_and_not_spelt_out(fresh_web):
    receipt = {
        "id": "wide",
        "lines": [{"sku": "MUG", "quantity": 1} | dict.fromkeys(range(60))] * 1000,
    }
    answer = fresh_web.post("/v1/receipts", json=receipt, headers=ADMIN)
    assert (answer.status_code, answer.json()["detail"]) == (
        422,
        "60,000 of its values are not valid.",
    )


def test_the_longest_order_is_taken_and_a_longer_one_is_not(fresh_web):
    def post(lines):
        long = order(f"of {lines}") | {"lines": [{"sku": "MUG", "quantity": 1}] * lines}
        return fresh_web.post("/v1/orders", content=json.dumps(long), headers=ADMIN).status_code

    assert (post(MAX_LINES), post(MAX_LINES + 1)) == (202, 422)


def test_each_token_has_a_rate_of_its_own(open_site, limits_clock):
    with open_site(rate_limit=3) as web:
        made = web.post("/v1/tokens", json={"name": "eager", "role": "viewer"}, headers=ADMIN)
        eager = {"Authorization": f"Bearer {made.json()['token']}"}
        answers = [web.get("/v1/controls", headers=eager) for _ in range(4)]
        assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
        assert (answers[3].json()["code"], answers[3].headers["retry-after"]) == (
            "rate_limited",
            "1",
        )
        assert web.get("/v1/controls", headers=ADMIN).status_code == 200
        limits_clock.now += 1
        assert web.get("/v1/controls", headers=eager).status_code == 200


def test_guessing_a_token_is_stopped_without_shutting_out_others(fresh_web, limits_clock):
    def ask(token):
        return fresh_web.get(
            "/v1/controls", headers={"Authorization": f"Bearer {token}"}
        ).status_code

    guesses = [ask(f"guess-{number}") for number in range(FAILURES_PER_MINUTE + 1)]
    assert guesses == [401] * FAILURES_PER_MINUTE + [429]
    assert ask(ADMIN_TOKEN) == 429  # it is short, and a right guess must look like a wrong one
    limits_clock.now += 60
    made = fresh_web.post("/v1/tokens", json={"name": "steady", "role": "viewer"}, headers=ADMIN)
    assert {ask(f"guess-{number}") for number in range(40)} == {401, 429}
    assert (ask(made.json()["token"]), ask(ADMIN_TOKEN), ask("x" * 64)) == (200, 200, 429)


def test_failed_sign_ins_are_limited_and_good_ones_are_not(fresh_web, limits_clock):
    def sign_in(token, times):
        return {fresh_web.post("/sign-in", data={"token": token}).status_code for _ in range(times)}

    assert sign_in(ADMIN_TOKEN, FAILURES_PER_MINUTE + 1) == {303}
    assert sign_in("wrong", FAILURES_PER_MINUTE) == {401}
    assert sign_in(ADMIN_TOKEN, 1) == {429}
    limits_clock.now += 60
    assert sign_in(ADMIN_TOKEN, 1) == {303}
