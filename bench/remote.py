"""Remote agents, metrics, shadow runs and traces on a running shop: python -m bench.remote

Prints one line of JSON. A remote agent stands in for validation, one request at a time.
"""

import argparse
import json
import statistics
import time

import httpx

from bench.driver import fresh_system
from bench.usage import rounded
from phaseboard.client import Client
from tests.support.servers import eventually
from tests.support.trace_collector import collecting

SAMPLES = 50


def median_ms(action):
    def once():
        start = time.perf_counter()
        action()
        return 1000 * (time.perf_counter() - start)

    return statistics.median(once() for _ in range(SAMPLES))


def submit(client, ids):
    order = {"currency": "USD", "lines": [{"sku": "MUG", "quantity": 1}]}
    orders = [order | {"id": str(each), "payment": {"method": "invoice"}} for each in ids]
    for start in range(0, len(orders), 1000):
        client.submit_orders(orders[start : start + 1000])


def requests_ms(system):
    token = system.client.create_token("bench", "agent", agent="validation")
    system.freeze("validation")
    time.sleep(2)  # until its last blocking read has ended
    submit(system.client, (f"remote-{n}" for n in range(SAMPLES)))
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    with Client(system.url, token) as agent, httpx.Client(headers=headers, trust_env=False) as http:
        turns = []
        ms = {"claim": median_ms(lambda: turns.append(agent.claim(wait=5)))}
        lease = turns[-1]["lease"]
        ms["call"] = median_ms(lambda: agent.call_tool(lease, "check_order"))
        params = {"name": "check_order", "arguments": {"lease": lease, "arguments": {}}}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}

        def over_mcp():
            assert not http.post(f"{system.url}/mcp", json=body).json()["result"]["isError"]

        ms["mcp_call"] = median_ms(over_mcp)
        admin = {"Authorization": f"Bearer {system.token}"}
        ms["metrics"] = median_ms(
            lambda: http.get(f"{system.url}/metrics", headers=admin).raise_for_status()
        )
    return ms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--orders", type=int, default=2000, help="at most 5,000")
    options = parser.parse_args()
    count = options.orders
    with fresh_system(options.database) as (system, _), collecting() as collector:
        system.up()
        client = system.client
        client.put_product("MUG", name="Mug", price="5.00", currency="USD", tracked=False)
        submit(client, range(count))
        eventually(lambda: client.summary()["phases"].get("confirmation") == count, timeout=300)

        start = time.perf_counter()
        system.run("shadow", "payment_processing", "--limit", count).check_returncode()
        rates = {"shadow_turns": count / (time.perf_counter() - start)}

        system.start("jobs", traces_url=collector.url)
        eventually(lambda: collector.spans, timeout=60)
        start, first = time.perf_counter(), len(collector.spans)
        eventually(lambda: len(collector.spans) >= 5 * count, timeout=300)
        rates["traced_orders"] = (count - first / 5) / (time.perf_counter() - start)
        ms = requests_ms(system)
    print(
        json.dumps({"orders": count, "median_ms": rounded(ms, 1), "per_second": rounded(rates, 0)})
    )


if __name__ == "__main__":
    main()
