"""Routes for the shop's uses of a model. Drafts and questions are cases like any other."""

import asyncio
import secrets
from typing import Any

from fastapi import Request, Response
from pydantic import BaseModel, Field, ValidationError

from phaseboard.api import wire
from phaseboard.api.wire import Body, JsonResponse, WaitSeconds, engine_of
from phaseboard.contracts.errors import Conflict, Invalid
from phaseboard.contracts.rules import as_invalid
from phaseboard.engine import cases
from phaseboard.engine.access import Caller
from phaseboard.engine.cases import progress_answer
from phaseboard.phases.case import Case
from phaseboard.shop.access import Reader, Submitter
from phaseboard.shop.orders.model import Address, Customer, Id, Payment
from phaseboard.shop.orders.money import Currency

router = wire.Routes("assistant")


class NewDraft(Body):
    id: Id
    text: str | None = Field(None, description="The customer's own words.")
    email: str | None = Field(None, description="A whole email with its headers, instead.")
    payment: Payment
    currency: Currency | None = None
    customer: Customer | None = None
    ship_to: Address | None = None


class NewQuestion(Body):
    id: Id = Field(default_factory=lambda: secrets.token_hex(8))
    order_id: Id
    text: str
    customer: Customer | None = None


@router.post("/drafts", status_code=202)
async def submit_draft(
    request: Request, caller: Submitter, new: NewDraft, wait: WaitSeconds = 0
) -> Response:
    given = new.model_dump(exclude={"id", "email"}, exclude_none=True)
    if (new.text is None) == (new.email is None):
        raise Invalid("invalid_request", "Send either `text` or `email`.")
    if new.email is not None:
        from phaseboard.shop.assistant.mail import read_email

        given = await asyncio.to_thread(read_email, new.email.encode()) | given
    case, status = await _submit(request, "draft", new.id, given, caller, wait)
    return JsonResponse(_draft(case), status)


@router.get("/drafts/{id:text}")
async def get_draft(request: Request, _: Reader, id: str, wait: WaitSeconds = 0) -> Response:
    return JsonResponse(_draft(await engine_of(request).case("draft", id, wait)))


@router.post("/questions", status_code=202)
async def ask_question(
    request: Request, caller: Submitter, new: NewQuestion, wait: WaitSeconds = 30
) -> Response:
    given = new.model_dump(exclude={"id"})
    case, status = await _submit(request, "question", new.id, given, caller, wait)
    return JsonResponse(_question(case), status)


@router.get("/questions/{id:text}")
async def get_question(request: Request, _: Reader, id: str, wait: WaitSeconds = 0) -> Response:
    return JsonResponse(_question(await engine_of(request).case("question", id, wait)))


async def _submit(
    request: Request, name: str, id: str, given: dict[str, Any], caller: Caller, wait: float
) -> tuple[Case, int]:
    engine = engine_of(request)
    if (workflow := engine.app.workflows.get(name)) is None:
        raise Conflict("no_model", f"A {name} needs a model. Start with PHASEBOARD_MODEL set.")
    try:
        checked: BaseModel = workflow.input.model_validate(given)
    except ValidationError as error:
        raise as_invalid(error) from None
    new = engine.submission(workflow, id, checked, caller.name)
    case, is_new = await cases.submit_case(engine, caller, new, wait)
    return case, 202 if is_new else 200


def _draft(case: Case) -> dict[str, Any]:
    shown: dict[str, Any] = {"lines": None, "confidence": None, "doubts": [], "order_id": None}
    for result in case.results.values():
        shown |= result.model_dump(mode="json")
    return dict(progress_answer(case)) | shown


def _question(case: Case) -> dict[str, Any]:
    from phaseboard.shop.assistant.questions import answer_of

    answer = answer_of(case)
    return dict(progress_answer(case)) | (
        answer.model_dump() if answer else {"answer": None, "source": None}
    )
