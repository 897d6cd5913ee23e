"""Routes for the cases of any workflow."""

from datetime import datetime
from typing import Annotated, Any

import fastapi
from fastapi import Query, Request, Response
from pydantic import AwareDatetime, Field, StrictBool

from phaseboard.api.access import allowed
from phaseboard.api.wire import (
    BATCH_LIMIT,
    Body,
    Filter,
    JsonResponse,
    Paging,
    Routes,
    WaitSeconds,
    engine_of,
)
from phaseboard.blackboard.queries import Search
from phaseboard.blackboard.records import Submission
from phaseboard.client import answers
from phaseboard.contracts.statuses import Status
from phaseboard.engine import cases, interventions
from phaseboard.engine.access import Caller
from phaseboard.engine.cases import case_answer

router = Routes("cases")
CASES = "/workflows/{name:text}/cases"
CASE = CASES + "/{id:text}"


class NewCase(Body):
    id: str = Field(coerce_numbers_to_str=True)
    input: Any


class NewCases(Body):
    cases: list[Any] = Field(max_length=BATCH_LIMIT, description="Each is {id, input}.")


class Signal(Body):
    name: str
    payload: Any = Field(True, description="What the agent finds in `case.signal(name)`.")


class RetryOptions(Body):
    repeat_calls: StrictBool = Field(False, description="A new run repeats the calls that stand.")


class Note(Body):
    note: str | None = Field(None, max_length=2000)


class Resolution(Note):
    """What an approver found out about a call whose outcome is unknown."""

    happened: StrictBool
    output: Any = Field(None, description="What the tool would have returned, if it happened.")
    key: str | None = Field(
        None, description="The call's key. It is needed if several are unknown."
    )


# Bodies that may be left out.
Retry = Annotated[RetryOptions, fastapi.Body(default_factory=RetryOptions)]
Remark = Annotated[Note, fastapi.Body(default_factory=Note)]


class CaseFilters(Paging):
    """The query parameters that find cases. Derive from it to name your workflow's labels."""

    phase: Filter = None
    status: Status | None = None
    q: Filter = Field(None, description="The start of an id.")
    reason: Filter = Field(None, description="A reason's code.")
    since: AwareDatetime | None = None
    before: AwareDatetime | None = None

    def search(self, workflow: str, labels: dict[str, str]) -> Search:
        """What to hand to `list_cases`."""
        return Search(
            workflow,
            phase=self.phase,
            status=self.status,
            labels=labels,
            id_prefix=self.q,
            reason=self.reason,
            since_ms=_ms(self.since),
            before_ms=_ms(self.before),
            cursor=self.cursor,
            limit=self.limit,
        )


class LabelFilters(CaseFilters):
    label: list[Annotated[str, Field(pattern=r"^[^\x00:]+:[^\x00]+$")]] = Field([], max_length=10)


@router.post(CASES, status_code=202, response_model=answers.Case)
async def submit_case(
    request: Request,
    caller: Annotated[Caller, allowed(cases.submit_case)],
    name: str,
    new: NewCase,
    wait: WaitSeconds = 0,
) -> Response:
    engine = engine_of(request)
    submission = cases.submission_from_json(engine, caller, name, new.id, new.input)
    case, is_new = await cases.submit_case(engine, caller, submission, wait)
    return JsonResponse(case_answer(case), 202 if is_new else 200)


@router.post(CASES + "/batch", response_model=answers.Outcomes)
async def submit_cases(
    request: Request,
    caller: Annotated[Caller, allowed(cases.submit_cases)],
    name: str,
    batch: NewCases,
) -> Response:
    engine = engine_of(request)
    engine.app.workflow(name)

    def check(given: Any) -> Submission:
        new = NewCase.model_validate(given)
        return cases.submission_from_json(engine, caller, name, new.id, new.input)

    results = await cases.submit_cases(engine, caller, batch.cases, check)
    return JsonResponse(answers.Outcomes(results=results))


@router.get(CASES, response_model=answers.Cases)
async def list_cases(
    request: Request,
    caller: Annotated[Caller, allowed(cases.list_cases)],
    name: str,
    filters: Annotated[LabelFilters, Query()],
) -> Response:
    labels = dict(label.split(":", 1) for label in filters.label)
    page = await cases.list_cases(engine_of(request), caller, filters.search(name, labels))
    return JsonResponse(answers.Cases(cases=list(map(case_answer, page.items)), next=page.next))


@router.get(CASE, response_model=answers.Case)
async def get_case(
    request: Request,
    caller: Annotated[Caller, allowed(cases.get_case)],
    name: str,
    id: str,
    wait: WaitSeconds = 0,
) -> Response:
    return JsonResponse(
        case_answer(await cases.get_case(engine_of(request), caller, name, id, wait))
    )


@router.get(CASE + "/events", response_model=answers.Events)
async def case_events(
    request: Request,
    caller: Annotated[Caller, allowed(cases.case_events)],
    name: str,
    id: str,
    cursor: Filter = None,
) -> Response:
    page = await cases.case_events(engine_of(request), caller, name, id, cursor)
    return JsonResponse(answers.Events(events=page.items, next=page.next))


@router.post(CASE + "/cancel", status_code=202, response_model=answers.Case)
async def cancel_case(
    request: Request,
    caller: Annotated[Caller, allowed(interventions.cancel_case)],
    name: str,
    id: str,
) -> Response:
    case = await interventions.cancel_case(engine_of(request), caller, name, id)
    return JsonResponse(case_answer(case), 202)


@router.post(CASE + "/retry", status_code=202, response_model=answers.Case)
async def retry_case(
    request: Request,
    caller: Annotated[Caller, allowed(interventions.retry_case)],
    name: str,
    id: str,
    retry: Retry,
) -> Response:
    case = await interventions.retry_case(engine_of(request), caller, name, id, retry.repeat_calls)
    return JsonResponse(case_answer(case), 202)


@router.post(CASE + "/resolve", status_code=202, response_model=answers.Case)
async def resolve_case(
    request: Request,
    caller: Annotated[Caller, allowed(interventions.resolve_case)],
    name: str,
    id: str,
    said: Resolution,
) -> Response:
    case = await interventions.resolve_case(engine_of(request), caller, name, id, **dict(said))
    return JsonResponse(case_answer(case), 202)


@router.post(CASE + "/end", status_code=202, response_model=answers.Case)
async def end_case(
    request: Request,
    caller: Annotated[Caller, allowed(interventions.end_case)],
    name: str,
    id: str,
    remark: Remark,
) -> Response:
    case = await interventions.end_case(engine_of(request), caller, name, id, remark.note)
    return JsonResponse(case_answer(case), 202)


@router.post(CASE + "/signals", status_code=202, response_model=answers.Case)
async def signal_case(
    request: Request,
    caller: Annotated[Caller, allowed(interventions.signal_case)],
    name: str,
    id: str,
    signal: Signal,
) -> Response:
    case = await interventions.signal_case(
        engine_of(request), caller, name, id, signal.name, signal.payload
    )
    return JsonResponse(case_answer(case), 202)


@router.get("/workflows/{name:text}/summary", response_model=answers.Summary)
async def workflow_summary(
    request: Request, caller: Annotated[Caller, allowed(cases.summarize)], name: str
) -> Response:
    return JsonResponse(await cases.summarize(engine_of(request), caller, name))


def _ms(moment: datetime | None) -> int | None:
    return int(moment.timestamp() * 1000) if moment else None
