"""Routes for drafts and questions."""

from typing import Annotated

from fastapi import Request, Response

from phaseboard import client
from phaseboard.ext.api import JsonResponse, Routes, WaitSeconds, allowed, engine_of
from phaseboard.ext.cases import Caller
from phaseboard.shop.assistant import operations
from phaseboard.shop.assistant.operations import NewDraft, NewQuestion

assistant_routes = Routes("assistant")


@assistant_routes.post("/drafts", status_code=202, response_model=client.Draft)
async def submit_draft(
    request: Request,
    caller: Annotated[Caller, allowed(operations.submit_draft)],
    new: NewDraft,
    wait: WaitSeconds = 0,
) -> Response:
    draft, is_new = await operations.submit_draft(engine_of(request), caller, new, wait)
    return JsonResponse(draft, 202 if is_new else 200)


@assistant_routes.get("/drafts/{id:text}", response_model=client.Draft)
async def get_draft(
    request: Request,
    caller: Annotated[Caller, allowed(operations.get_draft)],
    id: str,
    wait: WaitSeconds = 0,
) -> Response:
    return JsonResponse(await operations.get_draft(engine_of(request), caller, id, wait))


@assistant_routes.post("/questions", status_code=202, response_model=client.Question)
async def ask_question(
    request: Request,
    caller: Annotated[Caller, allowed(operations.ask_question)],
    new: NewQuestion,
    wait: WaitSeconds = 30,
) -> Response:
    question, is_new = await operations.ask_question(engine_of(request), caller, new, wait)
    return JsonResponse(question, 202 if is_new else 200)


@assistant_routes.get("/questions/{id:text}", response_model=client.Question)
async def get_question(
    request: Request,
    caller: Annotated[Caller, allowed(operations.get_question)],
    id: str,
    wait: WaitSeconds = 0,
) -> Response:
    return JsonResponse(await operations.get_question(engine_of(request), caller, id, wait))
