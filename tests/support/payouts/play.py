"""One story as it is played: its processes, what each step does to them, and how it ended."""

import asyncio
import random
import sys
import time
import traceback
from collections import defaultdict
from contextlib import suppress
from functools import partial
from operator import itemgetter

import msgspec
import sqlalchemy as sa
import structlog

from phaseboard import Misconfigured, Outage
from phaseboard.agents.processes import open_when_ready
from phaseboard.agents.worker import Worker
from phaseboard.blackboard import controller, tables
from phaseboard.engine.engine import Engine
from tests.support.payouts.app import make_app
from tests.support.payouts.bank import Bank
from tests.support.payouts.checker import check_effects, history_of
from tests.support.payouts.design import AGENT, WORKFLOW
from tests.support.payouts.people import People
from tests.support.payouts.tools import Wire
from tests.support.promises import BrokenPromises, check_promises
from tests.support.simulation import EPOCH

REST_SECONDS, VISITS = 300, 60
# What the tools and the agent raise on purpose. Any other traceback is the engine's.
EXPECTED = ("Careless", "ConnectionResetError", "TimeoutError", "Outage", "BoardLost")


class _SimulatedWire(Wire):
    def __init__(self, play, process):
        self._play, self.process = play, process

    async def ask(self, method, request, *args):
        play, sends = self._play, method in ("pay", "book", "admit")
        await play.simulation.point("before_bank" if sends else "before_gate", request.case)
        answer = getattr(play.bank, method)(request, *args)
        play.say(f"{self.process} -> bank: {method} {request.key} {request.cents}: {answer}")
        await play.simulation.point("after_bank" if sends else "after_gate", request.case)
        return answer

    def chance(self, case_id):
        return self._play.chances[case_id]


