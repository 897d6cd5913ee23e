"""What needs a person, and what people decide: approve, reject, retry or cancel, one or many."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from pydantic_core import from_json

from phaseboard.api.approvals import Decided
from phaseboard.blackboard.queries import Search
from phaseboard.blackboard.records import CaseKey
from phaseboard.client.answers import Approval
from phaseboard.contracts.errors import Conflict, Error, Forbidden, Invalid, NotFound, Outage
from phaseboard.contracts.plurals import counted
from phaseboard.dashboard import calls, panels
from phaseboard.dashboard.formats import decoded
from phaseboard.dashboard.operations import get_cases, search_cases
from phaseboard.dashboard.overview import read_overview
from phaseboard.dashboard.site import Done, Pages, View, Visit
from phaseboard.engine import approvals
from phaseboard.engine.access import Caller
from phaseboard.engine.calls import list_discrepancies
from phaseboard.engine.interventions import cancel_case, retry_case
from phaseboard.phases.case import Case

pages = Pages()

SHOWN_APPROVALS = 20
SHOWN_DISCREPANCIES = 20
MAX_CHOSEN = 200


@dataclass
class ApprovalCard:
    """A request, with what its case gives an approver to go by."""

    approval: Approval
    amount: str | None = None
    grounds: str = ""  # the HTML of the Apps' panels
    input: object = None  # shown if there is none


@pages.get("/needs", approvals.list_approvals)
async def show_inbox(visit: Visit) -> View:
    engine, caller, skip = visit.engine, visit.caller, visit.page_start()
    page = await approvals.list_approvals(engine, caller, limit=SHOWN_APPROVALS, skip=skip)
    overview = await read_overview(visit)
    parked = []
    for name in overview.parked:
        wanted = Search(name, status="parked")
        parked += (await search_cases(engine, caller, wanted, catch_up=False)).items
    calls_cards = await calls.cards_for_inbox(visit, list(overview.parked))
    on_cards = {card.case.key for card in calls_cards}
    discrepancies = overview.discrepancies and await list_discrepancies(
        engine, caller, SHOWN_DISCREPANCIES
    )
    sections = panels.render(visit, overview.inbox_panels)
    is_empty = not (overview.inbox_total or sections)
    cards = await _cards(visit, page.items)
    context = {
        "overview": overview,
        "cards": cards,
        "skip": skip,
        "next_skip": skip + len(cards) if page.next or len(cards) < len(page.items) else None,
        "calls_cards": calls_cards,
        "parked": [row for row in parked if row.key not in on_cards],
        "discrepancies": discrepancies.items if discrepancies else [],
        "sections": sections,
        "is_empty": is_empty,
        "empty_hint": is_empty and await panels.fill(visit, "empty_inbox"),
    }
    return View("inbox.html", context)


@pages.post("/approvals/{decision:text}", approvals.decide)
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
        await approvals.decide(
            visit.engine, visit.caller, id, said.decision, said.note, said.arguments
        )

    return await _each(visit, one, "Approved" if decision == "approve" else "Rejected", "request")


@pages.post("/steer/{action:text}", retry_case)
async def retry_or_cancel(visit: Visit, action: str) -> Done:
    async def cancel(key: str) -> None:
        await cancel_case(visit.engine, visit.caller, *CaseKey.parse(key))

    async def retry(key: str) -> None:
        # With no more than a submitter's rights, it cannot say that a call did not happen.
        try:
            await retry_case(
                visit.engine, Caller(visit.caller.name, "submitter"), *CaseKey.parse(key)
            )
        except Forbidden:
            message = "A case with an unknown outcome, or that has diverged, is decided by itself."
            raise Conflict("one_by_one", message) from None

    actions = {"retry": (retry, "Retrying"), "cancel": (cancel, "Cancelling")}
    if action not in actions:
        raise NotFound("unknown_action", "A case can be retried or cancelled.")
    return await _each(visit, *actions[action], "case")


async def _cards(visit: Visit, requests: Sequence[Approval]) -> list[ApprovalCard]:
    """One for each request, up to the first whose case does not fit on the page."""
    found: dict[tuple[str, str], Case] = {}
    for name in visit.engine.app.workflows:
        ids = [each["case_id"] for each in requests if each["workflow"] == name]
        found |= {(name, c.id): c for c in await get_cases(visit.engine, visit.caller, name, ids)}
    cards = []
    for each in requests:
        card, name = ApprovalCard(each), each["workflow"]
        if case := found.get((name, each["case_id"])):
            card.amount = case.amount
            card.grounds = await panels.fill(visit, "approval", name, case=case)
            card.input = None if card.grounds else decoded(case.input_json)
        elif name in visit.engine.app.workflows:
            break
        cards.append(card)
    return cards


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
