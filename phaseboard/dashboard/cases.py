"""Finding cases, and the page of one."""

from dataclasses import replace
from datetime import datetime, time, timedelta, tzinfo
from typing import Any

import msgspec
import sqlalchemy as sa
from starlette.responses import RedirectResponse, Response

from phaseboard.blackboard import queries
from phaseboard.blackboard.tables import labels
from phaseboard.contracts.statuses import STATUSES
from phaseboard.dashboard import overview, timeline
from phaseboard.dashboard.formats import as_date, case_url, url
from phaseboard.dashboard.site import Pages, View, Visit
from phaseboard.engine import approvals as decisions
from phaseboard.shop.orders import details
from phaseboard.shop.orders import pages as orders
from phaseboard.shop.orders.model import normal_sku

pages = Pages()

FILTERS = ("q", "phase", "status", "reason", "from", "to")
MAX_LABEL_NAMES = 6


@pages.get("/search")
async def search(visit: Visit) -> Response:
    """The case with that id, or else the first list that has something: by id, then by label."""
    engine, text = visit.engine, visit.asked("q")
    names = list(engine.app.workflows)
    for name in names:
        for case in await engine.cases(name, [text]):
            return RedirectResponse(case_url(case.key), 303)
    for name in names if text else ():
        for field in ("q", *await engine.database.read(_label_names, name)):
            wanted = _matching(visit, queries.Search(name, limit=1), {field: text})
            if (await engine.database.read(queries.search, wanted)).items:
                return RedirectResponse(url("cases", name, **{field: text}), 303)
    return RedirectResponse(url("cases", names[0], q=text), 303)


@pages.get("/cases/{name:text}")
async def list_cases(visit: Visit, name: str) -> View:
    engine, zone = visit.engine, visit.site.zone
    workflow = engine.app.workflow(name)
    label_names = await engine.database.read(_label_names, name)
    if orders.is_order(visit, name):
        label_names = ["customer", "sku"]
    asked = {field: visit.asked(field) for field in (*FILTERS, *label_names)}
    wanted = queries.Search(
        name,
        phase=asked["phase"] or None,
        status=asked["status"] or None,
        reason=asked["reason"] or None,
        since_ms=_midnight_ms(asked["from"], zone, 0),
        before_ms=_midnight_ms(asked["to"], zone, 1),
        cursor=visit.asked("cursor") or None,
    )
    texts = {field: asked[field] for field in ("q", *label_names)}
    page = await engine.search(_matching(visit, wanted, texts))
    context = {"workflow": workflow, "asked": asked, "label_names": label_names}
    return View(
        "cases.html", context | {"found": page.items, "cursor": page.next, "statuses": STATUSES}
    )


@pages.get("/cases/{name:text}/{id:text}")
async def show_case(visit: Visit, name: str, id: str) -> View:
    engine = visit.engine
    events = await engine.events(name, id)
    case, frame = await engine.case(name, id), await overview.read(engine)
    approval = next(
        iter((await decisions.list_approvals(engine, visit.caller, case.key)).items), None
    )
    context: dict[str, Any] = {
        "frame": frame,
        "case": case,
        "approval": approval,
        "erased": any(event["type"] == "erased" for event in events),
        "why": timeline.why(case, engine.app, frame, approval),
        "steps": timeline.timeline(events),
        "input": decoded(case.input_json),
        "state": decoded(case.stored.state),
        "results": {
            phase: result
            for phase in case.workflow.steps
            if (result := decoded(case.stored.result(phase)))
        },
    }
    if orders.is_order(visit, name) and details.readable(case):
        return View("order.html", context | {"order": await details.order_detail(engine, id)})
    return View("case.html", context)


def decoded(text: str) -> object:
    try:
        return msgspec.json.decode(text or "null")
    except msgspec.DecodeError:  # it is parked as unreadable, and must still be seen
        return text


def _matching(visit: Visit, wanted: queries.Search, texts: dict[str, str]) -> queries.Search:
    given = {name: text for name, text in texts.items() if text}
    if "sku" in given and orders.is_order(visit, wanted.workflow):
        given["sku"] = normal_sku(given["sku"])
    return replace(wanted, id_prefix=given.pop("q", None), labels=given)


def _label_names(conn: sa.Connection, workflow: str) -> list[str]:
    """A table does not declare them, so hop through the index from one name to the next."""
    names: list[str] = []
    prefix = after = f"{workflow}/"
    while len(names) < MAX_LABEL_NAMES:
        found = conn.scalar(sa.select(sa.func.min(labels.c.label)).where(labels.c.label >= after))
        if not (found and found.startswith(prefix)):
            break
        names.append(found.removeprefix(prefix).partition(":")[0])
        after = f"{prefix}{names[-1]};"  # the character after ":"
    return [name for name in names if name not in (*FILTERS, "cursor")]


def _midnight_ms(text: str, zone: tzinfo, days_later: int) -> int | None:
    if day := as_date(text):
        return int(datetime.combine(day + timedelta(days_later), time(), zone).timestamp() * 1000)
    return None
