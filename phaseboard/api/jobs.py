"""The route that shows how the jobs stand."""

from typing import Annotated

from fastapi import Request, Response

from phaseboard.api.access import allowed
from phaseboard.api.wire import JsonResponse, Routes, engine_of
from phaseboard.client.job_answers import JobOverview
from phaseboard.engine.access import Caller
from phaseboard.jobs import overview

router = Routes("jobs")


@router.get("/jobs", response_model=JobOverview)
async def job_overview(
    request: Request, caller: Annotated[Caller, allowed(overview.job_overview)]
) -> Response:
    return JsonResponse(await overview.job_overview(engine_of(request), caller))
