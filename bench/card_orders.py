"""Card orders under Stripe's rate limits: python -m bench.card_orders --help

Prints one line of JSON. `least_seconds` is what the limits allow for two calls an order, and
`ratio` is the time taken over that. What `--meanwhile` does takes its calls from the same limit.
"""

import argparse
import asyncio
import hmac
import json
import multiprocessing
import socket
import time

import httpx
import uvloop

from bench.driver import fresh_system
from bench.limited_stripe import ENDPOINT_PER_SECOND, LimitedStripe
from bench.slow_provider import CardDriver
from tests.support.servers import eventually

PER_SECOND = {"test": 25, "live": 100}
SECRET = "whsec_bench"
PAUSE_SECONDS = 2  # between two of the things that are done meanwhile


def reconcile(system, options, number):
    if findings := system.client.reconcile():
        raise RuntimeError(f"reconcile found {findings[:3]}")


def refund(system, options, number):
    credit = system.client.refund("first", "0.01", id=str(number))
    case = credit["workflow"], credit["case_id"]
    eventually(lambda: system.client.case(*case)["status"] == "done", 600, 0.1)


def webhook(system, options, number):
    event = {"id": f"evt_{number}", "type": "charge.refunded", "livemode": options.mode == "live"}
    body = json.dumps(event | {"data": {"object": {"payment_intent": "pi_0"}}})
    at = int(time.time())
    signature = hmac.digest(SECRET.encode(), f"{at}.{body}".encode(), "sha256").hex()
    headers = {"Stripe-Signature": f"t={at},v1={signature}"}
    url = f"{system.url}/webhooks/stripe"
    httpx.post(url, content=body, headers=headers, timeout=600).raise_for_status()


MEANWHILE = {each.__name__: each for each in (reconcile, refund, webhook)}


async def repeat(work, system, options, paying):
    """The longest that it took, done again and again while the orders are being paid."""
    seconds = []
    while not (await asyncio.wait([paying], timeout=PAUSE_SECONDS))[0]:
        start = time.perf_counter()
        await asyncio.to_thread(work, system, options, len(seconds))
        seconds.append(time.perf_counter() - start)
    return {"times": len(seconds), "longest_seconds": round(max(seconds, default=0), 1)}


async def measure(system, url, options):
    async with CardDriver(system) as driver:
        system.client.timeout_seconds = 600
        system.client.submit_order(driver.orders(1)[0] | {"id": "first"}, wait=30)
        await asyncio.sleep(1)  # so that its calls no longer count towards the limit
        before = httpx.get(f"{url}/counts").json()
        paying = asyncio.create_task(driver.in_batches(options.orders))
        others = [repeat(MEANWHILE[name], system, options, paying) for name in options.meanwhile]
        seconds, *meanwhile = await asyncio.gather(paying, *others)
    counts = {name: n - before[name] for name, n in httpx.get(f"{url}/counts").json().items()}
    if counts["charged"] != options.orders:
        raise RuntimeError(f"{counts['charged']} charges for {options.orders} orders")
    least = options.orders / min(PER_SECOND[options.mode] / 2, ENDPOINT_PER_SECOND)
    return {
        "seconds": round(seconds, 1),
        "least_seconds": least,
        "ratio": round(seconds / least, 2),
        "calls": counts["calls"],
        "refused_percent": round(100 * counts["refused"] / counts["calls"], 2),
        "meanwhile": dict(zip(options.meanwhile, meanwhile, strict=True)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--database", choices=["postgres", "sqlite"], default="sqlite")
    add("--orders", type=int, default=200)
    add("--call-ms", type=int, default=200)
    add("--mode", choices=PER_SECOND, default="test", help="of the key")
    add("--workers", type=int, default=1, help="processes of the payment agent")
    add("--meanwhile", nargs="+", choices=MEANWHILE, default=[])
    options = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    stripe = LimitedStripe(PER_SECOND[options.mode], options.call_ms / 1000)
    multiprocessing.Process(target=stripe.serve, args=[listener], daemon=True).start()
    settings = {"payments": "stripe", "stripe_key": f"sk_{options.mode}_bench", "stripe_url": url}
    with fresh_system(options.database, stripe_signing_secret=SECRET, **settings) as (system, _):
        system.up()
        for name in (f"payment#{number}" for number in range(2, options.workers + 1)):
            system.start(name)
            eventually(lambda name=name: system.process(name).net_connections("all"), 60)
        print(json.dumps(vars(options) | uvloop.run(measure(system, url, options))))


if __name__ == "__main__":
    main()
