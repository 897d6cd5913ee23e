"""The dashboard on a large archive, and what open pages cost: python -m bench.dashboard --help

`pages` copies one real, finished order until the archive is large, and times each page and search
over HTTP. Every copy has its rows in the register, the labels, the ledgers and the audit log. To
spare the disk, only one audit row in a thousand holds a whole history, and the log is not chained.
`viewers` compares throughput with no page open and with many. Prints one line of JSON.
"""

import argparse
import asyncio
import json
import statistics
import time
from contextlib import closing

import aiohttp
import httpx
import sqlalchemy as sa
import uvloop

from bench.driver import PRICE, SKUS, Driver, fresh_system
from bench.usage import cpu_used
from phaseboard.blackboard import tables
from phaseboard.cli.folder import DataFolder
from phaseboard.dashboard.links import sign_in_link
from phaseboard.shop.fulfillment.tables import shipments
from phaseboard.shop.orders.tables import orders
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.payment.tables import payments
from phaseboard.storage.database import Database

MODEL = "MODEL"
BIG_LINES = 1114  # as on the longest invoice of the Online Retail data
CUSTOMERS, FAILED_EVERY, APART_SECONDS, FLOW_DAYS = 5000, 50, 30, 30
WAITING = 100  # orders each that wait for approval and for the warehouse
REPEATS = 5
WATCHED = ("/", "/needs", "/cases/order", "/stock", "/shipping")


def addresses(orders):
    day = time.strftime("%Y-%m-%d", time.gmtime(time.time() - orders * APART_SECONDS / 2))
    filters = [
        *("q=A15", "customer=c17", "sku=SKU-007", "customer=c17&sku=SKU-017", "customer=none"),
        *("phase=failed", "status=parked", f"from={day}&to={day}", "reason=declined"),
        # Each of these has a common part, and few matches or none.
        *("reason=rejected", "sku=SKU-007&phase=failed", "sku=SKU-007&status=waiting"),
        *("q=A&status=parked", "q=A&customer=c4999", f"q=A&from={day}&to={day}"),
    ]
    return [
        *WATCHED,
        *("/?span=24h", "/controls", "/people", "/webhooks", "/imports", "/new-order"),
        *("/cases/order/A10001001", "/cases/order/BIG", "/stock?q=1113"),
        *(f"/search?q={text}" for text in ("A10001001", "c17", "sku-007", "nothing")),
        *(f"/cases/order?{each}" for each in filters),
    ]


def real_orders(client):
    skus = [*SKUS, *(f"PART-{number}" for number in range(BIG_LINES))]
    product = {"price": PRICE, "currency": "USD", "on_hand": 10**6}
    for start in range(0, len(skus), 1000):
        client.put_products([{"sku": s, "name": s} | product for s in skus[start : start + 1000]])

    def order(id, skus, quantity=1, method="invoice", customer="c17"):
        lines = [{"sku": sku, "quantity": quantity} for sku in skus]
        given = {"id": id, "currency": "USD", "lines": lines, "customer": {"id": customer}}
        return given | {"payment": {"method": method}}

    for each in (order(MODEL, SKUS[:2]), order("BIG", skus[-BIG_LINES:], method="prepaid")):
        client.submit_order(each, wait=60)
        client.ship(each["id"], id="parcel")
        client.order(each["id"], wait=60)
    waiting = [
        order(f"W{quantity}-{n}", SKUS[:3], quantity, customer=f"c{n}")
        for quantity in (1, 500)
        for n in range(WAITING)
    ]
    client.submit_orders(waiting)
    client.lookup_orders([each["id"] for each in waiting], wait=60)
    client.summary()  # which brings the archive up to date


