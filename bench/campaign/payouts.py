"""Submits the cases of misbehaving agents, stands in for their people, and judges them."""

import asyncio
import random
from collections import Counter, defaultdict
from contextlib import suppress
from operator import itemgetter

import sqlalchemy as sa

from bench.campaign.payout_app import DESIGN
from phaseboard import Outage
from phaseboard.blackboard import calls, tables
from tests.support.payouts.bank import REFUND
from tests.support.payouts.checker import check_effects, history_of
from tests.support.payouts.design import (
    BAD_HABITS,
    UNDOING,
    WORKFLOW,
    Order,
    Payout,
    draw_order,
)
from tests.support.payouts.people import People

BATCH = 200
# More cases under way only make each turn slower, and so turn load into timeouts.
UNDER_WAY = 800
PEOPLE = 16
# The phases in which a case pays, per thousand. Only "third" has a deadline.
ROUTES = {
    ("first",): 810,
    ("second",): 120,
    ("first", "second"): 20,
    ("third",): 25,
    ("fourth",): 25,
}
GOOD_HABITS = {"gathers": 0.2, "asks": 0.2, "waits": 0.02}
QUICK_HABITS = [habit for habit in BAD_HABITS if habit != "blocks"]
BAD_WEATHER, CANCELLED, DECLINED, LARGE = 0.03, 0.005, 0.003, 0.002
# Each call of a local tool is a transaction of its own, for which all other writers must wait.
SHARES = {"no_flag": 8, "idempotent": 6, "batch": 4, "local": 1}
SLOW_WEATHERS = ("slow", "late_reply", "stalls")
TOOLS = {tool.name: tool for tool in DESIGN.tools}


