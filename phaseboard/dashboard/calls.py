"""Cases that their calls have parked, and the forms with which an approver settles them."""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from phaseboard.api.cases import Note
from phaseboard.blackboard.queries import Search
from phaseboard.blackboard.records import CaseKey
from phaseboard.client.answers import CaseCall
from phaseboard.contracts.errors import Conflict, Invalid
from phaseboard.dashboard.formats import case_url
from phaseboard.dashboard.operations import get_cases, search_cases
from phaseboard.dashboard.site import Done, Pages, View, Visit, message_of
from phaseboard.engine.calls import dismiss_discrepancy
from phaseboard.engine.cases import calls_answer, get_case
from phaseboard.engine.interventions import end_case, ending_of, resolve_case, retry_case
from phaseboard.engine.listing import size_of_case
from phaseboard.phases.case import Case
from phaseboard.storage.paging import how_many_fit
from phaseboard.tools.tool import Tool

pages = Pages()

CODES = ("outcome_unknown", "diverged", "effect_stands")
SHOWN_CASES = 10
SHOWN_CALLS = 5


@dataclass
class ShownCall:
    call: CaseCall
    id: str  # in the page, so that a live update cannot move what was typed to another call
    # What its form asks for: "text", an outline of the JSON, or None if the tool has no output.
    output: str | None


@dataclass
class CallsCard:
    """A parked case, the calls that matter to it, and what can be done."""

    case: Case
    code: str
    calls: list[ShownCall]
    more: int  # calls that are not shown
    ends_in: str | None  # the phase in which it can end as it is


def card_of(visit: Visit, case: Case) -> CallsCard | None:
    """None unless the case is parked, and its calls have to do with that."""
    if case.status != "parked":
        return None
    code, ending, calls = (
        case.reason.code if case.reason else "",
        ending_of(case),
        calls_answer(case),
    )
    if unknown := [call for call in calls if call["state"] == "unknown"]:
        code, calls = "outcome_unknown", unknown
    elif not (code in CODES or ending):
        return None
    tools = visit.engine.app.tools
    shown = [
        ShownCall(call, _digest(call["key"]), _output_asked(tools.get(call["tool"])))
        for call in calls[:SHOWN_CALLS]
    ]
    return CallsCard(case, code, shown, len(calls) - len(shown), ending.to if ending else None)


async def cards_for_inbox(visit: Visit, workflows: list[str]) -> list[CallsCard]:
    engine, caller = visit.engine, visit.caller
    cases: dict[str, Case] = {}
    for code in CODES:
        for name in workflows:
            if (room := SHOWN_CASES - len(cases)) and name in engine.app.workflows:
                wanted = Search(name, status="parked", reason=code, limit=room)
                page = await search_cases(engine, caller, wanted, catch_up=False)
                found = await get_cases(engine, caller, name, [row.id for row in page.items])
                cases |= {case.key: case for case in found}
    fitting = list(cases.values())[: how_many_fit(map(size_of_case, cases.values()))]
    return [card for case in fitting if (card := card_of(visit, case))]


def can_cancel(visit: Visit, case: Case) -> bool:
    """False if a cancel is sure to be refused. For a workflow with a guard, only that can tell."""
    if case.status == "done" or case.cancel_requested:
        return False
    phase = case.workflow.steps.get(case.current_phase)
    if not phase or case.workflow.name in visit.engine.app.cancel_guards:
        return True
    stands = phase.undo in case.workflow.finals and "stands" in case.stored.holds.split()
    return bool(phase.undo) and not stands


@pages.post("/calls/resolve", resolve_case)
async def resolve(visit: Visit) -> View | Done:
    key, happened = visit.given("key"), visit.given("happened") == "yes"
    if not (happened or visit.given("happened") == "no"):
        raise Invalid("invalid_request", "Say whether the call happened.")
    try:
        case = await _as_shown(visit)
        output = _output(visit, case, key) if happened else None
        await _act(visit, resolve_case, case, happened, output, _note(visit), key)
    except (Conflict, Invalid, ValidationError) as error:
        card = card_of(visit, await _case(visit))
        if card and any(
            shown.call["key"] == key for shown in card.calls if shown.call["state"] == "unknown"
        ):
            # What was typed stays in the form.
            return View("resolve.html", {"card": card, "problem": message_of(error)}, 422)
        return _done(visit, message_of(error), failed=True)
    return _done(
        visit, f"The call {'happened' if happened else 'did not happen'}. The case goes on."
    )


@pages.post("/calls/retry", resolve_case)
async def retry(visit: Visit) -> Done:
    """An approver's retry: of a case that has diverged, or of a failed one with its calls."""
    await _act(visit, retry_case, await _as_shown(visit), bool(visit.given("repeat_calls")))
    return _done(visit, "Retrying 1 case.")


@pages.post("/calls/end", end_case)
async def end(visit: Visit) -> Done:
    await _act(visit, end_case, await _as_shown(visit), _note(visit))
    return _done(visit, "The case ends as it is.")


@pages.post("/discrepancies/dismiss", dismiss_discrepancy)
async def dismiss(visit: Visit) -> Done:
    await dismiss_discrepancy(visit.engine, visit.caller, visit.given("id"), _note(visit))
    return Done("The discrepancy is dismissed.")


async def _case(visit: Visit) -> Case:
    return await get_case(visit.engine, visit.caller, *CaseKey.parse(visit.given("case")))


async def _as_shown(visit: Visit) -> Case:
    """A double click or a stale page must not decide what came after, such as the next try."""
    case = await _case(visit)
    if visit.given("version") != f"{case.run}.{case.stored.version}":
        raise Conflict("case_changed", "The case has changed since that page. Look at it again.")
    return case


async def _act(
    visit: Visit, act: Callable[..., Awaitable[Case]], case: Case, *more: object
) -> None:
    await act(visit.engine, visit.caller, case.workflow.name, case.id, *more)


def _done(visit: Visit, notice: str, *, failed: bool = False) -> Done:
    """The page before may be a refused form, which has no address to go back to."""
    back = "/needs" if visit.given("from_inbox") else case_url(visit.given("case"))
    return Done(notice, back, failed)


def _note(visit: Visit) -> str | None:
    return Note.model_validate(visit.filled("note")).note


def _output(visit: Visit, case: Case, key: str) -> object:
    if not (text := visit.given("output")):
        return None
    name = next((call["tool"] for call in calls_answer(case) if call["key"] == key), "")
    if _output_asked(visit.engine.app.tools.get(name)) == "text":
        return text
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise Invalid("invalid_json", f"The output is not JSON: {error}.") from None


def _output_asked(tool: Tool[Any, Any] | None) -> str | None:
    if tool is None or tool.output.core_schema["type"] == "none":
        return None
    if tool.output.core_schema["type"] == "str":
        return "text"
    fields = getattr(tool.outputs.kind, "model_fields", {})
    outline = ", ".join(f'"{field.alias or name}": …' for name, field in fields.items())
    return f"{{{outline}}}" if outline else "JSON"


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:12]
