"""Finding cases, and the page of one."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, time, timedelta, tzinfo

from starlette.responses import RedirectResponse, Response

from phaseboard.blackboard.queries import Search
from phaseboard.contracts.statuses import SETTLED
from phaseboard.dashboard import calls, panels, timeline
from phaseboard.dashboard.display import FILTERS, RESERVED
from phaseboard.dashboard.formats import as_date, case_url, decoded, url, words
from phaseboard.dashboard.operations import get_cases, list_label_names, search_cases
from phaseboard.dashboard.overview import read_overview
from phaseboard.dashboard.site import Pages, View, Visit
from phaseboard.engine.approvals import list_approvals
from phaseboard.engine.cases import case_events, get_case

pages = Pages()


@pages.get("/search", search_cases)
async def search(visit: Visit) -> Response:
    """The case with that id, or else the first list that has something: by id, then by label."""
    engine, text = visit.engine, visit.asked("q")
    names = list(engine.app.workflows)
    for name in names:
        for case in await get_cases(engine, visit.caller, name, [text]):
            return RedirectResponse(case_url(case.key), 303)
    for name in names if text else ():
        for field in ("q", *await _label_titles(visit, name)):
            wanted = _matching(visit, Search(name, limit=1), {field: text})
            if (await search_cases(engine, visit.caller, wanted, catch_up=False)).items:
                return RedirectResponse(url("cases", name, **{field: text}), 303)
    return RedirectResponse(url("cases", names[0], q=text), 303)


@pages.get("/cases/{name:text}", search_cases)
async def show_cases(visit: Visit, name: str) -> View:
    workflow, zone = visit.engine.app.workflow(name), visit.site.displays.time_zone
    labels = await _label_titles(visit, name)
    asked = {field: visit.asked(field) for field in (*FILTERS, *labels)}
    wanted = Search(
        name,
        phase=asked["phase"] or None,
        status=asked["status"] or None,
        reason=asked["reason"] or None,
        since_ms=_midnight_ms(asked["from"], zone, 0),
        before_ms=_midnight_ms(asked["to"], zone, 1),
        cursor=visit.asked("cursor") or None,
    )
    texts = {field: asked[field] for field in ("q", *labels)}
    page = await search_cases(visit.engine, visit.caller, _matching(visit, wanted, texts))
    context = {
        "workflow": workflow,
        "asked": asked,
        "labels": labels,
        "statuses": ("ready", "working", *SETTLED),
        "page": page,
        "list_header": await panels.fill(visit, "list_header", name, rows=page.items),
        "list_actions": await panels.fill(visit, "list_actions", name, rows=page.items),
    }
    return View("cases.html", context)


@pages.get("/cases/{name:text}/{id:text}", get_case)
async def show_case(visit: Visit, name: str, id: str) -> View:
    engine, caller = visit.engine, visit.caller
    story, page = timeline.Timeline(), await case_events(engine, caller, name, id)
    story.add(page.items)
    while page.next:
        page = await case_events(engine, caller, name, id, page.next)
        story.add(page.items)
    case, overview = await get_case(engine, caller, name, id), await read_overview(visit)
    approval = next(iter((await list_approvals(engine, caller, case.key)).items), None)
    erased = story.erased
    context = {
        "overview": overview,
        "case": case,
        "approval": approval,
        "erased": erased,
        "calls": calls.card_of(visit, case),
        "can_cancel": calls.can_cancel(visit, case),
        "has_effects": story.has_effects,
        "why": timeline.why(case, engine.app, overview, approval),
        "steps": story.steps(),
        "entered_ms": case.stored.entered_ms,
        "deadline_ms": case.stored.deadline_ms,
        "input": decoded(case.input_json),
        "state": decoded(case.stored.state),
        "results": {
            phase: result
            for phase in case.workflow.steps
            if (result := decoded(case.result_json(phase)))
        },
        "case_main": await panels.fill(visit, "case_main", name, case=case, erased=erased),
        "case_side": await panels.fill(visit, "case_side", name, case=case, erased=erased),
    }
    return View("case.html", context)


async def _label_titles(visit: Visit, workflow: str) -> Mapping[str, str]:
    if (declared := visit.site.displays[workflow].labels) is not None:
        return declared
    names = await list_label_names(visit.engine, visit.caller, workflow)
    return {name: words(name) for name in names if name not in RESERVED}


def _matching(visit: Visit, wanted: Search, texts: dict[str, str]) -> Search:
    normalize = visit.site.displays[wanted.workflow].normalize
    given = {name: normalize.get(name, str)(text) for name, text in texts.items() if text}
    return replace(wanted, id_prefix=given.pop("q", None), labels=given)


def _midnight_ms(text: str, zone: tzinfo, days_later: int) -> int | None:
    if day := as_date(text):
        return int(datetime.combine(day + timedelta(days_later), time(), zone).timestamp() * 1000)
    return None
