"""A small Stripe that keeps its documented rate limits, and takes a fixed time over each call."""

import asyncio
import time
from collections import Counter, defaultdict, deque

import uvloop
from aiohttp import web

ENDPOINT_PER_SECOND = 25


class LimitedStripe:
    def __init__(self, per_second, call_seconds):
        self._per_second, self._call_seconds = per_second, call_seconds
        self._admitted = defaultdict(deque)  # when, by endpoint and under "" for all
        self._intents = {}  # oldest first
        self._counts = Counter(calls=0, refused=0, charged=0)

    def serve(self, listener):
        intents = "/v1/payment_intents"
        app = web.Application(middlewares=[self._limit])
        app.router.add_post(intents, self._create)
        app.router.add_get(intents, self._list)
        app.router.add_get(intents + "/{id}", self._look_up)
        app.router.add_post(intents + "/{id}/confirm", self._confirm)
        app.router.add_post("/v1/refunds", self._refund)
        app.router.add_get("/counts", self._report)
        web.run_app(app, sock=listener, print=None, backlog=2048, loop=uvloop.new_event_loop())

    @web.middleware
    async def _limit(self, request, handler):
        if request.path == "/counts":
            return await handler(request)
        now, endpoint = time.monotonic(), handler.__name__
        limits = {"": self._per_second, endpoint: ENDPOINT_PER_SECOND}
        for times in map(self._admitted.__getitem__, limits):
            while times and times[0] < now - 1:
                times.popleft()
        self._counts["calls"] += 1
        if any(len(self._admitted[name]) >= limit for name, limit in limits.items()):
            self._counts["refused"] += 1
            return web.json_response({"error": {"code": "rate_limit"}}, status=429)
        for name in limits:
            self._admitted[name].append(now)
        await asyncio.sleep(self._call_seconds)
        return web.json_response(await handler(request))

    async def _create(self, request):
        form, id = await request.post(), f"pi_{len(self._intents)}"
        self._intents[id] = {
            "id": id,
            "status": "requires_payment_method",
            "amount": int(form["amount"]),
            "currency": form["currency"],
            "metadata": _metadata(form),
        }
        return self._intents[id]

    async def _confirm(self, request):
        intent = await self._look_up(request)
        charge = {"disputed": False, "refunds": {"data": [], "has_more": False}}
        intent.update(status="succeeded", latest_charge=charge)
        self._counts["charged"] += 1
        return intent

    async def _look_up(self, request):
        return self._intents[request.match_info["id"]]

    async def _list(self, request):
        ids, limit = list(self._intents), int(request.query["limit"])
        if after := request.query.get("starting_after"):
            ids = ids[: ids.index(after)]
        newest = [self._intents[id] for id in reversed(ids[-limit:])]
        return {"data": newest, "has_more": len(ids) > limit}

    async def _refund(self, request):
        form = await request.post()
        refund = {"status": "succeeded", "amount": int(form["amount"]), "metadata": _metadata(form)}
        self._intents[form["payment_intent"]]["latest_charge"]["refunds"]["data"].append(refund)
        return refund

    async def _report(self, _):
        return web.json_response(self._counts)


def _metadata(form):
    return {name[9:-1]: value for name, value in form.items() if name.startswith("metadata[")}