class Payouts:
    """If `calm`, every agent repeats itself, the bank never fails, and no tool lacks an answer."""

    def __init__(self, rig, seed, calm):
        self.offered = 0
        self._rig, self._pick, self._calm = rig, random.Random(seed), calm
        tools = [tool for tool in DESIGN.tools if not calm or tool.label != "no_flag"]
        self._tools = [tool.name for tool in tools for _ in range(SHARES[tool.kind])]
        self._people = People(rig.engine, rig.bank, self._pick, careful=True)
        self._cancels, self._kinds = [], defaultdict(Counter)

    async def __aenter__(self):
        self._office = asyncio.create_task(self._attend())
        return self

    async def __aexit__(self, *_):
        self._office.cancel()
        with suppress(asyncio.CancelledError):
            await self._office

    async def offer(self, count):
        engine = self._rig.engine
        workflow = engine.app.workflow(WORKFLOW)
        for start in range(0, count, BATCH):
            ids = [f"p{self.offered + n}" for n in range(min(BATCH, count - start))]
            self.offered += len(ids)
            batch = [engine.submission(workflow, each, self._draw(), "carl") for each in ids]
            while not await self._accepts(batch):
                await asyncio.sleep(0.05)
            self._cancels += [e for e in ids if not self._calm and self._pick.random() < CANCELLED]
            await self._cancel_some()

    async def left(self):
        """How many cases still wait for a person."""
        if self._office.done():
            self._office.result()
        try:
            return len(await self._rig.engine.read(_wanting_people))
        except Outage:
            return 1

    def judge(self):
        """Gives what was broken, and the figures."""
        rig = self._rig
        lease_seconds = rig.engine.board.config.lease_seconds
        with rig.engine.database.snapshot() as conn:
            verdict = check_effects(conn, DESIGN, rig.bank, self._people, lease_seconds)
        findings, seen = verdict.findings, verdict.seen
        if seen["cases"] != self.offered:
            findings["0 lost"].append(f"{seen['cases']} of {self.offered} are in the register")
        why = defaultdict(lambda: defaultdict(Counter))
        for case_id, (codes, given) in verdict.needed_people.items():
            if self._calm:
                findings["0 parked_by_kills"].append(f"{WORKFLOW}/{case_id} {codes}")
            for kind, name in _kinds_of(given["orders"][0]["tool"], given["habits"]).items():
                why[kind][name].update(set(codes))
        return findings, {
            "cases": seen["cases"],
            "effects": seen["effects"],
            "repeated": sum(len(some) for rule, some in findings.items() if "repeated" in rule),
            "forgotten": len(findings.get("6 forgotten", ())),
            "repeated_by_a_late_worker": seen["repeated_by_a_late_worker"],
            "repeated_on_an_approvers_word": seen["repeated_on_an_approvers_word"],
            "lost_with_a_late_worker": seen["lost_with_a_late_worker"],
            "needed_a_person": len(verdict.needed_people),
            "why": Counter(c for codes, _ in verdict.needed_people.values() for c in set(codes)),
            **{
                f"by_{kind}": {name: {"of": n, **why[kind][name]} for name, n in sorted(of.items())}
                for kind, of in self._kinds.items()
            },
            "approvals": seen["approval_requested"],
            "weather": rig.bank.weathers,
        }

    def explain(self, conn, finding):
        """All that the log, the ledger and the bank have on the case that a finding names."""
        key = finding.split()[0]
        case_id = key.partition("/")[2]
        lines = [*history_of(conn, key)]
        lines += [(paid.at, str(paid)) for paid in self._rig.bank.books[case_id].payments]
        told = [f"{at % 1000:.3f} {line}" for at, line in sorted(lines, key=itemgetter(0))]
        told += [f"{row.kind} {row.call}" for row in calls.rows_after(conn, key, 0)]
        given = conn.scalar(sa.select(tables.cases.c.input).filter_by(key=key))
        return "\n    ".join([finding, str(given), *told])

    def _draw(self):
        pick, calm = self._pick, self._calm
        [phases] = [("first",)] if calm else pick.choices(list(ROUTES), list(ROUTES.values()))
        if calm and pick.random() < 0.2:
            phases = ("second",)
        tool = pick.choice(self._tools)
        habits = [habit for habit, odds in GOOD_HABITS.items() if pick.random() < odds]
        if not calm:
            slow = phases[0] in ("third", "fourth")
            habits.append("blocks" if slow and pick.random() < 0.7 else pick.choice(QUICK_HABITS))
        orders = [
            draw_order(pick, phase, tool, calm, BAD_WEATHER)
            for phase in phases
            for _ in range(pick.choice([1, 1, 1, 2]))
        ]
        for order in orders:
            order.units = 12 if pick.random() < LARGE else 1
            if TOOLS[tool].kind == "batch":  # one slow call would hold up every batch behind it
                order.weathers = [each for each in order.weathers if each not in SLOW_WEATHERS]
        for kind, name in _kinds_of(tool, habits).items():
            self._kinds[kind][name] += 1
        return Payout(
            orders=[*orders, Order(phase=UNDOING, tool=REFUND)],
            habits=habits,
            laps=len(phases),
            payer=str(pick.randrange(self.offered // 40, self.offered // 40 + 10)),
            declines=pick.random() < DECLINED,
        )

    async def _accepts(self, batch):
        with suppress(Outage):
            if (await self._rig.under_way() or 0) < UNDER_WAY:
                return await self._rig.engine.submit(batch)
        return False

    async def _cancel_some(self):
        cancels, self._cancels = self._cancels, []
        await asyncio.gather(*map(self._people.cancel, cancels))

    async def _attend(self):
        async def person(cases):
            while cases:
                case_id, status = cases.pop()
                await (self._people.attend if status == "parked" else self._people.retry)(case_id)

        while True:
            await asyncio.sleep(1)
            await self._people.decide_all()
            with suppress(Outage):
                cases = await self._rig.engine.read(_wanting_people)
                await asyncio.gather(*(person(cases) for _ in range(PEOPLE)))


def _kinds_of(tool, habits):
    agent = next((habit for habit in habits if habit in BAD_HABITS), "repeats_itself")
    return {"tool": TOOLS[tool].label, "agent": agent}


def _wanting_people(conn):
    """The parked cases, and those that were declined on their first run."""
    cases = tables.cases.c
    ours = sa.select(cases.key, cases.status).filter_by(workflow=WORKFLOW)
    phases = [*(phase.name for phase in DESIGN.phases), UNDOING]
    parked = ours.where(cases.phase.in_(phases), cases.status == "parked")
    failed = ours.filter_by(phase="failed", status="done", run=1)
    declined = failed.where(cases.input.contains('"declines":true'))
    return [(key.partition("/")[2], status) for key, status in conn.execute(parked.union(declined))]
