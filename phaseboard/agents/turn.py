"""One agent's turn at one leased case, from the claim to the commit."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import structlog

from phaseboard.blackboard import approvals
from phaseboard.blackboard.partition import Partition
from phaseboard.blackboard.records import Commit, Controls, event_list
from phaseboard.contracts.errors import Error, first_cause
from phaseboard.contracts.interrupts import Interrupt, Wait
from phaseboard.engine.app import Assignment
from phaseboard.phases import routing
from phaseboard.phases.case import Case
from phaseboard.phases.routing import Route
from phaseboard.storage.database import Database
from phaseboard.tools.executor import Substitute, Tools, TurnOver
from phaseboard.tools.journal import Journal
from phaseboard.tools.toolbox import Toolbox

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
        self.journal = Journal(case, self.save)
        self.tools = Tools(case, toolbox, self.journal, controls.tools_off, substitute)
        self._store = commit or partition.commit
        # Set by whoever cancels the turn because it has taken too long.
        self.overdue = False

    async def play(self, act: Callable[[Case, Tools], Awaitable[Any]]) -> str:
        """Run the agent and commit what comes of it. Returns the commit script's verdict."""
        case, tools = self.case, self.tools
        structlog.contextvars.bind_contextvars(case=case.key)  # each turn is a task of its own
        failure: BaseException | None = None
        try:
            await self.check_approval()
            answer = await act(case, tools)
            tools.require_awaited()
            result = routing.checked_result(case, answer)
        except asyncio.CancelledError:
            if not self.overdue and (task := asyncio.current_task()) and task.cancelling():
                raise
            failure = TimeoutError("The turn took too long, or what it awaited was cancelled.")
        except (Exception, Interrupt, BaseExceptionGroup) as error:
            failure = first_cause(error)
        while tools.in_flight and not self.overdue:  # calls left running still belong in the log
            await asyncio.sleep(0.005)
        failure = tools.interrupt or failure
        if failure is None:
            try:
                route = routing.after_result(case, result)
            except (Exception, Interrupt) as error:
                failure = error
        return await self.end(route if failure is None else failure)

    async def check_approval(self) -> None:
        """A decision made in time counts, even if an outage has kept it from the board so far."""
        expired = self.journal.expired_request()
        if expired and not await self.tools.use(Database).write(approvals.close, expired):
            raise Wait("approval")  # its outbox row wakes the case
        self.journal.check_approval()

    async def end(self, outcome: Route | BaseException) -> str:
        self.tools.interrupt = TurnOver()
        self.journal.save = _too_late  # ends a cycle, so the case's memory is freed with its turn
        if isinstance(outcome, TurnOver):
            return "lease_lost"
        if isinstance(outcome, BaseException):
            if not isinstance(outcome, Interrupt | Error):
                log.error("agent_failed", case=self.case.key, exc_info=outcome)
            outcome = routing.after_failure(self.case, outcome)
        return await self._commit(outcome)

    async def save(self) -> None:
        """Write the journal and the events so far, and keep the lease."""
        try:
            verdict = await self._commit(Route("note"))
        except Error:
            raise TurnOver from None
        if verdict != "committed":
            raise TurnOver

    async def _commit(self, route: Route) -> str:
        case = self.case
        changes = self.journal.take_changes(route.kind)
        changes.update(route.changes)
        events = event_list(case.events)
        case.events.clear()
        verdict = await self._store(
            Commit(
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
                events,
            )
        )
        if verdict != "committed":
            log.warning("commit_refused", case=case.key, code=verdict)
        return verdict


async def _too_late() -> None:
    raise TurnOver
