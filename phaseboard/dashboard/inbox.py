"""What needs a person, and what people decide: approve, reject, retry or cancel, one or many."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import from_json

from phaseboard.api.approvals import Decided
from phaseboard.blackboard import queries
from phaseboard.contracts.errors import Error, Forbidden, Invalid, NotFound, Outage
from phaseboard.dashboard import overview
from phaseboard.dashboard.cases import decoded
from phaseboard.dashboard.formats import counted
from phaseboard.dashboard.site import Done, Pages, View, Visit
from phaseboard.engine import approvals as decisions
from phaseboard.engine.access import APPROVE, MANAGE
from phaseboard.engine.cases import cancel_case, retry_case
from phaseboard.shop.orders import pages as orders

pages = Pages()

SHOWN_APPROVALS = 20
MAX_CHOSEN = 200


@pages.get("/needs")
async def needs(visit: Visit) -> View:
    engine, skip = visit.engine, visit.page_start()
    page = await decisions.list_approvals(engine, visit.caller, limit=SHOWN_APPROVALS, skip=skip)
    approvals: list[dict[str, Any]] = [dict(each) for each in page.items]
    frame = await overview.read(engine)
    for name in engine.app.workflows:
        asking = {each["case_id"]: each for each in approvals if each["workflow"] == name}
        cases = await engine.cases(name, list(asking))
        known = (
            await engine.database.read(orders.backgrounds, cases)
            if orders.is_order(visit, name)
            else {}
        )
        for case in cases:
            about = known.get(case.id) or {"input": decoded(case.input_json)}
            asking[case.id] |= about | {"amount": case.amount}
    parked = [
        row
        for name in frame.parked
        for row in (
            await engine.database.read(queries.search, queries.Search(name, status="parked"))
        ).items
    ]
    context = {"frame": frame, "approvals": approvals, "parked": parked, "skip": skip}
    return View("inbox.html", context | {"page_size": SHOWN_APPROVALS})


@pages.post("/approvals/{decision:text}", APPROVE)
async def decide(visit: Visit, decision: str) -> Done:
    given = visit.filled("note") | {"decision": decision}
    # The form holds all the arguments, whether or not anyone touched them.
    if decision == "approve" and visit.given("arguments") != visit.given("asked"):
        try:
            given["arguments"] = from_json(visit.given("arguments"), allow_inf_nan=False)
        except ValueError as error:
            raise Invalid("invalid_json", f"The arguments are not JSON: {error}.") from None
    said = Decided.model_validate(given)

    async def one(id: str) -> None:
        await decisions.decide(
            visit.engine, visit.caller, id, said.decision, said.note, said.arguments
        )

    return await _each(visit, one, "Approved" if decision == "approve" else "Rejected", "request")


@pages.post("/steer/{action:text}", MANAGE)
async def steer(visit: Visit, action: str) -> Done:
    engine = visit.engine
    actions = {"retry": (retry_case, "Retrying"), "cancel": (cancel_case, "Cancelling")}
    if action not in actions:
        raise NotFound("unknown_action", "A case can be retried or cancelled.")
    act, verb = actions[action]

    async def one(key: str) -> None:
        workflow, _, case_id = key.partition("/")
        await act(engine, visit.caller, workflow, case_id)

    return await _each(visit, one, verb, "case")


async def _each(visit: Visit, act: Callable[[str], Awaitable[None]], verb: str, noun: str) -> Done:
    """One that is refused does not hold up the rest."""
    chosen = visit.all_given("chosen")
    if not 0 < len(chosen) <= MAX_CHOSEN:
        raise Invalid("invalid_request", f"Choose between 1 and {MAX_CHOSEN} {noun}s first.")
    done, problems = 0, []
    for each in chosen:
        try:
            await act(each)
            done += 1
        except Error as error:
            if isinstance(error, Forbidden) and len(chosen) == 1:
                raise
            problems.append(error.message)
            if isinstance(error, Outage):
                break
    if not problems:
        return Done(f"{verb} {counted(done, noun)}.")
    said = f"{verb} {done} of {counted(len(chosen), noun)}. " * (len(chosen) > 1)
    return Done(said + " ".join(dict.fromkeys(problems)), failed=True)
