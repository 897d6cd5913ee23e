"""The peers' four steps as a user's own gated tools, beside Restate: python -m bench.own_tools

Both run one after the other on the workload of the peers' harness, on PostgreSQL. The App is that
harness's `own_workflow.py`. Needs what bench/compare.py does, unless you pass --alone.
"""

import argparse
import json
import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import uvloop
from platformdirs import user_cache_path
from sqlalchemy import create_engine, make_url

from bench import compare
from bench.driver import fresh_system
from bench.orders import throughput

VARIANTS = {"engine": "Empty, async", "plain": "Empty, plain", "sql": "One SQL transaction each"}
FLAGS = {"idempotent": "1", "no flag": "0"}
BATCH = 500


def run_ours(options, variant, flag):
    import workload

    with fresh_system("postgres") as (system, postgres):
        url = make_url(postgres.url()).set(drivername="postgresql+psycopg", database="postgres")
        books = create_engine(url)
        workload.db = lambda: books
        workload.create_tables()
        env = {"VARIANT": variant, "IDEMPOTENT": FLAGS[flag], "PG_PORT": str(url.port)}
        system.cwd = options.harness
        system.start("up", "--app", "own_workflow:app", "--no-orders", env=env)
        client, sent = system.wait_until_healthy().client, {"orders": 0, "units": 0}

        async def send(count):
            orders = workload.make_orders(count)
            sent["orders"] += count
            sent["units"] += sum(line["qty"] for order in orders for line in order["lines"])
            start = time.perf_counter()
            for at in range(0, count, BATCH):
                client.submit_cases("steps", {each["id"]: each for each in orders[at : at + BATCH]})
            while (summary := client.summary("steps"))["phases"].get("shipped", 0) < sent["orders"]:
                if summary["statuses"].get("parked"):
                    raise RuntimeError(f"Cases were parked:\n{system.log()[-3000:]}")
                time.sleep(0.05)
            return time.perf_counter() - start

        uvloop.run(send(2 * BATCH))
        measured = uvloop.run(throughput(system, postgres, send, options.cases, options.repeats))
        if variant == "sql":
            workload.check_tables(**sent)
        books.dispose()
        return measured


def run_round(options, variant):
    """Cases a second, for Restate and for each flag."""
    runs = {flag: partial(run_ours, options, variant, flag) for flag in options.flags}
    if not options.alone:
        rival = partial(compare.run_peer, "restate", options.harness, options.repeats, variant)
        runs = {"Restate": rival} | runs
    rates = {}
    for name, run in runs.items():
        measured = run()
        print(json.dumps({"steps": VARIANTS[variant], "of": name} | measured), flush=True)
        rates[name] = measured["orders_per_s"]
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--harness", type=Path, default=compare.ROOT.parent / "shared/peers")
    add("--peers-home", type=Path, default=user_cache_path("phaseboard-peers"))
    add("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    add("--flags", nargs="+", choices=FLAGS, default=list(FLAGS))
    add("--cases", type=int, default=4000, help="in each run")
    add("--repeats", type=int, default=3)
    add("--rounds", type=int, default=3, help="the engines take turns, since machines drift")
    add("--alone", action="store_true", help="leave Restate out")
    options = parser.parse_args()
    options.harness = options.harness.resolve()
    sys.path.append(str(options.harness))
    sys.dont_write_bytecode = True
    if not options.alone:
        os.environ["PATH"] = compare.install(options.peers_home.resolve(), ["restate"])
    for variant in options.variants:
        rounds = [run_round(options, variant) for _ in range(options.rounds)]
        for name in rounds[0]:
            said = {"steps": VARIANTS[variant], "median_of": name}
            said["orders_per_s"] = round(statistics.median(each[name] for each in rounds))
            if not options.alone:
                ratios = [round(each[name] / each["Restate"], 2) for each in rounds]
                said |= {"against_restate": round(statistics.median(ratios), 2), "rounds": ratios}
            print(json.dumps(said), flush=True)


if __name__ == "__main__":
    main()
