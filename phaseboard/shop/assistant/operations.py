"""Drafts and questions, which are cases like any other.

Their modules are imported on first use, so that a shop without a model never loads them.
"""

import asyncio
import secrets
from typing import Any

from pydantic import Field, ValidationError

from phaseboard import Case, Conflict, Invalid, Workflow, client
from phaseboard.ext.api import Body
from phaseboard.ext.cases import (
    READ,
    SUBMIT,
    Caller,
    Engine,
    operation,
    progress_answer,
    submit_case,
)
from phaseboard.ext.values import as_invalid
from phaseboard.shop.orders.model import Address, Customer, Id, Payment
from phaseboard.shop.orders.money import Currency
from phaseboard.shop.settings import ShopSettings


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


@operation(SUBMIT)
async def submit_draft(
    engine: Engine, caller: Caller, new: NewDraft, wait_seconds: float = 0
) -> tuple[client.Draft, bool]:
    """The draft, and whether it is new."""
    from phaseboard.shop.assistant.drafts import DRAFT
    from phaseboard.shop.assistant.mail import read_email

    given = new.model_dump(exclude={"id", "email"}, exclude_none=True)
    if (new.text is None) == (new.email is None):
        raise Invalid("invalid_request", "Send either `text` or `email`.")
    if new.email is not None:
        given = await asyncio.to_thread(read_email, new.email.encode()) | given
    case, is_new = await _submit(engine, caller, DRAFT, new.id, given, wait_seconds)
    return _draft_answer(case), is_new


@operation(READ)
async def get_draft(
    engine: Engine, caller: Caller, id: str, wait_seconds: float = 0
) -> client.Draft:
    return _draft_answer(await engine.case("draft", id, wait_seconds))


@operation(SUBMIT)
async def ask_question(
    engine: Engine, caller: Caller, new: NewQuestion, wait_seconds: float = 0
) -> tuple[client.Question, bool]:
    """The question, and whether it is new."""
    from phaseboard.shop.assistant.questions import QUESTION

    given = new.model_dump(exclude={"id"})
    case, is_new = await _submit(engine, caller, QUESTION, new.id, given, wait_seconds)
    return _question_answer(case), is_new


@operation(READ)
async def get_question(
    engine: Engine, caller: Caller, id: str, wait_seconds: float = 0
) -> client.Question:
    return _question_answer(await engine.case("question", id, wait_seconds))


async def _submit(
    engine: Engine,
    caller: Caller,
    workflow: Workflow[Any],
    id: str,
    given: object,
    wait_seconds: float,
) -> tuple[Case, bool]:
    if not engine.use(ShopSettings).model:
        message = f"A {workflow.name} needs a model. Start with PHASEBOARD_MODEL set."
        raise Conflict("no_model", message)
    try:
        checked = workflow.input.model_validate(given)
    except ValidationError as error:
        raise as_invalid(error) from None
    new = engine.submission(workflow, id, checked, caller.name)
    return await submit_case(engine, caller, new, wait_seconds)


def _draft_answer(case: Case) -> client.Draft:
    results = case.results
    draft, placed = results.get("reading"), results.get("placing")
    return {
        **progress_answer(case),
        "lines": [line.model_dump() for line in draft.lines] if draft else None,
        "confidence": draft.confidence if draft else None,
        "doubts": draft.doubts if draft else [],
        "order_id": placed.order_id if placed else None,
    }


def _question_answer(case: Case) -> client.Question:
    from phaseboard.shop.assistant.questions import answer_of

    answer = answer_of(case)
    return {
        **progress_answer(case),
        "answer": answer.answer if answer else None,
        "source": answer.source if answer else None,
    }
