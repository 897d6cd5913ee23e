"""Deals the faults out under load, lets the system come to rest, and checks the promises."""

import asyncio
import gc
import math
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import sqlalchemy as sa

from bench.campaign.faults import Faults
from bench.campaign.load import Load
from bench.campaign.payouts import Payouts
from bench.campaign.rig import assemble
from phaseboard.blackboard import tables
from tests.support.promises import SHOWN_PER_RULE, BrokenPromises, check_ledgers, check_promises

# Each deck has these twice. Only a campaign on PostgreSQL has the first two.
DOUBLE = ("restart_postgres", "drop_sql_replies", "kill_cashier", "freeze_cashier")
STILL_SECONDS = 60
SHOWN = (
    *("confirmation", "failed", "cancelled", "parked", "charges", "refunded_charges", "decision"),
    *("retry_requested", "lease_expired", "refusal", "outage", "rebuilt", "board_lost"),
)


async def campaign(folder, options, say):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(16))
    started = time.monotonic()
    async with assemble(folder, options.database, options.cluster, options.lease) as rig:
        async with (
            Load(rig, options.seed) as load,
            Payouts(rig, options.seed, calm=options.kills) as payouts,
        ):
            kinds = Faults(rig, load).kinds()
            if unknown := set(options.kinds or ()) - kinds.keys():
                raise SystemExit(f"No {', '.join(unknown)} here, only {', '.join(kinds)}.")
            kinds = {name: kinds[name] for name in options.kinds or kinds}
            if options.kills:
                kinds = {name: kind for name, kind in kinds.items() if name.startswith("kill_")}
            struck, fewest = await _deal(rig, load, payouts, kinds, options, say)
            say("all faults are over")
            unsettled = await _rest(rig, load, payouts, say)
        broken = {"1 never_at_rest": unsettled} if unsettled else {}
        if load.surprises:
            broken["unexpected_answers"] = load.surprises[:5]
        seconds, seen = time.monotonic() - started, Counter()
        config = rig.engine.board.config
        try:
            seen = await asyncio.to_thread(
                check_promises, config.database_url, config.audit_key, load.told
            )
            await check_ledgers(rig.engine)
        except BrokenPromises as error:
            broken |= error.counts
            say(str(error))
        findings, figures = await asyncio.to_thread(payouts.judge)
        for rule, some in sorted(findings.items()):
            broken[f"calls {rule}"] = len(some)
            for finding in some[:SHOWN_PER_RULE]:
                say(f"calls {rule}: {await rig.engine.read(payouts.explain, finding)}")
        parked = await rig.engine.read(_parked_orders)
        for key in {code: key for key, code in parked.items()}.values():
            say(f"parked: {await rig.engine.read(payouts.explain, key)}")
        cpu_seconds = _cpu_seconds()
        tracebacks = sum(host.log().count("Traceback") for host in rig.hosts)
    return {
        "passed": not broken,
        "broken": broken,
        "orders": len(load.told.accepted),
        "orders_parked": Counter(parked.values()),
        "payouts": figures,
        "faults": struck.total(),
        "kinds": dict(sorted(struck.items())),
        "fewest_under_way": fewest,
        "seen": {name: seen[name] for name in SHOWN},
        "webhooks": len(load.webhooks),
        "answers": load.answers,
        "tracebacks": tracebacks,
        "cpu_seconds": round(cpu_seconds),
        "seconds": round(seconds),
        "check_seconds": round(time.monotonic() - started - seconds),
    }


def _parked_orders(conn):
    cases = tables.cases.c
    query = sa.select(cases.key, cases.reason_code).filter_by(workflow="order", status="parked")
    return dict(conn.execute(query).all())


def _cpu_seconds():
    """Of this process and all under it, those that have ended included."""
    total, this = 0, psutil.Process()
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


async def _deal(rig, load, payouts, kinds, options, say):
    """A fault counts only if it strikes while cases are under way. Returns the counts by kind."""
    pick = random.Random(options.seed)
    deck, struck, active, busy, fewest = [], Counter(), set(), set(), None
    dealt = 0

    async def strike(name, fault):
        nonlocal dealt
        if await fault.strike() is False:
            dealt -= 1
            deck.append(name)
        else:
            struck[name] += 1
        busy.difference_update(fault.targets)

    async def one_ends():
        done, _ = await asyncio.wait(active, return_when=asyncio.FIRST_COMPLETED, timeout=0.5)
        active.difference_update(done)
        for task in done:
            task.result()
        if not (done or await rig.under_way()):
            await load.offer(20)  # for a fault that waits for something to happen

    while dealt < options.faults or active:
        if dealt == options.faults or len(active) >= options.overlap:
            await one_ends()
            continue
        if not deck:
            deck = [*kinds, *(name for name in DOUBLE if name in kinds and not options.kinds)]
            pick.shuffle(deck)
        name = deck.pop()
        fault = kinds[name](random.Random(pick.random()))
        while busy.intersection(fault.targets):
            await one_ends()
        await load.offer(options.orders * (dealt + 1) // options.faults - load.offered)
        # Faults come in bursts, so that the system gets over several at once.
        burst_ends = min(options.faults, (dealt // options.overlap + 1) * options.overlap)
        await payouts.offer(options.cases * burst_ends // options.faults - payouts.offered)
        gc.freeze()  # a collection that scanned the bank's books would time its tools out
        while not (under_way := await rig.under_way()):
            await load.offer(0 if under_way is None else 20)
            await asyncio.sleep(0.02)
        fewest, dealt = min(fewest or under_way, under_way), dealt + 1
        say(
            f"{dealt} {name}: {under_way} under way, {load.offered} orders, {payouts.offered} cases"
        )
        busy.update(fault.targets)
        active.add(asyncio.create_task(strike(name, fault)))
    await load.offer(options.orders - load.offered)
    await payouts.offer(options.cases - payouts.offered)
    return struck, fewest


async def _rest(rig, load, payouts, say):
    """Returns what was left when it had not grown less for too long, if anything."""
    finishing = asyncio.create_task(load.finish())
    least, since, said = math.inf, time.monotonic(), time.monotonic()
    while True:
        finished = finishing.done()
        left = await rig.unsettled()
        if untold := len(load.ended_cancelled - load.webhooks):
            left["webhooks"] = untold
        if wanting := await payouts.left():
            left["people"] = wanting
        if finished and not left:
            return None
        if sum(left.values()) < least:
            least, since = sum(left.values()), time.monotonic()
        if time.monotonic() - said > 5:
            said = time.monotonic()
            say(f"left: {left}")
        if time.monotonic() - since > STILL_SECONDS:
            finishing.cancel()
            return left or "clients"
        await asyncio.sleep(0.3)
