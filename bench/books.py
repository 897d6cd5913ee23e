"""Time of the books and of long orders: python -m bench.books [--orders 10000] [--lines 2000]

The orders are invoices of last month, with three taxed lines each. Prints one line of JSON.
"""

import argparse
import json
from datetime import UTC, datetime, timedelta

import httpx

from bench.driver import fresh_system
from bench.shop import timed
from phaseboard.dashboard.links import sign_in_link
from tests.support.servers import eventually

CUSTOMERS = 500


def invoice(id, skus, placed_at):
    lines = [{"sku": sku, "quantity": 2, "tax": "5.00", "tax_percent": 20} for sku in skus]
    order = {"id": id, "currency": "USD", "lines": lines, "payment": {"method": "invoice"}}
    return order | {"discount": "1.00", "shipping": "4.90", "placed_at": placed_at.isoformat()}


def books(system, skus, count):
    client, last_month = system.client, datetime.now(UTC).replace(day=1) - timedelta(days=10)
    for start in range(0, count, 500):
        batch = [
            invoice(n, skus[n % 97 :][:3], last_month) | {"customer": {"id": n % CUSTOMERS}}
            for n in range(start, min(count, start + 500))
        ]
        client.submit_orders(batch)
        client.order(str(max(0, start - 5000)), wait=300)
    eventually(lambda: client.summary()["statuses"] == {"waiting": count}, 600, 0.5)
    with httpx.Client(base_url=system.url, follow_redirects=True, timeout=120) as http:
        http.get(sign_in_link(system.url, system.token))
        pages = {
            f"page_{name}_ms": timed(lambda name=name: http.get(f"/{name}").raise_for_status())
            for name in ("invoices", "books")
        }
    exports = {
        f"export_{kind}_ms": timed(lambda kind=kind: sum(map(len, client.export(kind))))
        for kind in ("payments", "lines", "tax", "orders")
    }
    return {
        **pages,
        **exports,
        "receivables_ms": timed(lambda: next(client.receivables())),
        "payment_ms": timed(lambda: client.receive_payment("7", 1, id="1")),
        "close_month_ms": timed(lambda: client.close_month(f"{last_month:%Y-%m}")),
    }


def long_order(client, skus):
    def settled(work, id, waiting_on="shipment"):
        work()
        eventually(lambda: client.order(id)["waiting_on"] == waiting_on, 600, 0.02)

    order = invoice("long", skus, datetime.now(UTC))
    ones = [{"sku": sku, "quantity": 1} for sku in skus]
    return {
        "sell_ms": timed(lambda: settled(lambda: client.submit_order(order), "long")),
        "preview_ms": timed(lambda: client.preview_revision("long", ones, id="r")),
        "revise_ms": timed(lambda: settled(lambda: client.revise("long", ones, id="r"), "r")),
        "refund_ms": timed(lambda: client.refund("r", "10.00", id="1")),
        "ship_ms": timed(lambda: client.ship("r", id="1")),
        "return_ms": timed(lambda: client.take_return("r", id="2")),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--orders", type=int, default=10_000)
    parser.add_argument("--lines", type=int, default=2_000)
    options = parser.parse_args()
    skus = [f"SKU-{number}" for number in range(max(100, options.lines))]
    product = {"price": "12.50", "currency": "USD", "on_hand": 10**9}
    settings = {"shipping": "warehouse", "approval_limits": "USD=99999999"}
    with fresh_system(options.database, **settings) as (system, _):
        client, findings = system.up().client, []
        client.timeout_seconds = 600
        for start in range(0, len(skus), 1000):
            client.put_products([{"sku": s, "name": s} | product for s in skus[start:][:1000]])
        results = books(system, skus, options.orders)
        results["api_rss_mb"] = system.process("api").memory_info().rss // 2**20
        results["long_order"] = long_order(client, skus[: options.lines])
        results["reconcile_ms"] = timed(lambda: findings.extend(client.reconcile()))
    if findings:
        raise SystemExit(str(findings[:3]))
    print(json.dumps({"orders": options.orders, "lines": options.lines} | results))


if __name__ == "__main__":
    main()
