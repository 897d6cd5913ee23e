import json
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from phaseboard.client import Client, Conflict, Forbidden, Invalid, NotFound, Outage, Overloaded

DROP = (None, None)


def problem(status):
    return status, {"code": f"code_{status}", "title": "Title", "detail": "The cause."}


@pytest.fixture
def scripted_api():
    """A server that gives the `answers` in turn, and records the `requests`."""
    answers, requests = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append((self.path, json.loads(body or "null")))
            status, answer = answers.pop(0)
            if status:
                self.send_response_only(status)
                self.end_headers()
                self.wfile.write((json.dumps(answer) if answer else "<html>").encode())

        do_GET = do_POST

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        with Client(f"http://127.0.0.1:{server.server_port}", "token") as client:
            yield SimpleNamespace(client=client, answers=answers, requests=requests)
        server.shutdown()


def test_an_order_is_sent_again_until_the_server_takes_it(scripted_api):
    scripted_api.answers += [problem(429), problem(503), DROP, (202, {"id": "1"})]
    assert scripted_api.client.submit_order({"total": Decimal("1E+2")}, wait=2) == {"id": "1"}
    assert scripted_api.requests == [("/v1/orders?wait=2", {"total": "100"})] * 4


@pytest.mark.parametrize("answer", [problem(503), DROP])
def test_a_request_that_may_have_had_its_effect_is_not_repeated(scripted_api, answer):
    scripted_api.answers += [problem(429), answer]
    with pytest.raises(Outage):
        scripted_api.client.retry("1")
    assert len(scripted_api.requests) == 2


@pytest.mark.parametrize(
    ("status", "kind"),
    [(401, Forbidden), (404, NotFound), (409, Conflict), (422, Invalid), (429, Overloaded)],
)
def test_a_refusal_keeps_its_code_and_cause(scripted_api, status, kind):
    scripted_api.client.retry_seconds = 0
    scripted_api.answers.append(problem(status))
    with pytest.raises(kind, match="The cause") as refusal:
        scripted_api.client.order("1")
    assert refusal.value.code == f"code_{status}"


@pytest.mark.parametrize("status", [200, 404])
def test_some_other_server_is_not_taken_for_phaseboard(scripted_api, status):
    scripted_api.answers.append((status, None))
    with pytest.raises(Outage, match="not as phaseboard does"):
        scripted_api.client.order("1")


@pytest.mark.parametrize(("id", "sent"), [("a/b?c#é", "a%2Fb%3Fc%23%C3%A9"), ("..", "%2E%2E")])
def test_an_id_stays_one_part_of_the_path(scripted_api, id, sent):
    scripted_api.answers.append((202, {"id": id}))
    scripted_api.client.cancel(id)
    assert scripted_api.requests == [(f"/v1/orders/{sent}/cancel", None)]


def test_a_listing_follows_its_pages(scripted_api):
    scripted_api.answers += [(200, {"orders": [1, 2], "next": "c"}), (200, {"orders": [3]})]
    assert list(scripted_api.client.orders(sku="MUG", phase=None)) == [1, 2, 3]
    assert scripted_api.requests[1] == ("/v1/orders?sku=MUG&cursor=c", None)
