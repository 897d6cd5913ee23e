"""Routes for the cases of any workflow. Those for orders are built from the same parts."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Any

import msgspec
from fastapi import Query, Request, Response
from pydantic import AwareDatetime, BaseModel, Field, ValidationError
from pydantic_core import to_json

from phaseboard.api import documents, wire
from phaseboard.api.access import Reader, Steerer, Submitter
from phaseboard.api.wire import BATCH_LIMIT, Body, Json, WaitSeconds, engine_of
from phaseboard.blackboard.queries import Search
from phaseboard.blackboard.records import Submission
from phaseboard.contracts.errors import Conflict, Error, Invalid
from phaseboard.engine.engine import Engine, view
from phaseboard.phases.case import Case

router = wire.router("cases")
CASES = "/workflows/{name:text}/cases"
CASE = CASES + "/{id:text}"

Filter = Annotated[str | None, Field(max_length=400, pattern=r"^[^\x00]*$")]


class NewCase(Body):
    id: str = Field(coerce_numbers_to_str=True)
    input: Any


class NewCases(Body):
    cases: list[Any] = Field(max_length=BATCH_LIMIT, description="Each is {id, input}.")


class Signal(Body):
    name: str
    payload: Any = Field(True, description="What the agent finds in `case.signal(name)`.")


class Filters(BaseModel):
    phase: Filter = None
    status: documents.Status | None = None
    q: Filter = Field(None, description="The start of an id.")
    reason: Filter = Field(None, description="A reason's code.")
    since: AwareDatetime | None = None
    before: AwareDatetime | None = None
    cursor: Filter = Field(None, description="The `next` of the page before.")
    limit: int = Field(50, ge=1, le=BATCH_LIMIT)


class LabelFilters(Filters):
    label: list[Annotated[str, Field(pattern=r"^[^\x00:]+:[^\x00]+$")]] = Field([], max_length=10)


@router.post(CASES, status_code=202, response_model=documents.CaseWithInput)
async def submit_case(
    request: Request, caller: Submitter, name: str, new: NewCase, wait: WaitSeconds = 0
) -> Response:
    engine = engine_of(request)
    case, status = await submit(engine, _submission(engine, name, new, caller.name), wait)
    return Json(_view(case), status)


@router.post(CASES + "/batch", response_model=documents.Outcomes)
async def submit_cases(request: Request, caller: Submitter, name: str, new: NewCases) -> Response:
    engine = engine_of(request)
    engine.app.workflow(name)
    return await submit_many(
        engine,
        new.cases,
        lambda given: _submission(engine, name, NewCase.model_validate(given), caller.name),
    )


@router.get(CASES, response_model=documents.Cases)
async def list_cases(
    request: Request, _: Reader, name: str, filters: Annotated[LabelFilters, Query()]
) -> Response:
    labels = dict(label.split(":", 1) for label in filters.label)
    cases, cursor = await search(engine_of(request), name, filters, labels)
    return Json({"cases": list(map(_view, cases)), "next": cursor})


@router.get(CASE, response_model=documents.CaseWithInput)
async def get_case(
    request: Request, _: Reader, name: str, id: str, wait: WaitSeconds = 0
) -> Response:
    return Json(_view(await engine_of(request).case(name, id, wait)))


@router.get(CASE + "/events", response_model=documents.Events)
async def case_events(request: Request, _: Reader, name: str, id: str) -> Response:
    return Json({"events": await engine_of(request).events(name, id)})


@router.post(CASE + "/cancel", status_code=202, response_model=documents.CaseWithInput)
async def cancel_case(request: Request, caller: Steerer, name: str, id: str) -> Response:
    return Json(_view(await engine_of(request).cancel(name, id, caller.name)), 202)


@router.post(CASE + "/retry", status_code=202, response_model=documents.CaseWithInput)
async def retry_case(request: Request, caller: Steerer, name: str, id: str) -> Response:
    return Json(_view(await engine_of(request).retry(name, id, caller.name)), 202)


@router.post(CASE + "/signals", status_code=202, response_model=documents.CaseWithInput)
async def signal_case(
    request: Request, caller: Steerer, name: str, id: str, signal: Signal
) -> Response:
    case = await engine_of(request).signal(name, id, signal.name, signal.payload, caller.name)
    return Json(_view(case), 202)


@router.get("/workflows/{name:text}/summary", response_model=documents.Summary)
async def workflow_summary(request: Request, _: Reader, name: str) -> Response:
    return Json(await summary(engine_of(request), name))


async def submit(engine: Engine, submission: Submission, wait: float) -> tuple[Case, int]:
    outcome, case = await engine.submit_and_wait(submission, wait)
    if outcome == "conflict":
        raise _id_taken(submission)
    return case, 202 if outcome == "accepted" else 200


async def submit_many(
    engine: Engine, given: Sequence[Any], check: Callable[[Any], Submission]
) -> Response:
    results: list[dict[str, Any]] = []
    valid = []
    for each in given:
        try:
            submission = check(each)
        except (Invalid, ValidationError) as error:
            named = each.get("id") if isinstance(each, dict) else None
            results.append({"id": None if named is None else str(named), "outcome": "invalid"})
            results[-1] |= failure(error)
        else:
            results.append({"id": submission.id})
            valid.append((submission, results[-1]))
    outcomes = await engine.submit([submission for submission, _ in valid])
    for (submission, result), outcome in zip(valid, outcomes, strict=True):
        result["outcome"] = outcome
        if outcome == "conflict":
            result |= failure(_id_taken(submission))
    return Json({"results": results})


def failure(error: Error | ValidationError) -> dict[str, Any]:
    coded = error if isinstance(error, Error) else wire.invalid(error)
    return {"error": {"code": coded.code, "message": coded.message}}


async def search(
    engine: Engine, name: str, filters: Filters, labels: dict[str, str]
) -> tuple[list[Case], str | None]:
    _require_phase(engine, name, filters.phase)
    found, cursor = await engine.search(
        Search(
            name,
            phase=filters.phase,
            status=filters.status,
            labels=labels,
            id_prefix=filters.q,
            reason=filters.reason,
            since_ms=_ms(filters.since),
            before_ms=_ms(filters.before),
            cursor=filters.cursor,
            limit=filters.limit,
        )
    )
    return await engine.cases(name, [row["key"].partition("/")[2] for row in found]), cursor


async def summary(engine: Engine, name: str) -> dict[str, Any]:
    sums = await engine.sums(engine.app.workflow(name).name)
    phases, statuses = Counter[str](), Counter[str]()
    for (phase, status), count in sums.counts.items():
        phases[phase] += count
        statuses[status] += count
    return {
        "phases": dict(phases),
        "statuses": dict(statuses),
        "amounts": sums.amounts,
    }


def _require_phase(engine: Engine, name: str, phase: str | None) -> None:
    names = [each.name for each in engine.app.workflow(name).phases]
    older = (each.name for w in engine.app.tables.values() if w.name == name for each in w.phases)
    if phase and phase not in {*older, "initial"}:
        raise Invalid("unknown_phase", f"There is no phase {phase!r}, only {', '.join(names)}.")


def _submission(engine: Engine, name: str, new: NewCase, actor: str) -> Submission:
    workflow = engine.app.workflow(name)
    workflow.refuse_unknown_fields(new.input)
    try:
        given = workflow.input.model_validate_json(to_json(new.input))
    except ValidationError as error:
        raise wire.invalid(error) from None
    return engine.submission(workflow, new.id, given, actor)


def _view(case: Case) -> dict[str, Any]:
    state = case.workflow.state
    stored = {"input": case.fields["input"]}
    stored["state"] = case.fields.get("state") or (state.initial if state else "null")
    try:
        return view(case) | {name: msgspec.json.decode(text) for name, text in stored.items()}
    except msgspec.DecodeError:  # it is parked as unreadable, and must still be seen
        return view(case) | dict.fromkeys(stored)


def _id_taken(submission: Submission) -> Conflict:
    message = f"There is already {submission.workflow} {submission.id!r}, with other content."
    return Conflict("id_taken", message)


def _ms(moment: datetime | None) -> int | None:
    return int(moment.timestamp() * 1000) if moment else None
