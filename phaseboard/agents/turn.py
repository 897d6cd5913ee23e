"""One agent's turn at one leased case, from the claim to the commit."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

import msgspec
import structlog
from pydantic import BaseModel

from phaseboard.agents.endings import Endings
from phaseboard.blackboard import approvals
from phaseboard.blackboard.partition import Partition
from phaseboard.blackboard.records import Commit, Controls, event_list
from phaseboard.contracts.errors import Error, first_cause
from phaseboard.contracts.interrupts import Interrupt, Wait
from phaseboard.contracts.redaction import start_noting_secrets
from phaseboard.engine.app import Assignment
from phaseboard.phases import routing
from phaseboard.phases.case import Case
from phaseboard.phases.leaving import way_out
from phaseboard.phases.routing import Route
from phaseboard.storage.database import Database
from phaseboard.tools import adoption, approval
from phaseboard.tools.executor import Substitute, Tools
from phaseboard.tools.journal import Journal
from phaseboard.tools.ledger import TurnOver
from phaseboard.tools.toolbox import Toolbox, timed_out

log = structlog.get_logger()


class Turn:
    def __init__(
        self,
        partition: Partition,
        toolbox: Toolbox,
        assignment: Assignment,
        lease: str,
        case: Case,
        controls: Controls,
        *,
        commit: Callable[[Commit], Awaitable[str]] | None = None,
        substitute: Substitute | None = None,
    ) -> None:
        """A dry run passes a `commit` that stores nothing, and a `substitute` for the tools."""
        self.partition, self.assignment, self.lease, self.case = partition, assignment, lease, case
        self.journal = Journal(case, self.save, toolbox.tools)
        self.tools = Tools(case, toolbox, self.journal, controls.tools_off, substitute)
        self._toolbox = toolbox
        self._endings = Endings(self.journal, self.tools)
        self._store = commit or partition.commit
        # Set by whoever cancels the turn because it has taken too long.
        self.overdue = False
        # To a remote agent, whose result handles them.
        self.signals_offered: tuple[str, ...] = ()
        self._notes = 0
        self._timed_out: BaseException | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def play(self, act: Callable[[Case, Tools], Awaitable[Any]]) -> str:
        """Run the agent and commit what comes of it. Returns the commit script's verdict."""
        case, tools = self.case, self.tools
        self.enter_task()
        outcome: Route | BaseException | None = None
        try:
            if (outcome := await self.start()) is None:
                if self.assignment.is_plain:
                    self._watch_thread(asyncio.current_task())
                try:
                    answer = await act(case, tools)
                finally:
                    if self._timer:
                        self._timer.cancel()
                    # Calls that it left running still belong in the log.
                    while tools.awaited and not self.overdue and not _cancelling():
                        await asyncio.sleep(0.005)
                tools.require_awaited()
                if not tools.interrupt:
                    outcome = await self.finish(routing.checked_result(case, answer))
        except asyncio.CancelledError:
            if not self.overdue and _cancelling():
                raise
            late = TimeoutError("The turn took too long, or what it awaited was cancelled.")
            outcome = self._timed_out or late
        except (Exception, Interrupt, BaseExceptionGroup) as error:
            outcome = first_cause(error)
        outcome = tools.interrupt or outcome
        assert outcome is not None
        return await self.end(outcome)

    def enter_task(self) -> None:
        """Each turn is a task of its own, whose messages name its case and hide its secrets."""
        structlog.contextvars.bind_contextvars(case=self.case.key)
        start_noting_secrets()
        self._toolbox.seal.choose()

    async def start(self) -> Route | None:
        """All that comes before the agent. A route, or an interrupt, ends the turn without it."""
        journal, stored = self.journal, self.case.stored
        if journal.unread and not self.case.dry_run:
            await self._read_ledger()
        journal.unread = False
        eventful = journal.records or stored.ending or stored.cancel or stored.deadline_ms
        if eventful and not self.case.dry_run and (route := await self._endings.before_agent()):
            return route
        # A decision made in time counts, even if an outage has kept it from the board so far.
        if stored.approval:
            expired = approval.expired(journal)
            if expired and not await self.tools.use(Database).write(approvals.close, expired):
                raise Wait("approval")  # its outbox row wakes the case
            approval.check(journal)
        self._endings.agent_ran = True
        self.tools.tries.done.clear()
        return None

    async def finish(self, result: BaseModel | None) -> Route:
        """Where the agent's result leads, once its calls are settled."""
        await self._endings.before_result()
        return routing.after_result(self.case, result)

    async def end(self, outcome: Route | BaseException) -> str:
        tools, journal = self.tools, self.journal
        own_end = isinstance(outcome, Route | Wait) and outcome is not tools.interrupt
        tools.interrupt = TurnOver()
        if isinstance(outcome, Exception) and not isinstance(outcome, Error):
            log.error("agent_failed", case=self.case.key, exc_info=outcome)
        verdict = "lease_lost"
        try:
            route = await self._endings.route(outcome)
            if route and route.kind != "move":
                tools.accounts.close(broken_off=not own_end)
            journal.close()
            journal.save = _too_late  # ends a cycle, so the case's memory is freed with its turn
            if route and route.kind == "move" and (journal.unread or journal.trying):
                route = Route("release")  # a thread that the turn left behind has begun a call
            if route:
                verdict = await self._commit(route)
        finally:
            if verdict != "committed" and journal.untold:  # even if this task is given up
                await asyncio.shield(self._toolbox.in_background(tools.tries.report_untold()))
        return verdict

    async def save(self) -> None:
        """Write the journal and the events so far, and keep the lease."""
        try:
            verdict = await self._commit(Route("note"))
        except Error:
            raise TurnOver from None
        if verdict != "committed":
            raise TurnOver

    async def _read_ledger(self) -> None:
        journal = self.journal
        added = await self._toolbox.ledger.take_over(journal)
        adoption.adopt(journal, self._toolbox, added)
        await self.save()  # a worker that has lost the lease itself must not get past its fence
        for key, tool, record in journal.present():
            if record.untold:
                told = msgspec.structs.replace(record, untold=False)
                settled = record.state in ("new", "done")
                await self.tools.tries.conclude(tool, key, told, None, tell=settled)

    def _watch_thread(self, task: asyncio.Task[Any] | None) -> None:
        """A plain agent runs its plain tools itself, so one that overruns ends the turn."""
        tries, now_ms = self.tools.tries, self.tools.tries.now_ms()
        waits = [tool.timeout.total_seconds() for tool in self.tools.approved]
        for tool, began_ms in list(tries.running.values()):
            left_ms = began_ms + tool.timeout // timedelta(milliseconds=1) - now_ms
            if tool.name in self._toolbox.plain and not tool.batch:
                if left_ms <= 0 and task:
                    self._timed_out, self.overdue = timed_out(tool), task.cancel()
                    return
                waits.append(left_ms / 1000)
        if waits:
            self._timer = asyncio.get_running_loop().call_later(
                min(waits), self._watch_thread, task
            )

    async def _commit(self, route: Route) -> str:
        case, journal = self.case, self.journal
        with journal.lock:
            changes, events = journal.take_changes(route.kind)
            holds = self._endings.holds()
        changes.update(route.changes)
        commit = Commit(
            case.key,
            self.lease,
            self.assignment.agent,
            self.assignment.phase,
            route.kind,
            route.to,
            route.waiting_on,
            route.delay_ms,
            route.problem,
            changes.fields or None,
            event_list(events),
            holds or None,
            gives_up=route.gives_up,
            notes=self._notes,
        )
        if route.kind == "note":
            self._notes, case.stored.holds = self._notes + 1, holds
        if route.kind == "move":
            commit.drop = self._spent_fields(route) or None
        elif route.kind == "wait":
            commit.leaving = way_out(case, holds) is not None
        verdict = await self._store(commit)
        if verdict != "committed":
            log.warning("commit_refused", case=case.key, code=verdict)
        return verdict

    def _spent_fields(self, route: Route) -> list[str]:
        case, journal, spent = self.case, self.journal, []
        if case.stored.lap > 1 and not any(record.ahead for record in journal.records.values()):
            spent = case.stored.spent_fields(set(filter(journal.outlasts_visit, journal.records)))
        if not route.gives_up:
            spent += self.signals_offered
            if read := case.signals_read:
                spent += [field for field, name, _ in case.stored.signals_sent() if name in read]
        return spent


def _cancelling() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


async def _too_late() -> None:
    raise TurnOver
