"""A stand-in for the people who approve, resolve and retry. They tell the truth."""

import time
from collections import defaultdict
from contextlib import suppress

from phaseboard import Conflict, Forbidden, Invalid, NotFound, Outage
from phaseboard.engine import interventions
from phaseboard.engine.access import Caller
from phaseboard.engine.approvals import decide, list_approvals
from phaseboard.engine.calls import case_calls
from tests.support.payouts.app import MENDED
from tests.support.payouts.design import EDITED, WORKFLOW, Receipt
from tests.support.payouts.tools import find_transfer

APPROVER, CUSTOMER = Caller("ann", "approver"), Caller("carl", "submitter")
# A request may come too late, or meet a fault.
TURNED_DOWN = (Conflict, NotFound, Outage)


class People:
    """If `careful`, they put an agent right before they let it go on, and never refuse."""

    def __init__(self, engine, bank, pick, careful=False):
        self.engine, self.bank, self.pick, self.careful = engine, bank, pick, careful
        # By case: when an approver let it repeat or pass over its calls, or end as it was.
        self.allowed, self.ended = defaultdict(list), set()
        self._asked = set()

    async def decide_all(self):
        with suppress(Outage):
            for request in (await list_approvals(self.engine, APPROVER)).items:
                if request["workflow"] == WORKFLOW:
                    await self.decide(request)

    async def decide(self, request):
        choice = "approve" if self.careful else self.pick.choice(["approve", "edit", "reject"])
        edit = {"cents": EDITED} if choice == "edit" else None
        with suppress(Invalid, *TURNED_DOWN):  # the gates may refuse an edit
            # An agent that makes up its keys would never make the call that was approved.
            if self.careful and request["case_id"] in self._asked:
                await self.do(interventions.signal_case, request["case_id"], MENDED, True)
            self._asked.add(request["case_id"])
            await decide(
                self.engine, APPROVER, request["id"], choice.replace("edit", "approve"), edit=edit
            )

    async def attend(self, case_id):
        """Do what a parked case asks for."""
        with suppress(*TURNED_DOWN):
            case = await self.engine.case(WORKFLOW, case_id)
            if case.status != "parked":
                return
            if case.reason.code == "outcome_unknown":
                await self.resolve(case)
            elif case.reason.code == "effect_stands" and interventions.ending_of(case):
                self.ended.add(case_id)
                await self.do(interventions.end_case, case_id)
            else:
                if self.careful or self.pick.random() < 0.5:
                    if not case.signal(MENDED):
                        case = await self.do(interventions.signal_case, case_id, MENDED, True)
                    if not (case.status == "parked" and case.signal(MENDED)):
                        return  # Redis has yet to hear of it
                if case.reason.code == "diverged":
                    self.allowed[case_id].append(time.time())
                await self.do(interventions.retry_case, case_id)

    async def resolve(self, case):
        for call in case_calls(case):
            found = self.bank.find(case.id, call.key)
            if call.state == "unknown" and found.weather != "pending":
                output = await self.engine.read(find_transfer, call.key)
                if found.receipt:
                    output = Receipt(id=found.receipt, cents=found.cents)
                await self.do(
                    interventions.resolve_case, case.id, bool(output), output, key=call.key
                )

    async def cancel(self, case_id):
        with suppress(*TURNED_DOWN):
            await interventions.cancel_case(self.engine, CUSTOMER, WORKFLOW, case_id)

    async def retry(self, case_id):
        """As its submitter, who may run a failed case again but overrules nothing."""
        with suppress(Forbidden, *TURNED_DOWN):
            await interventions.retry_case(self.engine, CUSTOMER, WORKFLOW, case_id)

    async def do(self, operation, case_id, *args, **more):
        return await operation(self.engine, APPROVER, WORKFLOW, case_id, *args, **more)
