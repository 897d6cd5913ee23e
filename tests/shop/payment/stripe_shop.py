"""A shop on the test kit that pays through the stand-in for Stripe, over a line that can fail."""

import hmac
import json
import re
import secrets
import time
from contextlib import ExitStack, contextmanager
from functools import cached_property
from urllib.parse import parse_qsl

import httpx
from fastapi.testclient import TestClient

from phaseboard.api.app import create_api
from phaseboard.api.settings import ApiSettings
from phaseboard.dashboard.app import mount
from phaseboard.engine.access import Caller
from phaseboard.engine.controls import set_control
from phaseboard.shop.app import order_app
from phaseboard.shop.books.reconcile import reconcile
from phaseboard.shop.inventory import catalog
from phaseboard.shop.settings import ShopSettings
from phaseboard.testing import TestBoard
from tests.shop.payment.strict_stripe import StrictStripe
from tests.support.receiver import Server

KEY, SIGNING_SECRET = "sk_test_abc", "whsec_abc"
DECLINED, CHALLENGED = "tok_visa_chargeDeclinedInsufficientFunds", "tok_threeDSecure2Required"


class FaultyLine(Server):
    """Passes requests on to the stand-in, except where a fault matches "METHOD /path"."""

    def __init__(self, stand_in):
        super().__init__()
        self.stripe = httpx.Client(base_url=stand_in, headers={"Authorization": f"Bearer {KEY}"})
        self.strict = StrictStripe(self.stripe)
        self.requests = []  # ("METHOD /path", headers)
        self.confirms = []  # the form of each confirm that reached the stand-in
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
            if request.endswith("/confirm"):
                self.confirms.append(dict(parse_qsl(body.decode())))
            response = self.strict.request(method, path, body, sent)
            told["Idempotent-Replayed"] = response.headers.get("Idempotent-Replayed", "false")
            if request == "POST /v1/payment_intents" and response.is_success:
                self.intents[response.json()["id"]] = None
            return response.status_code, response.json()

        faults = [fault for match, fault in self.faults.items() if re.search(match, request)]
        if answer := faults[0](forward) if faults else forward():
            status, document, *more = answer
            return status, told | dict(*more), json.dumps(document).encode()
        return None

    def card(self, token="tok_visa"):
        """A payment method as Stripe.js gives it, which serves once."""
        card = {"type": "card", "card[token]": token}
        return self.stripe.post("/v1/payment_methods", data=card).json()["id"]

    def saved_card(self, token="tok_visa"):
        """CUSTOMER/METHOD"""
        customer, method = self.stripe.post("/v1/customers").json()["id"], self.card(token)
        attach = f"/v1/payment_methods/{method}/attach"
        self.stripe.post(attach, data={"customer": customer}).raise_for_status()
        return f"{customer}/{method}"

    def calls(self):
        """Each "METHOD /path" since this was last asked, with ID for a payment's id."""
        sent, self.requests = self.requests, []
        return [re.sub(r"pi_\w+", "ID", request) for request, _ in sent]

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
        usual |= {"stripe_per_second": 10_000, "stripe_endpoint_per_second": 10_000}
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
        mount(api)
        admin = {"Authorization": "Bearer admin"}
        return self._stack.enter_context(TestClient(api, "http://localhost", headers=admin))

    def buy(self, *arguments, **more):
        order = self.place(*arguments, **more)
        self.board.settle()
        return order

    def place(self, token="tok_visa", price="12.50", currency="USD", quantity=2, id="1001", **more):
        order = {"id": id, "currency": currency, "payment": {"method": "card", "token": token}}
        order["lines"] = [{"sku": "MUG", "quantity": quantity, "unit_price": price}]
        return self.board.submit(order | more, id=id, workflow="order")

    def stock(self):
        found = self.board.wait(self.board.engine.database.read(catalog.product, "MUG"))
        return found["on_hand"], found["reserved"]

    def payment(self, order_id="1001"):
        shown = self.http.get(f"/v1/orders/{order_id}").json()["payment"]
        return shown["charged"], shown["refunded"]

    def ask(self, path, **body):
        """POST to /v1/PATH, let the agents work, and return the answer."""
        answer = self.http.post(f"/v1/{path}", json=body)
        assert answer.is_success, answer.text
        self.board.settle()
        return answer.json()

    def refund(self, amount, id="r1", order_id="1001"):
        """The refund's own case."""
        credit = self.ask(f"orders/{order_id}/refunds", id=id, amount=amount)
        return self.board.case(credit["case_id"], credit["workflow"])

    def pause(self, phase, paused=True):
        self.board.wait(
            set_control(self.board.engine, Caller("test", "admin"), "paused", phase, paused)
        )

    def dispute(self, status="needs_response", amount=None, intent=-1, id="du_1"):
        """Open a dispute at Stripe, or move it on. Returns its event, for `deliver`."""
        return self.line.strict.dispute(list(self.line.intents)[intent], status, amount, id)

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