class Play:
    """Each action that a Step can name is a method. People and the controller share a process."""

    def __init__(self, story, simulation, stage):
        self.story, self.simulation, self.stage = story, simulation, stage
        self.bank, self.lines, self.findings = Bank(story.design.timeout), [], defaultdict(list)
        self.chances = {str(n): random.Random(f"{story.seed} {n}") for n in range(len(story.cases))}
        self.engines, self.workers, self.tasks, self.submitted = [], {}, [], []
        self.design, self.versions, self.copy = story.design, 1, {}
        self.seen = {}

    def run(self):
        simulation = self.simulation
        simulation.redis.flushall()
        self.office, self.engine = self.start("office")
        self.wait(self.engine.open())
        self.people = People(self.engine, self.bank, random.Random(self.story.seed))
        self.people.careful = self.story.calm
        self.spawn(self.office, controller.Controller(self.engine.board).run(asyncio.Event()))
        self.start_worker()
        for step in self.story.steps:
            process, case_id = self.reach(step)
            self.say(f"** {step.action} ({process.name}, case {case_id})")
            getattr(self, step.action)(process, case_id, step)
        simulation.run(max(0, *(process.frozen_until - simulation.now for process in self.workers)))
        wanted = sum(step.action == "submit" for step in self.story.steps)
        simulation.run(REST_SECONDS, lambda: len(self.submitted) == wanted)
        for visit in range(VISITS):
            left = self.rest()
            if not visit or not left:
                self.judge()
            if self.findings or not left:
                break
            self.say("** people attend")
            self.people.careful |= visit > 1
            self.wait(self.attend_all())
        else:
            self.findings["0 never_ends"] += left

    def reach(self, step):
        """Work until the step is due. Gives the worker and the case that it befalls."""
        passed = []

        def watch(process, name, case_id):
            if name == step.at and process in self.workers:
                passed.append((process, case_id))

        self.simulation.watcher = watch
        reached = self.simulation.run(step.within, lambda: len(passed) >= step.nth)
        if step.at and not reached:  # the cases may all be waiting for people
            self.say("** people attend")
            self.attend()
            reached = self.simulation.run(step.within, lambda: len(passed) >= step.nth)
        self.simulation.watcher = lambda *_: None
        process, case_id = passed[step.nth - 1] if reached else ([*self.workers][-1], None)
        return process, case_id or str(step.case)

    def submit(self, process, case_id, step):
        given, workflow = self.story.cases[step.case], self.engine.app.workflow(WORKFLOW)
        submission = self.engine.submission(workflow, case_id, given, "carl")

        async def send():
            while case_id not in self.submitted:
                try:
                    await self.engine.submit([submission])
                    self.submitted.append(case_id)
                except Outage:
                    await asyncio.sleep(0.5)

        self.spawn(self.office, send())

    def kill(self, process, *_):
        self.bury(process)
        self.start_worker()

    def freeze(self, process, _, step):
        process.frozen_until = self.simulation.now + step.seconds
        self.start_worker()

    def hold(self, process, _, step):
        """The request or the reply that is under way is slow, while its process goes on."""
        process.held_at[step.at] = step.seconds

    def cut(self, process, _, step):
        """The request or the reply that is under way is lost."""
        process.cut_at.add(step.at or "after_sql")

    def redeploy(self, process, _, step):
        """Unless the new App's start is refused, every worker gets SIGTERM and a new one starts."""
        design, versions = self.design, self.versions
        self.versions += 1
        if step.new_keys:
            self.design = msgspec.structs.replace(design, key=("slot", "label"))
        engine = self.make_engine("office")
        try:
            self.wait(open_when_ready(engine, asyncio.Event()))
        except Misconfigured as refusal:
            self.say(f"the start is refused: {refusal}")
            self.design, self.versions = design, versions
            return
        self.engine = self.people.engine = engine
        for each, stop in self.workers.items():
            each.call_soon(stop.set)
        self.start_worker()

    def cancel(self, _, case_id, step):
        self.spawn(self.office, self.people.cancel(case_id))

    def retry(self, _, case_id, step):
        self.spawn(self.office, self.people.retry(case_id))

    def attend(self, *_):
        self.spawn(self.office, self.attend_all())

    def archive(self, *_):
        self.spawn(self.office, self.engine.catch_up())

    def copy_redis(self, *_):
        link = self.simulation.redis
        self.copy = {key: link.dump(key) for key in link.keys("*") if b":receipt:" not in key}

    def lose_redis(self, *_):
        self.simulation.redis.flushall()
        self.bank.redis_losses.append(time.time())

    def wind_back(self, *_):
        self.lose_redis()
        for key, value in self.copy.items():
            self.simulation.redis.restore(key, 0, value)

    async def attend_all(self):
        await self.people.decide_all()
        for case_id in self.submitted:
            await self.people.attend(case_id)
            if self.story.cases[int(case_id)].declines:
                with suppress(Outage):
                    case = await self.engine.case(WORKFLOW, case_id)
                    if case.status == "done" and case.run == 1:
                        await self.people.retry(case_id)

    def rest(self):
        """Work until only people can move a case. Gives those that wait for them."""

        def settled(case):
            return case.status in ("done", "parked") or case.waiting_on == "approval"

        for _ in range(REST_SECONDS):
            self.simulation.run(1)
            with suppress(Outage):
                cases = self.wait(self.engine.cases(WORKFLOW, self.submitted))
                if all(map(settled, cases)) and self.is_quiet():
                    return [
                        f"{case.key} is {case.status} ({case.reason})"
                        for case in cases
                        if case.status != "done"
                        or (case.input.declines and case.run == 1 and case.current_phase != "paid")
                    ]
        self.findings["0 never_at_rest"] += [
            f"{c.key} is {c.status}" for c in cases if not settled(c)
        ] or ["busy"]
        return []

    def is_quiet(self):
        self.wait(self.engine.board.catch_up())
        with self.stage.database.connect() as conn:
            unheard = conn.scalar(sa.select(sa.func.count()).select_from(tables.outbox))
            moving = conn.scalar(sa.select(sa.func.count()).where(tables.cases.c.status == "ready"))
        return not (unheard or moving or any(process.threads for process in self.workers))

    def judge(self):
        with self.stage.database.snapshot() as conn:
            verdict = check_effects(
                conn, self.story.design, self.bank, self.people, self.stage.config.lease_seconds
            )
        self.findings.update(verdict.findings)
        self.seen = verdict.seen
        if self.story.calm and verdict.needed_people:
            self.findings["0 parked_by_kills"] += [
                f"{n} {c}" for n, (c, _) in verdict.needed_people.items()
            ]
        try:
            check_promises(self.stage.config.database_url, self.stage.config.audit_key)
        except BrokenPromises as broken:
            self.findings["0 promise"] += str(broken).splitlines()
        for task in self.tasks:
            if task.done() and not isinstance(task.exception(), Outage | None):
                self.findings["0 raised"].append(repr(task.exception()))

    def make_engine(self, name):
        app = make_app(self.design, partial(_SimulatedWire, self, name), self.versions)
        self.engines.append(Engine(app, self.stage.config))
        return self.engines[-1]

    def start(self, name):
        process = self.simulation.start(name)
        process.set_exception_handler(self.hear_loop)
        return process, self.make_engine(name)

    def start_worker(self):
        process, engine = self.start(f"worker{len(self.engines)}")
        stop = self.workers[process] = asyncio.Event()

        async def serve():
            try:
                if await open_when_ready(engine, stop):
                    await Worker(engine, AGENT).run(stop)
            except Misconfigured as refusal:
                # An old App's worker is rightly refused if its start comes after a deploy.
                if not (stop.is_set() and refusal.code == "change_breaks_cases"):
                    raise
            self.bury(process)

        self.spawn(process, serve())

    def bury(self, process):
        self.simulation.kill(process)
        self.bank.silence(process.name)
        del self.workers[process]

    def spawn(self, process, work):
        self.tasks.append(process.create_task(work))

    def wait(self, work):
        task = self.office.create_task(work)
        self.simulation.run(REST_SECONDS, task.done)
        return task.result()

    def say(self, line):
        self.lines.append((self.simulation.now, line))

    def hear_log(self, _, level, event):
        error = event.get("exc_info")
        error = sys.exc_info()[1] if error is True else error
        if error and type(error).__name__ not in EXPECTED:
            self.findings["0 traceback"].append("".join(traceback.format_exception(error)))
        elif event["event"] != "agent_failed":
            facts = " ".join(str(value) for name, value in event.items() if name != "exc_info")
            self.say(f"{self.simulation.current.name} logs: {facts}")
        raise structlog.DropEvent

    def hear_loop(self, _, context):
        # When an outcome that nobody awaited is reported depends on the garbage collector.
        if "never retrieved" not in context["message"]:
            self.findings["0 traceback"].append(str(context))

    def narrate(self):
        with self.stage.database.connect() as conn:
            for case_id in self.submitted:
                self.lines += [
                    (at - EPOCH, line) for at, line in history_of(conn, f"{WORKFLOW}/{case_id}")
                ]
        return [f"{at - 1000:8.3f} {line}" for at, line in sorted(self.lines, key=itemgetter(0))]
