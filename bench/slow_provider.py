"""Card orders through a provider that takes 300 ms a call: python -m bench.slow_provider --help

The payment agent uses Stripe's real library, against a small server that only waits and agrees.
Prints one line of JSON.
"""

import argparse
import asyncio
import json
import multiprocessing
import socket

import uvloop
from aiohttp import ClientSession, web

from bench.driver import Driver, fresh_system
from bench.orders import throughput

# A real payment has about this many more fields, which the client must read too.
PADDING = {f"field_{number}": None for number in range(40)}


class CardDriver(Driver):
    def _order(self):
        return super()._order() | {"payment": {"method": "card", "token": "pm_bench"}}


def serve(listener, seconds):
    intents = {}

    async def create(request):
        form, id = await request.post(), f"pi_{request.headers['Idempotency-Key']}"
        money = {"amount": int(form["amount"]), "currency": form["currency"]}
        intents.setdefault(id, {"id": id, "status": "requires_payment_method"} | money)
        await asyncio.sleep(seconds)
        return web.json_response(intents[id] | PADDING)

    async def confirm(request):
        intents[request.match_info["id"]]["status"] = "succeeded"
        return await look_up(request)

    async def look_up(request):
        await asyncio.sleep(seconds)
        return web.json_response(intents[request.match_info["id"]] | PADDING)

    async def refunds(_):
        await asyncio.sleep(seconds)
        return web.json_response({"data": [], "has_more": False})

    async def charges(_):
        return web.json_response(sum(each["status"] == "succeeded" for each in intents.values()))

    app = web.Application()
    app.router.add_post("/v1/payment_intents", create)
    app.router.add_post("/v1/payment_intents/{id}/confirm", confirm)
    app.router.add_get("/v1/payment_intents/{id}", look_up)
    app.router.add_get("/v1/refunds", refunds)
    app.router.add_get("/charges", charges)
    web.run_app(app, sock=listener, print=None, backlog=2048, loop=uvloop.new_event_loop())


async def measure(system, postgres, url, options):
    async with CardDriver(system) as driver, ClientSession() as http:
        await driver.in_batches(100)
        results = await throughput(
            system, postgres, driver.in_batches, options.orders, options.repeats
        )
        await driver.verify()
        charges = await (await http.get(f"{url}/charges")).json()
        if charges != driver.sent["orders"]:
            raise RuntimeError(f"{charges} charges for {driver.sent['orders']} orders")
    return {"database": options.database, "call_ms": options.call_ms} | results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=["postgres", "sqlite"], default="sqlite")
    parser.add_argument("--orders", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--call-ms", type=int, default=300)
    options = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    seconds = options.call_ms / 1000
    multiprocessing.Process(target=serve, args=(listener, seconds), daemon=True).start()
    settings = {"payments": "stripe", "stripe_key": "sk_test_bench", "stripe_url": url}
    settings |= dict.fromkeys(("stripe_per_second", "stripe_endpoint_per_second"), 1_000_000)
    with fresh_system(options.database, **settings) as (system, postgres):
        print(json.dumps(uvloop.run(measure(system.up(), postgres, url, options))))


if __name__ == "__main__":
    main()
