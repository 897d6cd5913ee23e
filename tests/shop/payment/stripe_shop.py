"""A shop on the test kit that pays through the stand-in for Stripe, over a line that can fail."""

import hmac
import json
import re
import secrets
import time
from contextlib import ExitStack, contextmanager
from functools import cached_property

import httpx
from fastapi.testclient import TestClient

from phaseboard.api.app import create_api
from phaseboard.api.settings import ApiSettings
from phaseboard.shop.app import order_app
from phaseboard.shop.books.reconcile import reconcile
from phaseboard.shop.inventory import catalog
from phaseboard.shop.settings import ShopSettings
from phaseboard.testing import TestBoard
from tests.support.receiver import Server

KEY, SIGNING_SECRET = "sk_test_abc", "whsec_abc"
DECLINED, CHALLENGED = "tok_visa_chargeDeclinedInsufficientFunds", "tok_threeDSecure2Required"


class FaultyLine(Server):
    """Passes requests on to the stand-in, except where a fault matches "METHOD /path"."""

    def __init__(self, stand_in):
        super().__init__()
        self.stripe = httpx.Client(base_url=stand_in, headers={"Authorization": f"Bearer {KEY}"})
        self.requests = []  # ("METHOD /path", headers)
        self.intents = {}  # those created through this line, in order
        self.faults = {}  # pattern: function(forward) -> (status, document), or None for no answer
        self._memory = ""

    def __exit__(self, *_):
        self.stripe.close()
        super().__exit__()

    def forget_keys(self):
        self._memory = secrets.token_hex(4)

    def answer(self, method, path, headers, body):
        request = f"{method} {path.partition('?')[0]}"
        self.requests.append((request, headers))
        sent = {"Content-Type": "application/x-www-form-urlencoded"}
        if key := headers.get("idempotency-key"):
            sent["Idempotency-Key"] = key + self._memory
        told = {}

        def forward():
            response = self.stripe.request(method, path, content=body, headers=sent)
            told["Idempotent-Replayed"] = response.headers.get("Idempotent-Replayed", "false")
            if request == "POST /v1/payment_intents" and response.is_success:
                self.intents[response.json()["id"]] = None
            return response.status_code, response.json()

        faults = [fault for match, fault in self.faults.items() if re.search(match, request)]
        if answer := faults[0](forward) if faults else forward():
            status, document, *more = answer
            return status, told | dict(*more), json.dumps(document).encode()
        return None

    def taken(self):
        """(charged, refunded) of each payment that took money, by Stripe's own books."""
        found = [self.stripe.get(f"/v1/payment_intents/{id}").json() for id in self.intents]
        return [
            (each["amount_received"], sum(refund["amount"] for refund in self.refunds(each["id"])))
            for each in found
            if each["amount_received"]
        ]

    def refunds(self, intent_id):
        return self.stripe.get("/v1/refunds", params={"payment_intent": intent_id}).json()["data"]

    def statuses(self):
        return [self.stripe.get(f"/v1/payment_intents/{i}").json()["status"] for i in self.intents]


def lose_reply(forward):
    forward()


def unreachable(forward):
    return None


def error(status, kind="invalid_request_error", **fields):
    return lambda _: (status, {"error": {"type": kind, "message": "Stripe says no."} | fields})


def altered(**fields):
    """The stand-in's answer, or each item of its list, with states that it cannot reach itself."""

    def alter(forward):
        status, document = forward()
        for each in document.get("data", [document]):
            each.update(fields)
        return status, document

    return alter


class StripeShop:
    def __init__(self, board, line, stack=None):
        self.board, self.line, self._stack = board, line, stack
        mugs = catalog.Counted(sku="MUG", name="Mug", price="12.50", currency="USD", on_hand=10)
        board.wait(board.engine.board.write(catalog.save_products, [mugs], False, "test"))

    @staticmethod
    def app(line, **settings):
        limits = ",".join(f"{code}=1000000" for code in ("USD", "JPY", "KWD", "UGX"))
        usual = {"payments": "stripe", "stripe_key": KEY, "stripe_url": line.url}
        usual |= {"stripe_signing_secret": SIGNING_SECRET, "approval_limits": limits}
        return order_app(ShopSettings(**usual | {"shipping": "auto"} | settings))

    @classmethod
    @contextmanager
    def open(cls, line, database_url=None, **settings):
        board = TestBoard(cls.app(line, **settings), database_url=database_url)
        with board, ExitStack() as stack:
            yield cls(board, line, stack)

    @cached_property
    def http(self):
        api = create_api(self.board.app, self.board.config, ApiSettings(token="admin"))
        return self._stack.enter_context(TestClient(api, headers={"Authorization": "Bearer admin"}))

    def buy(self, token="tok_visa", price="12.50", currency="USD", quantity=2, **more):
        order = {"id": "1001", "currency": currency, "payment": {"method": "card", "token": token}}
        order["lines"] = [{"sku": "MUG", "quantity": quantity, "unit_price": price}]
        return self.board.run(order | more, id="1001", workflow="order")

    def stock(self):
        found = self.board.wait(self.board.engine.database.read(catalog.product, "MUG"))
        return found["on_hand"], found["reserved"]

    def payment(self):
        shown = self.http.get("/v1/orders/1001").json()["payment"]
        return shown["charged"], shown["refunded"]

    def refund(self, amount, id="r1"):
        answer = self.http.post("/v1/orders/1001/refunds", json={"id": id, "amount": amount})
        assert answer.status_code == 202, answer.text
        self.board.settle()

    def disagreements(self):
        return list(map(str, self.board.wait(reconcile(self.board.engine))))

    def event(self, kind, intent=-1):
        """The stand-in's newest event of that kind about one of this shop's payments."""
        intent_id = list(self.line.intents)[intent]
        return next(
            event
            for event in self.line.stripe.get("/v1/events", params={"type": kind}).json()["data"]
            if intent_id in map(event["data"]["object"].get, ("id", "payment_intent"))
        )

    def post(self, event, secret=SIGNING_SECRET, age=0):
        body, at = json.dumps(event), int(time.time()) - age
        signature = hmac.digest(secret.encode(), f"{at}.{body}".encode(), "sha256").hex()
        headers = {"Stripe-Signature": f"t={at},v1={signature}", "Authorization": ""}
        return self.http.post("/webhooks/stripe", content=body, headers=headers)

    def deliver(self, event):
        answer = self.post(event)
        assert answer.status_code == 200, answer.text
        return answer.json()["outcome"]