def copy_model(conn, count):
    def numbers(total):
        first = sa.select(sa.cast(sa.literal(1), sa.BigInteger).label("n")).cte(recursive=True)
        return first.union_all(sa.select(first.c.n + 1).where(first.c.n < total)).c.n

    def text(number):
        return sa.cast(number, sa.Text)

    def copy(table, model, **changed):
        values = [changed.get(column.name, column) for column in table.c]
        found = sa.select(*values).select_from(n.table.join(table, sa.true())).where(model)
        conn.execute(table.insert().from_select(table.c.keys(), found))

    def add(table, *values):
        conn.execute(table.insert().from_select(table.c.keys(), sa.select(*values)))

    n, now = numbers(count), int(time.time())
    id = "A" + text(n + 10**7)
    key, failed = "order/" + id, n % FAILED_EVERY == 0
    at_us = (now - (count + 1 - n) * APART_SECONDS) * 10**6
    copy(
        tables.cases,
        tables.cases.c.key == f"order/{MODEL}",
        key=key,
        accepted_us=at_us,
        phase=sa.case((failed, "failed"), else_="confirmation"),
        reason=sa.case((failed, '{"code":"declined","message":"The card was declined."}')),
    )
    for label in (
        "order/customer:c" + text(n % CUSTOMERS),
        *("order/sku:SKU-" + sa.func.substr(text(1000 + (n + i) % len(SKUS)), 2) for i in (0, 2)),
    ):
        add(tables.labels, label, at_us, key)
    reasons = sa.select(sa.literal("order#reason:declined"), at_us, key).where(failed)
    conn.execute(tables.labels.insert().from_select(tables.labels.c.keys(), reasons))
    audit = tables.audit.c
    history = conn.scalars(
        sa.select(audit.entries).where(audit.key == f"order/{MODEL}").order_by(audit.seq)
    )
    whole = f"[{','.join(part[1:-1] for part in history)}]"
    first = conn.scalar(sa.select(sa.func.min(audit.seq)))
    entries = sa.case((n % 1000 == 1, whole), else_="[]")
    copy(tables.audit, audit.seq == first, seq=-n, key=key, entries=entries)
    copy(orders, orders.c.id == MODEL, id=id)
    copy(shipments, shipments.c.order_id == MODEL, order_id=id)
    copy(payments, payments.c.id == f"{MODEL}/1", id=id + "/1", order_id=id)

    totals = tables.totals
    confirmed = (totals.c.phase == "confirmation") & (totals.c.table_name == ORDER.table)
    model = dict(conn.execute(sa.select(totals).where(confirmed)).mappings().one())
    conn.execute(totals.delete().where(confirmed))
    lost = count // FAILED_EVERY
    for phase, some in (("confirmation", model["count"] + count - lost), ("failed", lost)):
        conn.execute(totals.insert().values(model | {"phase": phase, "count": some}))
    minute = now // 60 - 10 - numbers(FLOW_DAYS * 24 * 60)
    for source, phase in ORDER.steps.items():
        for target in phase.targets:
            add(
                tables.flows,
                sa.literal("order"),
                minute,
                *map(sa.literal, (source, target, "", 0, 2, 9)),
            )
    conn.exec_driver_sql("ANALYZE" if conn.dialect.name == "postgresql" else "SELECT 1")


def pages(options):
    with fresh_system(options.database, shipping="warehouse") as (system, _):
        real_orders(system.up().client)
        url = DataFolder(system.data).notice("up")["database_url"]
        system.stop("up")
        began = time.perf_counter()
        with closing(Database(url)) as database:
            database.transact(copy_model, options.archived)
        seeded = time.perf_counter() - began
        system.up()
        with httpx.Client(base_url=system.url, follow_redirects=True, timeout=120) as http:
            http.get(sign_in_link(system.url, system.token))

            def ms(address):
                began = time.perf_counter()
                answer = http.get(address).raise_for_status()
                if "Sign out" not in answer.text:
                    raise RuntimeError(f"{address} did not give a page")
                return (time.perf_counter() - began) * 1000

            timed = {
                address: round(statistics.median(ms(address) for _ in range(REPEATS)))
                for address in addresses(options.archived)
            }
        counted = sum(system.client.summary()["statuses"].values())
    return {"orders": counted, "seed_s": round(seeded), "max_ms": max(timed.values()), "ms": timed}


async def viewers(system, postgres, options):
    rates, cpu_ms, heard = {0: [], options.viewers: []}, {0: [], options.viewers: []}, set()
    foreign = []
    jar = aiohttp.CookieJar(unsafe=True)  # which allows cookies of an IP address
    async with Driver(system) as driver, aiohttp.ClientSession(cookie_jar=jar) as http:
        await (await http.get(sign_in_link(system.url, system.token))).read()

        async def watch(number):
            address = system.url + WATCHED[number % len(WATCHED)]
            async with http.get(address, headers={"Accept": "text/event-stream"}) as stream:
                async for chunk in stream.content.iter_any():
                    if b"<html" in chunk:
                        heard.add(number)

        await driver.in_batches(1000)
        for round_ in range(options.repeats):
            for count in sorted(rates, reverse=round_ % 2 == 1):
                heard.clear()
                watching = [asyncio.create_task(watch(number)) for number in range(count)]
                async with asyncio.timeout(60):
                    while len(heard) < count:
                        await asyncio.sleep(0.05)
                with cpu_used(system, postgres) as used:
                    rates[count].append(options.orders / await driver.in_batches(options.orders))
                cpu_ms[count].append(used["processes"].total() * 1000 / options.orders)
                foreign.append(round(used["foreign"] / used["wall"], 2))
                for task in watching:
                    task.cancel()
        await driver.verify()
    without, watched = map(statistics.median, rates.values())
    return {
        "orders_per_s": {count: [round(rate) for rate in runs] for count, runs in rates.items()},
        "cpu_ms_per_order": {n: round(statistics.median(runs), 3) for n, runs in cpu_ms.items()},
        "cores_foreign": foreign,  # Unless these are near zero, the runs cannot be compared.
        "throughput_lost": round(1 - watched / without, 3),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--database", choices=["postgres", "sqlite"], default="postgres")
    add("--parts", nargs="+", choices=["pages", "viewers"], default=["pages", "viewers"])
    add("--archived", type=int, default=1_000_000)
    add("--viewers", type=int, default=20, help="spread over five pages")
    add("--orders", type=int, default=15_000, help="in each run of viewers")
    add("--repeats", type=int, default=4)
    options = parser.parse_args()
    results = {"database": options.database}
    if "pages" in options.parts:
        results["pages"] = pages(options)
    if "viewers" in options.parts:
        with fresh_system(options.database) as (system, postgres):
            results["viewers"] = uvloop.run(viewers(system.up(), postgres, options))
    print(json.dumps(results))


if __name__ == "__main__":
    main()
