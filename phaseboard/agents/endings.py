"""What a case's calls make of the way in which its turn would end.

No case moves with an open call, and none gives up into a final phase while a done call stands.
"""

import msgspec

from phaseboard.blackboard.records import Ending, as_text
from phaseboard.contracts.errors import Error, Outage
from phaseboard.contracts.interrupts import Interrupt, Park, Undo, Wait
from phaseboard.contracts.rules import describe
from phaseboard.phases import routing
from phaseboard.phases.case import reason_text
from phaseboard.phases.leaving import way_out
from phaseboard.phases.routing import Route
from phaseboard.phases.workflow import PARK
from phaseboard.tools.accounting import is_unseen
from phaseboard.tools.executor import Tools
from phaseboard.tools.journal import Journal, is_stoppable
from phaseboard.tools.ledger import Again, TurnOver

# A person's "no" holds, whatever an open call turns out to have done.
_DECIDED = ("rejected", "approval_expired")


class Endings:
    def __init__(self, journal: Journal, tools: Tools) -> None:
        self._journal, self._tools, self._case = journal, tools, journal.case
        self.agent_ran = False
        self._as_it_is = False

    def holds(self) -> str:
        return "" if self._as_it_is else self._journal.holds()

    async def before_agent(self) -> Route | None:
        """Settle what earlier turns left open. A route if the case is on its way out."""
        journal, stored = self._journal, self._case.stored
        if to := way_out(self._case, journal.holds()):
            if to != PARK:
                await self._settle_for(to)
            return Route("release")  # the commit takes the edge that is due
        if stored.ending:
            ending = msgspec.json.decode(stored.ending, type=Ending)
            journal.changes.ending = ""
            if not self._overtaken(ending):
                return await self._leave(ending)
        for key, tool, record in journal.open_calls():
            if not record.is_waiting:  # the agent polls that, if it still wants it
                await self._tools.settler.settle(tool, key, may_run=True)
        return None

    async def before_result(self) -> None:
        """An agent that passed over a call which did happen has to think again."""
        journal = self._journal
        if journal.unread:
            raise Again
        for key, tool, _ in journal.open_calls():
            try:
                await self._tools.settler.settle(tool, key, may_run=True)
            except Wait as wait:
                if wait.on != "call":
                    self._tools.interrupt = wait
                    raise
                # It uses an attempt, or an agent that gives up on each slow try would never end.
                message = f"The agent gave its result while {tool.name} may still be at work."
                raise Error("call_open", message) from None
        if not self._tools.tries.done <= self._tools.accounts.seen:
            raise self._tools.accounts.think_again()
        self._tools.accounts.require_seen()

    async def route(self, outcome: Route | BaseException) -> Route | None:
        """None if the turn has lost its case."""
        if isinstance(outcome, Route):
            if outcome.kind != "move" or self._as_it_is:
                return outcome
            if not (outcome.gives_up or "unreached" in self._case.stored.holds):
                return outcome
            route = outcome
        elif isinstance(outcome, TurnOver):
            return None
        elif isinstance(outcome, Again):
            return Route("release")
        else:
            route = routing.after_failure(self._case, outcome)
            if route.kind == "wait" or isinstance(outcome, Park):
                return route
        if not (self._journal.records or self._journal.unread):
            return route
        try:
            return await self._leave(
                Ending(route.to or "", route.problem or route.changes.reason), route
            )
        except TurnOver:
            return None

    async def _leave(self, ending: Ending, route: Route | None = None) -> Route:
        """The way out, or else whatever must come first. The case then keeps `ending` for later."""
        journal, case = self._journal, self._case
        was_open = [key for key, _, _ in journal.open_calls()]
        try:
            if journal.unread or journal.trying or journal.adding:  # the next turn will know more
                raise Again
            await self._settle_for(ending.to)
            if self._overtaken(ending, was_open):
                ending = Ending("", "")
                raise self._tools.accounts.think_again()
            if ending.to and self.agent_ran:
                self._tools.accounts.require_seen()
        except TurnOver:
            raise
        except (Exception, Interrupt) as failure:
            first = Route("release") if isinstance(failure, Again) else self._hold_up(failure)
            first.changes.ending = as_text(ending) if ending.to or ending.reason else ""
            return first
        if not ending.to:
            return route or Route("park", problem=ending.reason)
        if route is None:
            route = Route("move", ending.to, gives_up=True)
            route.changes.reason = ending.reason
        holds = journal.holds().split()
        self._as_it_is = ending.as_it_is
        standing = "unreached" in holds or ("stands" in holds and route.gives_up)
        if standing and ending.to in case.workflow.finals and not ending.as_it_is:
            parked = Route("park", problem=self._standing(ending), changes=route.changes)
            parked.changes.fields.pop("reason", None)
            parked.changes.ending = as_text(ending)
            return parked
        return route

    async def _settle_for(self, to: str) -> None:
        """Settle the calls that keep the case from that phase, or from parking if there is none."""
        workflow = self._case.workflow
        undoes = to == workflow.steps[self._case.current_phase].undo and to in workflow.steps
        for key, tool, _ in self._journal.open_calls():
            if not (undoes and is_stoppable(tool)):
                await self._tools.settler.settle(tool, key, may_run=False, may_stay_open=not to)

    def _overtaken(self, ending: Ending, among: list[str] | None = None) -> bool:
        """Whether a call has turned out done that the agent took for failed."""
        decided = ending.reason and msgspec.json.decode(ending.reason)["code"] in _DECIDED
        return not (decided or ending.as_it_is) and any(
            is_unseen(record) and (among is None or key in among)
            for key, _, record in self._journal.present()
        )

    def _hold_up(self, failure: BaseException) -> Route:
        """Never a move: settling uses no attempt."""
        if isinstance(failure, Wait | Park | Outage):
            return routing.after_failure(self._case, failure)
        said = failure.message if isinstance(failure, Error | Undo) else describe(failure)
        return Route("park", problem=reason_text(getattr(failure, "code", "error"), said))

    def _standing(self, ending: Ending) -> str:
        journal = self._journal
        done = [t.name for _, t, r in journal.present() if r.state == "done" and t.needs_undo]
        lost = [record.tool for record in journal.records.values() if "unreached" in record.ahead]
        what = f"{lost[0]} was begun in steps that Redis lost" if lost else f"{done[0]} took effect"
        why = f" {msgspec.json.decode(ending.reason)['message']}" if ending.reason else ""
        message = (
            f"The case would end in '{ending.to}', but {what}. An approver may end it as it is, "
            f"or retry it.{why}"
        )
        return reason_text("effect_stands", message)
