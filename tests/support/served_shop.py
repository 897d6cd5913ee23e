"""A shop as its staff use it: over HTTP, with agents that work when the test lets them."""

import base64
import csv
import hmac
import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from phaseboard.client import Error

SECRET = {"web": "the secret, of the first shop", "eu": "the secret of the second shop"}
SECRETS = dict.fromkeys(
    ("shopify_secrets", "woocommerce_secrets"), ",".join(map("=".join, SECRET.items()))
)
HEADERS = {
    "shopify": ("X-Shopify-Topic", "X-Shopify-Hmac-Sha256"),
    "woocommerce": ("X-WC-Webhook-Topic", "X-WC-Webhook-Signature"),
}
ADDRESS = {"name": "Ada Quill", "line1": "1 Mill Lane", "city": "Leeds"}


def lines(**units):
    return [{"sku": sku, "quantity": quantity} for sku, quantity in units.items()]


@contextmanager
def refused(code):
    with pytest.raises(Error) as caught:
        yield
    assert caught.value.code == code, caught.value


def at_once(*actions):
    """What each action returned, or the code with which it was refused."""

    def attempt(action):
        try:
            return action()
        except Error as error:
            return error.code

    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(attempt, actions))


class ServedShop:
    def __init__(self, board, client):
        self.board, self.client = board, client

    def stock_up(self, price="10.00", currency="USD", **on_hand):
        same = {"price": price, "currency": currency}
        self.client.put_products(
            [{"sku": sku, "name": sku.title(), "on_hand": n} | same for sku, n in on_hand.items()]
        )

    def place(self, id, wanted, method="card", **more):
        payment = {"method": method} | ({"token": "ok"} if method == "card" else {})
        order = {"id": id, "currency": "USD", "lines": wanted, "payment": payment}
        self.client.submit_order(order | more)
        return self.board.case(id, "order")

    def buy(self, id, wanted, method="card", **more):
        self.place(id, wanted, method, **more)
        return self.order(id)

    def sell(self, id, wanted, method="card", **more):
        self.buy(id, wanted, method, **more)
        self.client.ship(id, id="all")
        return self.order(id).expect("confirmation")

    def advance(self, **units):
        self.board.advance(**units)
        self.client.summary()  # the API learns the time from Redis's answers

    def order(self, id):
        self.board.settle()
        return self.board.case(id, "order")

    def credit(self, credit):
        self.board.settle()
        return self.board.case(credit["case_id"], credit["workflow"])

    def detail(self, id):
        self.board.settle()
        return self.client.order_detail(id)

    def money(self, id):
        payment = self.detail(id)["payment"]
        return payment["charged"], payment["refunded"]

    def stock(self, sku="MUG"):
        self.board.settle()
        found = self.client.stock(sku)
        return found["on_hand"], found["reserved"]

    def export(self, kind, **days):
        self.board.settle()
        text = b"".join(self.client.export(kind, **days)).decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(text)))

    def post(self, platform, name="web", **request):
        url = f"{self.client.url}/webhooks/{platform}/{name}"
        with httpx.Client(trust_env=False, verify=False) as http:
            return http.post(url, **request)

    def deliver(self, platform, topic, payload, name="web", signer=None):
        body = json.dumps(payload).encode()
        signature = base64.b64encode(hmac.digest(SECRET[signer or name].encode(), body, "sha256"))
        headers = dict(zip(HEADERS[platform], (topic, signature), strict=True))
        return self.post(platform, name, content=body, headers=headers)

    def hear(self, platform, topic, payload, name="web"):
        answer = self.deliver(platform, topic, payload, name)
        assert answer.status_code == 200, answer.text
        return answer.json()["outcome"]
