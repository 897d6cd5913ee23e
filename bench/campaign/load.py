"""Clients that keep buying, cancelling, deciding and refunding, and note what they are told."""

import asyncio
import itertools
import random
from collections import Counter
from contextlib import suppress

import aiohttp
import msgspec
from aiohttp import web

from tests.support.promises import Told
from tests.support.servers import HOST, free_port

SKUS = [f"SKU-{number:02}" for number in range(50)]
SCARCE = "SCARCE"
BATCH, SENDERS = 100, 4
RETRY_SECONDS = 0.25
PAYMENTS = {"invoice": 620, "prepaid": 50, "ok": 290, "declined": 30, "lost_reply": 10, "slow": 0.1}
# What else happens to an order, per thousand.
FATES = {None: 970, "cancel": 10, "watch": 3, "refund": 3, "retry": 1, "large": 3, "scarce": 10}
REFUND_MINOR = 150


class Load:
    def __init__(self, rig, seed):
        self.told, self.answers, self.surprises = Told(), Counter(), []
        self.offered = 0
        # Orders seen to end cancelled, and those of which a webhook has said so.
        self.ended_cancelled, self.webhooks = set(), set()
        self._rig, self._random = rig, random.Random(seed)
        self._batches = asyncio.Queue(1)
        self._turns = itertools.count()
        self._followers = set()

    async def __aenter__(self):
        self._http = aiohttp.ClientSession(
            headers={
                "Authorization": f"Bearer {self._rig.token}",
                "Content-Type": "application/json",
            },
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=30),
        )
        product = {"price": "9.99", "currency": "USD", "on_hand": 10**8}
        products = [product | {"sku": sku, "name": sku} for sku in SKUS]
        products.append(product | {"sku": SCARCE, "name": SCARCE, "on_hand": 5})
        await self.send("POST", "products/batch", {"products": products})
        self._receiver = web.ServerRunner(web.Server(self._receive), shutdown_timeout=0.1)
        await self._receiver.setup()
        await web.TCPSite(self._receiver, HOST, port := free_port()).start()
        endpoint = {"url": f"http://{HOST}:{port}/", "events": ["order.cancelled"]}
        await self.send("POST", "webhooks", endpoint)
        work = [self._approver(), *(self._sender() for _ in range(SENDERS))]
        self._clients = [asyncio.create_task(each) for each in work]
        return self

    async def __aexit__(self, *_):
        for task in (tasks := [*self._clients, *self._followers]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._http.close()
        await self._receiver.cleanup()

    async def offer(self, count):
        """Returns once the last of these orders is about to be sent."""
        for start in range(0, count, BATCH):
            await self._batches.put([self._order() for _ in range(min(BATCH, count - start))])

    async def finish(self):
        await self._batches.join()
        await asyncio.gather(*self._followers)

    async def send(self, method, path, body=None, expect=()):
        """Repeat a request until some API gives a lasting answer. Returns that, if it is a yes."""
        data = body and msgspec.json.encode(body)
        while True:
            url = self._rig.urls[next(self._turns) % len(self._rig.urls)]
            status, answer = "no answer", b""
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self._http.request(method, f"{url}/v1/{path}", data=data) as response:
                    answer, status = await response.read(), response.status
            self.answers[str(status)] += 1
            if status in (200, 201, 202):
                return msgspec.json.decode(answer)
            if status in expect:
                return None
            if status not in ("no answer", 429, 503):
                self.surprises.append(f"{method} {path}: {status} {answer[:200]!r}")
                if status != 500:
                    return None
            await asyncio.sleep(RETRY_SECONDS)

    async def cancel(self, order_id):
        if taken := await self.send("POST", f"orders/{order_id}/cancel", expect=[409]):
            self.told.cancelled.add(order_id)
        return bool(taken)

    async def outcome(self, order_id):
        """The phase in which the order ends, or None if it is parked."""
        while True:
            order = await self.send("GET", f"orders/{order_id}?wait=10")
            if not order or order["status"] in ("done", "parked"):
                return order and order["status"] == "done" and order["current_phase"]
            await asyncio.sleep(1 if order["waiting_on"] else RETRY_SECONDS)

    async def _receive(self, request):
        self.webhooks.add((await request.json())["data"]["id"])
        return web.Response()

    def _order(self):
        pick, self.offered = self._random, self.offered + 1
        [way] = pick.choices(list(PAYMENTS), list(PAYMENTS.values()))
        [fate] = pick.choices(list(FATES), list(FATES.values()))
        lines = [{"sku": sku, "quantity": pick.randint(1, 3)} for sku in pick.sample(SKUS, 2)]
        if fate == "large":
            lines[0]["quantity"] = 60
        if fate in ("scarce", "retry"):
            lines[0]["sku"] = SCARCE
            way = "ok" if way == "prepaid" else way  # or a shortage would park it
        card = way not in ("invoice", "prepaid")
        payment = {"method": "card", "token": way} if card else {"method": way}
        order = {"id": f"o{self.offered}", "currency": "USD", "lines": lines, "payment": payment}
        return order, fate, pick.random()

    async def _sender(self):
        while True:
            batch = await self._batches.get()
            answer = await self.send("POST", "orders/batch", {"orders": [b[0] for b in batch]})
            for result, (order, fate, chance) in zip(answer["results"], batch, strict=True):
                if result["outcome"] not in ("accepted", "duplicate"):
                    self.surprises.append(str(result))
                    continue
                self.told.accepted.add(order["id"])
                if fate:
                    task = asyncio.create_task(self._follow(order["id"], fate, chance))
                    self._followers.add(task)
                    task.add_done_callback(self._followed)
            self._batches.task_done()

    def _followed(self, task):
        self._followers.discard(task)
        if not task.cancelled() and task.exception():
            self.surprises.append(repr(task.exception()))

    async def _follow(self, order_id, fate, chance):
        if fate == "cancel":
            await asyncio.sleep(chance * chance * 2)
            if await self.cancel(order_id) and await self.outcome(order_id) == "cancelled":
                self.ended_cancelled.add(order_id)
        elif fate == "scarce" and chance < 0.2:
            delivery = {"id": order_id, "quantity": 5, "reason": "A delivery"}
            await self.send("POST", f"stock/{SCARCE}/adjustments", delivery)
        elif fate == "retry":
            if await self.outcome(order_id) == "failed":
                await self.send("POST", f"orders/{order_id}/retry", expect=[409])
        elif phase := await self.outcome(order_id):
            self.told.ended[order_id] = phase
            if fate == "refund" and phase == "confirmation":
                refund = {"id": "r1", "amount": f"{REFUND_MINOR / 100:.2f}"}
                if await self.send("POST", f"orders/{order_id}/refunds", refund, expect=[409]):
                    self.told.refunded[order_id] = REFUND_MINOR

    async def _approver(self):
        async def decide(request):
            order_id = request["case_id"]
            decision = "reject" if order_id.endswith(("0", "5")) else "approve"
            path = f"approvals/{request['id']}"
            if await self.send("POST", path, {"decision": decision}, expect=[409]):
                self.told.decided[order_id] = decision

        while True:
            requests = (await self.send("GET", "approvals"))["approvals"]
            await asyncio.gather(*(decide(r) for r in requests if r["workflow"] == "order"))
            await asyncio.sleep(1.5)
