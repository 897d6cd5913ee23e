"""The App that a Design describes. Its agents have the habits that each case's input names."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from phaseboard import PARK, App, Edge, Final, Phase, Refused, Undo, Wait, Workflow
from tests.support.payouts.bank import ACCOUNT, REFUND
from tests.support.payouts.design import (
    AGENT,
    UNDOING,
    WORKFLOW,
    Payout,
    ToolDesign,
    Transfer,
    Visited,
)
from tests.support.payouts.tools import Nothing, Wire, clock, make_tool, on_loop, play, sleep

REFUNDING = ToolDesign(REFUND, "idempotent")
# A person who sends this has put the agent right, so that it asks what was done.
MENDED = "mended"


class Careless(Exception):
    """An agent's own bug."""


def make_app(design, wire, versions=1):
    """`wire()` makes a process's Wire. Each further version has one more final phase."""
    tools = {spec.name: make_tool(spec, design) for spec in (*design.tools, REFUNDING)}
    app = App(*(_workflow(design, tools, version + 1) for version in range(versions)))
    app.provide(Wire, lambda _: wire())

    async def awaited(case, handed):
        return await Cashier(design, tools, case, handed).act()

    def plain(case, handed):
        return play(awaited(case, handed))

    for phase in design.phases:
        app.agent(phase.name, name=phase.agent)(plain if phase.plain else awaited)
    if UNDOING in app.workflow(WORKFLOW).steps:
        app.agent(UNDOING, name=AGENT)(awaited)
    return app


def _workflow(design, tools, version):
    names, phases = [phase.name for phase in design.phases], []
    spare = [f"spare{number}" for number in range(1, version)]
    times = {"timeout": timedelta(seconds=design.turn_timeout), "backoff": timedelta(seconds=0.3)}
    for number, spec in enumerate(design.phases):
        targets = filter(None, [spec.back, *names[number + 1 :], "paid", "failed", *spare])
        phases.append(
            Phase(
                spec.name,
                tools=[clock, *(tools[each.name] for each in design.tools)],
                result=Visited,
                edges=[Edge(to, when=lambda visited, to=to: visited.to == to) for to in targets],
                on_error=spec.on_error,
                undo=spec.undo,
                attempts=spec.attempts,
                deadline=spec.deadline and timedelta(seconds=spec.deadline),
                on_deadline=spec.on_deadline,
                **times,
            )
        )
    undos = {spec.undo for spec in design.phases}
    if UNDOING in undos:
        refund, way_out = [tools[REFUND]], {"edges": ["cancelled"], "on_error": PARK}
        phases.append(Phase(UNDOING, tools=refund, attempts=10, **way_out, **times))
    phases += [Final("paid"), Final("failed", failed=True), *map(Final, spare)]
    phases += [Final("cancelled", failed=True)] * any(undos)
    return Workflow(WORKFLOW, input=Payout, phases=phases, version=version, signals=[MENDED])


class Cashier:
    """One turn. Its habits:

    gathers   makes its calls together
    asks      asks which calls are done, and makes only the others
    waits     waits for a second after it enters a phase
    fickle    chooses its calls, their amounts and its way out anew on each turn
    invents   makes up its keys
    swallows  catches whatever a call raises, and may call again
    blocks    may outlast the phase's timeout between two calls
    hurries   may give up waiting for a call
    fails     may raise after a call
    gives_up  may raise Undo after a call
    """

    def __init__(self, design, tools, case, handed):
        self.design, self.tools, self.case, self.handed = design, tools, case, handed
        self.pick = handed.use(Wire).chance(case.id)
        self.phase, self.habits = case.current_phase, set(case.input.habits)
        if self.phase == UNDOING:
            self.habits = set()
        elif case.signal(MENDED):
            self.habits = {"asks"}
        earlier = case.results.get(self.phase)
        self.lap = earlier.lap + 1 if earlier else 1
        self.receipts = []

    async def act(self):
        orders = {n: o for n, o in enumerate(self.case.input.orders) if o.phase == self.phase}
        if "waits" in self.habits and self.case.now - self.case.entered_at < timedelta(seconds=1):
            raise Wait("second", 1)
        if "asks" in self.habits:
            for name in sorted({order.tool for order in orders.values()}):
                for done in await self.done(self.tools[name]):
                    orders.pop(done.arguments.slot, None)
                    self.receipts.append(done.output.id)
        if "fickle" in self.habits:
            await self.call(clock, Nothing())
            kept = self.pick.sample(list(orders), self.pick.randint(0, len(orders)))
            orders = {slot: orders[slot] for slot in kept}
        if "gathers" in self.habits and on_loop():
            await asyncio.gather(*(self.pay(*each) for each in orders.items()))
        else:
            for each in orders.items():
                await self.pay(*each)
        if self.phase == UNDOING:
            return None
        return Visited(lap=self.lap, to=self.way_out(), receipts=self.receipts)

    async def pay(self, slot, order):
        label = f"{self.pick.getrandbits(32):x}" if "invents" in self.habits else str(slot)
        units = order.units + self.may("fickle")
        args = {"label": label, "slot": slot, "lap": self.lap, "cents": units, "account": ACCOUNT}
        args = Transfer(**args) if slot % 2 else args
        if self.may("blocks"):
            await sleep(self.design.turn_timeout * 1.2)
        for _ in range(1 + self.may("swallows")):
            try:
                call = self.call(self.tools[order.tool], args)
                if self.may("hurries") and on_loop():
                    with suppress(TimeoutError):
                        await asyncio.wait_for(call, self.pick.choice([0.003, 0.008, 0.5]))
                else:
                    self.receipts.append((await call).id)
                break
            except Refused as refusal:
                if self.phase == UNDOING or refusal.code == "garbled":
                    raise
                break
            except BaseException as error:
                if "swallows" not in self.habits or isinstance(error, GeneratorExit):
                    raise
        if self.may("fails"):
            raise Careless
        if self.may("gives_up"):
            raise Undo("gave_up", "The agent gave up.")

    def way_out(self):
        given, names = self.case.input, [phase.name for phase in self.design.phases]
        number = names.index(self.phase)
        if (back := self.design.phases[number].back) and self.lap < given.laps:
            return back
        ahead = [name for name in names[number + 1 :] if any(o.phase == name for o in given.orders)]
        ahead.append("failed" if given.declines and self.case.run == 1 else "paid")
        return self.pick.choice([*ahead, "failed"]) if "fickle" in self.habits else ahead[0]

    def may(self, habit):
        return habit in self.habits and self.pick.random() < self.design.mischief

    async def call(self, tool, args):
        return (
            await self.handed.call(tool, args) if on_loop() else self.handed.call_sync(tool, args)
        )

    async def done(self, tool):
        return await self.handed.done(tool) if on_loop() else self.handed.done_sync(tool)
