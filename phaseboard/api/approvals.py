"""Routes for the calls that wait for a person."""

from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import Field

from phaseboard.api.access import allowed
from phaseboard.api.wire import Body, Filter, JsonResponse, Routes, engine_of
from phaseboard.blackboard.records import CaseKey
from phaseboard.client import answers
from phaseboard.contracts.events import Choice
from phaseboard.engine import approvals
from phaseboard.engine.access import Caller

router = Routes("people")


class Decided(Body):
    decision: Choice
    note: str | None = Field(None, max_length=2000)
    arguments: dict[str, Any] | None = Field(None, description="Arguments to change.")


@router.get("/approvals", response_model=answers.Approvals)
async def list_approvals(
    request: Request,
    caller: Annotated[Caller, allowed(approvals.list_approvals)],
    case_id: Filter = None,
    workflow: Filter = None,
    cursor: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    """The open ones, oldest first. `workflow` is that of `case_id`: by default the App's first."""
    engine = engine_of(request)
    key = CaseKey(workflow or engine.app.first_workflow, case_id).text if case_id else None
    page = await approvals.list_approvals(engine, caller, key, skip=cursor)
    return JsonResponse(answers.Approvals(approvals=page.items, next=page.next))


@router.post("/approvals/{id:text}", response_model=answers.DecidedApproval)
async def decide(
    request: Request, caller: Annotated[Caller, allowed(approvals.decide)], id: str, given: Decided
) -> Response:
    decided = await approvals.decide(
        engine_of(request), caller, id, given.decision, given.note, given.arguments
    )
    return JsonResponse(decided)
