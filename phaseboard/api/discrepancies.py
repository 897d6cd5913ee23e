"""Routes for what the ledger of calls has found for a person to look at."""

from typing import Annotated

from fastapi import Query, Request, Response

from phaseboard.api.access import allowed
from phaseboard.api.cases import Remark
from phaseboard.api.wire import JsonResponse, Routes, engine_of
from phaseboard.blackboard.records import timestamp
from phaseboard.client import answers
from phaseboard.engine import calls
from phaseboard.engine.access import Caller

router = Routes("people")


@router.get("/discrepancies", response_model=answers.Discrepancies)
async def list_discrepancies(
    request: Request,
    caller: Annotated[Caller, allowed(calls.list_discrepancies)],
    cursor: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    """The open ones, oldest first."""
    page = await calls.list_discrepancies(engine_of(request), caller, skip=cursor)
    shown = list(map(_answer, page.items))
    return JsonResponse(answers.Discrepancies(discrepancies=shown, next=page.next))


@router.post("/discrepancies/{id:text}/dismiss", response_model=answers.Discrepancy)
async def dismiss_discrepancy(
    request: Request,
    caller: Annotated[Caller, allowed(calls.dismiss_discrepancy)],
    id: str,
    remark: Remark,
) -> Response:
    dismissed = await calls.dismiss_discrepancy(engine_of(request), caller, id, remark.note)
    return JsonResponse(_answer(dismissed))


def _answer(found: calls.OpenDiscrepancy) -> answers.Discrepancy:
    return {
        "id": found.id,
        "workflow": found.workflow,
        "case_id": found.case_id,
        "tool": found.tool,
        "key": found.key,
        "code": found.code,
        "message": found.message,
        "found_at": timestamp(found.at_ms),
    }
