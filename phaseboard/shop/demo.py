"""The orders of `phaseboard up --demo`. Only the demo adds this module's App to the shop's."""

import random
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from pydantic import BaseModel

from phaseboard import (
    PARK,
    App,
    Call,
    Case,
    Conflict,
    Final,
    Phase,
    Tools,
    Violation,
    Workflow,
    tool,
)
from phaseboard.client import Client, Order
from phaseboard.ext.commands import Demo

CATALOG = {
    "MUG": ("Stoneware mug", "12.50"),
    "TEA": ("Assam tea, 250 g", "7.20"),
    "KETTLE": ("Gooseneck kettle", "49.00"),
    "TEAPOT": ("Cast iron teapot", "64.00"),
    "TOWEL": ("Linen tea towel", "9.90"),
    "LAMP": ("Brass desk lamp", "300.00"),
}
CUSTOMERS = ("Harbour Hotel", "Corner Café", "Night Owl Books", "Fern & Moss", "Studio Nine")
SHELF = 500
ORDER_SECONDS = 0.7
WAIT_SECONDS = 10
VOUCHER_PERCENT = 10


class LateDelivery(BaseModel):
    customer: str
    paid_minor: int
    currency: str = "USD"


class Voucher(BaseModel):
    amount_minor: int
    currency: str


@tool(idempotent=True)
async def issue_voucher(voucher: Voucher) -> Voucher:
    """Record a voucher that makes up for a late delivery."""
    return voucher


@issue_voucher.check_gate
async def a_tenth_of_the_price(_: Voucher, call: Call[Voucher]) -> dict[str, int]:
    return {"amount_minor": call.case.input.paid_minor * VOUCHER_PERCENT // 100}


VOUCHER = Workflow(
    "voucher",
    input=LateDelivery,
    description=f"A late delivery earns {VOUCHER_PERCENT}% back. This agent first tries to give"
    " it all, and the check gate corrects it. Open a case to see how.",
    labels=lambda late: {"customer": [late.customer]},
    phases=[
        Phase("offering", tools=[issue_voucher], result=Voucher, edges=["issued"], on_error=PARK),
        Final("issued"),
    ],
)
app = App(VOUCHER)


@app.agent("offering")
async def goodwill(case: Case[LateDelivery], tools: Tools) -> Voucher:
    too_much = Voucher(amount_minor=case.input.paid_minor, currency=case.input.currency)
    try:
        return await tools.call(issue_voucher, too_much)
    except Violation as refusal:
        return await tools.call(issue_voucher, too_much.model_copy(update=refusal.expected))


def run(client: Client, stop: threading.Event, tell: Callable[[str, str], None]) -> None:
    """Submit orders until told to stop, and point out three examples. A second start adds more."""
    shop = _Shop(client)
    examples = {2: shop.needs_approval, 4: shop.declined, 6: shop.corrected}
    for turn in count():
        if turn % 50 == 0:
            shop.restock()
        shop.everyday_order()
        if turn in examples and (example := examples[turn]()):
            tell(*example)
        if stop.wait(random.uniform(0.2, 1.8) * ORDER_SECONDS):
            return


DEMO = Demo(
    run,
    app=f"{__name__}:app",
    defaults={"shipping": "auto", "volume_discount": "10%>1000"},
    overrides={"payments": "sandbox"},  # so that no real card is charged
)


class _Shop:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._numbers = count(1001 + sum(client.summary()["statuses"].values()))
        known = {product["sku"] for product in client.lookup_products(CATALOG)}
        for sku, (name, price) in CATALOG.items():
            if sku not in known:
                client.put_product(sku, name=name, price=price, currency="USD")

    def restock(self) -> None:
        for product in self._client.lookup_products(CATALOG):
            available = product["available"]  # None if its stock is not tracked
            if available is not None and (short := SHELF - available) > SHELF / 2:
                name = secrets.token_hex(8)
                self._client.adjust_stock(product["sku"], short, id=name, reason="Delivery")

    def everyday_order(self) -> None:
        skus = random.sample(list(CATALOG), random.randint(1, 3))
        token = random.choices(["ok", "slow", "declined"], [14, 10, 1])[0]
        self._order({sku: random.randint(1, 4) for sku in skus}, token, random.choice(CUSTOMERS))

    def needs_approval(self) -> tuple[str, str] | None:
        if not self._client.approvals():
            self._order({"MUG": 24, "TEA": 6}, "ok", CUSTOMERS[0])
            self._order({"LAMP": 40, "KETTLE": 40}, "ok", CUSTOMERS[0], WAIT_SECONDS)
        for request in self._client.approvals()[:1]:
            return f"Order {request['case_id']} is over the limit, and waits for you.", "/needs"
        return None

    def declined(self) -> tuple[str, str] | None:
        order = self._order({"TEAPOT": 3}, "declined", CUSTOMERS[1], WAIT_SECONDS)
        if order["current_phase"] != "failed":
            return None
        said = f"The card of order {order['id']} was declined, and its stock came back."
        return said, f"/cases/order/{order['id']}"

    def corrected(self) -> tuple[str, str] | None:
        number = 1 + sum(self._client.summary(VOUCHER.name)["statuses"].values())
        late = LateDelivery(customer=CUSTOMERS[2], paid_minor=12_800).model_dump()
        case = self._client.submit_case(VOUCHER.name, f"V{number}", late, wait=WAIT_SECONDS)
        if case["status"] != "done":
            return None
        said = "An agent tried to give away ten times too much, and a gate corrected it."
        return said, f"/cases/{VOUCHER.name}/{case['id']}"

    def _order(
        self, units: dict[str, int], token: str, buyer: str, wait: int | None = None
    ) -> Order:
        order = {
            "currency": "USD",
            "customer": {"id": f"C{CUSTOMERS.index(buyer) + 1}", "name": buyer},
            "lines": [{"sku": sku, "quantity": quantity} for sku, quantity in units.items()],
            "payment": {"method": "card", "token": token},
        }
        while True:
            with suppress(Conflict):  # someone has entered an order under that number
                return self._client.submit_order(order | {"id": next(self._numbers)}, wait=wait)
