"""A question about an order is answered in the record's own sentences. A model chooses which."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from phaseboard import (
    PARK,
    Call,
    Case,
    Edge,
    Evidence,
    Final,
    Gateway,
    Limits,
    ModelAgent,
    Phase,
    Prompt,
    Tools,
    Verdict,
    Workflow,
    client,
    tool,
)
from phaseboard.ext.cases import Engine
from phaseboard.ext.sql import load
from phaseboard.shop.assistant.drafts import CustomerText
from phaseboard.shop.fulfillment.tables import ShipmentRow, shipments
from phaseboard.shop.inventory.catalog import product_names
from phaseboard.shop.orders.model import Customer, Id, Order
from phaseboard.shop.orders.views import view
from phaseboard.shop.orders.workflow import ORDER, customer_label

LISTED = 20
UNKNOWN = "The record does not say."

# Prose cannot be checked for what it implies, so a model adds only words that state nothing.
_COURTESY = re.compile(
    r"\b(?:hello|hi|(?:thanks|thank you)(?: for (?:asking|your (?:message|patience|question)))?"
    r"|(?:i am |we are )?sorry)\b|[ ,.!]"
)
_STATES = {"confirmation": "has shipped", "cancelled": "was cancelled", "failed": "was not filled"}
# Other causes, such as a block on the customer, are for the shop to tell or to keep.
_CAUSES = {
    "out_of_stock": "Something in it was out of stock.",
    "declined": "The card was declined.",
}


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    order_id: Id
    text: CustomerText
    customer: Customer | None = Field(
        None, description="Who asks, by id or email. Another's order is then treated as unknown."
    )


class ThisQuestion(BaseModel):
    pass


class Record(BaseModel):
    found: bool
    sentences: list[str]


class Answer(BaseModel):
    answer: str = Field(max_length=10_000)
    source: SkipJsonSchema[Literal["model", "record"]] = "model"


@tool(read_only=True)
async def read_order(_: ThisQuestion, call: Call[ThisQuestion]) -> Record:
    """What a customer may be told of the order in question."""
    question: Question = call.case.input
    engine = call.use(Engine)
    found = await engine.cases(ORDER.name, [question.order_id])
    if not (found and _may_see(question.customer, found[0].input)):
        return Record(found=False, sentences=[f"No order {question.order_id} was found."])
    shown, lines = await view(engine, found[0]), found[0].input.lines
    parcels = await engine.read(load, ShipmentRow, shipments.c.order_id, [question.order_id])
    names = await engine.read(product_names, [line.sku for line in lines[:LISTED]])
    items = [f"{line.quantity} x {names.get(line.sku) or line.sku}" for line in lines[:LISTED]]
    items += [f"{len(lines) - LISTED} more lines"] * (len(lines) > LISTED)
    return Record(found=True, sentences=_sentences(found[0], shown, ", ".join(items), parcels))


async def look_up(case: Case[Question], tools: Tools) -> Record:
    return await tools.call(read_order, ThisQuestion())


def only_the_record(answer: Answer, evidence: Evidence) -> Verdict:
    """Answer with whole sentences of the record, word for word, and state nothing else."""
    sentences = [*evidence.case.result(Record).sentences, UNKNOWN]
    rest, quoted = re.subn("|".join(map(re.escape, sentences)), " ", answer.answer)
    return bool(quoted) and not _COURTESY.sub("", " ".join(rest.lower().split()))


def plain_answer(case: Case[Question], _: object = None) -> Answer:
    return Answer(answer=" ".join(case.result(Record).sentences), source="record")


def answerer(gateway: Gateway) -> ModelAgent:
    return ModelAgent(
        gateway,
        Prompt.load(Path(__file__).with_name("question.toml")),
        view=lambda case, _: {"record": case.result(Record).sentences, "question": case.input.text},
        verify=[only_the_record],
        otherwise=plain_answer,
        limits=Limits(steps=2),
    )


QUESTION = Workflow(
    "question",
    input=Question,
    labels=lambda question: customer_label(question.customer),
    phases=[
        Phase(
            "looking_up",
            tools=[read_order],
            result=Record,
            edges=[Edge("answering", when=lambda record: record.found), "unknown_order"],
            on_error=PARK,
        ),
        Phase("answering", result=Answer, edges=["answered"], on_error=PARK),
        Final("answered"),
        Final("unknown_order"),
    ],
)


def answer_of(case: Case[Question]) -> Answer | None:
    if case.current_phase == "unknown_order":
        return plain_answer(case)
    return case.result(Answer) if case.current_phase == "answered" else None


def _may_see(asker: Customer | None, order: Order) -> bool:
    owner = order.customer or Customer()
    if asker is None:
        return True
    if asker.id and owner.id:
        return asker.id == owner.id
    return bool(asker.email and owner.email and asker.email.lower() == owner.email.lower())


def _sentences(
    order: Case, shown: client.Order, items: str, parcels: list[ShipmentRow]
) -> list[str]:
    ended = _STATES.get(order.current_phase)
    stopping = order.current_phase in ("payment_reversal", "stock_release")
    stopping |= bool(order.cancel_requested)
    state = "is being stopped" if stopping else "has not shipped yet"
    currency, payment = shown["currency"], shown["payment"]
    said = [
        f"Order {order.id} {ended or ('has partly shipped' if parcels else state)}.",
        order.current_phase == "failed" and order.reason and _CAUSES.get(order.reason.code),
        f"It is for {items}.",
        shown["total"] and f"Its total is {shown['total']} {currency}.",
        not (ended or stopping)
        and shown["dispatch_date"]
        and f"Its planned day of dispatch is {shown['dispatch_date']}.",
    ]
    if payment and payment["method"] == "card":
        charged, refunded = (
            f"{payment['charged']} {currency}",
            f"{payment['refunded']} {currency}",
        )
        said.append(f"The card was charged {charged}, of which {refunded} was refunded.")
    for parcel in parcels[:LISTED]:
        tracking = parcel.tracking and f", with the tracking number {parcel.tracking}"
        said.append(parcel.carrier and f"A parcel went by {parcel.carrier}{tracking or ''}.")
    return [sentence for sentence in said if isinstance(sentence, str) and sentence]
