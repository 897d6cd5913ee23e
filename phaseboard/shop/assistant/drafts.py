"""An order in free text becomes a draft and, once confirmed, an order like any other."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, TypedDict

import sqlalchemy as sa
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
)
from pydantic.json_schema import SkipJsonSchema

from phaseboard import (
    PARK,
    Call,
    Case,
    Evidence,
    Final,
    Gateway,
    Invalid,
    Limits,
    ModelAgent,
    Phase,
    Prompt,
    Refused,
    Tools,
    Undo,
    Verdict,
    Workflow,
    tool,
)
from phaseboard.ext.cases import CaseRow, Engine, cases
from phaseboard.ext.masking import without_cards, without_personal_data
from phaseboard.ext.sql import load
from phaseboard.shop.assistant import wording
from phaseboard.shop.inventory.catalog import load_products
from phaseboard.shop.inventory.tables import ProductRow, products
from phaseboard.shop.orders.model import (
    MAX_QUANTITY,
    Address,
    Customer,
    Order,
    Payment,
    Sku,
    explain,
)
from phaseboard.shop.orders.money import Currency
from phaseboard.shop.orders.views import submission
from phaseboard.shop.orders.workflow import customer_label
from phaseboard.shop.settings import ShopSettings

MAX_TEXT_LENGTH = 20_000
MAX_ITEMS = 200
DOUBTFUL = 0.5

# Customers do write their card's number in an email, and none may be stored.
CustomerText = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT_LENGTH),
    AfterValidator(without_cards),
]


class DraftRequest(BaseModel):
    """All but the lines comes from the submitter, so a model has no say in it."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    text: CustomerText
    payment: Payment
    currency: Currency | None = Field(None, description="That of the products, if left out.")
    customer: Customer | None = None
    ship_to: Address | None = None


class Item(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sku: Sku
    quantity: int = Field(strict=True, gt=0, le=MAX_QUANTITY)


class Items(BaseModel):
    lines: list[Item] = Field(max_length=MAX_ITEMS)


class Draft(Items):
    # 1 if plain code reads the text as the model does, and 0 if no model gave a draft.
    confidence: SkipJsonSchema[float] = 1
    doubts: SkipJsonSchema[list[str]] = []


class Placed(BaseModel):
    order_id: str


class _Candidate(TypedDict):
    name: str
    currency: str


def as_order(draft_id: str, request: DraftRequest, lines: list[Item], currency: str) -> Order:
    """Its lines state no price, so they take the catalog's."""
    stated = request.model_dump(exclude={"text"})
    made = {"id": f"draft-{draft_id}", "currency": currency, "lines": [dict(x) for x in lines]}
    try:
        return Order.model_validate(stated | made)
    except ValidationError as error:
        raise Invalid("invalid_draft", explain(error)) from None


def reader(gateway: Gateway) -> Callable[[Case[DraftRequest], Tools], Awaitable[Draft]]:
    model = ModelAgent(
        gateway,
        Prompt.load(Path(__file__).with_name("draft.toml")),
        view=_view,
        verify=[fits_the_text],
        min_confidence=0,  # doubt is put to a person in the next phase, with the draft
        otherwise=_by_rules,
        limits=Limits(steps=3),
    )

    async def read(case: Case[DraftRequest], tools: Tools) -> Draft:
        draft: Draft = await model(case, tools)
        doubts = _doubts(draft, await _reading(case, tools))
        if draft.confidence == 0:
            doubts.insert(0, "No model gave a draft that passes, so plain rules made this one.")
        return draft.model_copy(update={"doubts": doubts})

    return read


async def fits_the_text(draft: Draft, evidence: Evidence) -> str | float:
    known = await _candidates(evidence.case, evidence.tools)
    reading = await _reading(evidence.case, evidence.tools)
    skus = [line.sku for line in draft.lines]
    for line in draft.lines:
        if line.sku not in known:
            return f"{line.sku} is not one of the products that the text names."
        if skus.count(line.sku) > 1:
            return f"{line.sku} must be on one line only."
        if line.quantity not in reading.quantities:
            return f"The text does not ask for {line.quantity} of {line.sku}."
    if len({known[sku]["currency"] for sku in skus}) > 1:
        return "These products are priced in different currencies."
    if not reading.doubts and (differing := _differing(draft, reading)):
        return f"The text plainly says otherwise about {', '.join(differing)}."
    return DOUBTFUL if _doubts(draft, reading) else 1.0


@tool(idempotent=True)
async def place_order(items: Items, call: Call[Items]) -> Placed:
    """Hand the draft to the shop's intake."""
    case, engine = call.case, call.use(Engine)
    if not items.lines:
        raise Refused("no_order", "The draft was confirmed with no lines, so nothing was ordered.")
    order = as_order(case.id, case.input, items.lines, (await _products(call))[0].currency)
    # The order keeps the draft's submitter, who may therefore not approve it.
    [row] = await engine.read(load, CaseRow, cases.c.key, [case.key])
    if await engine.submit([submission(engine, order, row.submitted_by)]) == ["conflict"]:
        raise Refused("id_taken", f"There is already an order {order.id}, with other content.")
    return Placed(order_id=order.id)


@place_order.state_gate
async def in_the_catalog(items: Items, call: Call[Items]) -> Verdict:
    found = await _products(call)
    if unknown := {line.sku for line in items.lines} - {row.sku for row in found}:
        return f"The catalog has no {min(unknown)}."
    currencies = {row.currency for row in found} | {call.case.input.currency}
    return len(currencies - {None}) <= 1 or "An order's products must all be in its currency."


@place_order.authority_gate
async def confirmed(items: Items, call: Call[Items]) -> Verdict:
    draft = call.case.result(Draft)
    if call.use(ShopSettings).drafts == "auto" and draft.confidence == 1:
        return True
    names = {row.sku: row.name for row in await _products(call)}
    lines = ", ".join(f"{line.quantity} x {names[line.sku]}" for line in items.lines)
    return " ".join([*draft.doubts, f"Does the customer's text order {lines or 'nothing'}?"])


async def place(case: Case[DraftRequest], tools: Tools) -> Placed:
    try:
        return await tools.call(place_order, Items(lines=case.result(Draft).lines))
    except Refused as refusal:
        if refusal.code == "no_order":
            raise Undo(refusal.code, refusal.message) from None
        raise


DRAFT = Workflow(
    "draft",
    input=DraftRequest,
    labels=lambda request: customer_label(request.customer),
    phases=[
        Phase("reading", result=Draft, edges=["placing"], undo="discarded", on_error=PARK),
        # It has no undo, so that a cancel cannot race the order. Rejecting discards a draft.
        Phase(
            "placing", tools=[place_order], result=Placed, edges=["placed"], on_error="discarded"
        ),
        Final("placed"),
        Final("discarded", failed=True),
    ],
)


async def _view(case: Case[DraftRequest], tools: Tools) -> object:
    known = await _candidates(case, tools)
    return {"products": {sku: row["name"] for sku, row in known.items()}, "text": case.input.text}


async def _by_rules(case: Case[DraftRequest], tools: Tools) -> Draft:
    known, found = await _candidates(case, tools), (await _reading(case, tools)).lines
    lines = [Item(sku=sku, quantity=n) for sku, n in found.items() if 0 < n <= MAX_QUANTITY]
    mixed = len({known[line.sku]["currency"] for line in lines}) > 1
    return Draft(lines=[] if mixed else lines, confidence=0)


def _doubts(draft: Draft, reading: wording.Reading) -> list[str]:
    if not draft.lines:
        return ["No order was found in the text.", *reading.doubts]
    differing = _differing(draft, reading)
    disagreement = f"Plain rules read the text differently on {', '.join(differing)}."
    return [disagreement] * bool(differing) + reading.doubts


def _differing(draft: Draft, reading: wording.Reading) -> list[str]:
    drafted = {(line.sku, line.quantity) for line in draft.lines}
    return sorted({sku for sku, _ in drafted ^ set(reading.lines.items())})


async def _reading(case: Case[DraftRequest], tools: Tools) -> wording.Reading:
    names = {sku: row["name"] for sku, row in (await _candidates(case, tools)).items()}
    # The digits of a phone number or an address are no quantities.
    text = without_personal_data(case.input.model_dump(mode="json"), "text")
    return await asyncio.to_thread(wording.read, text, names)


async def _candidates(case: Case[DraftRequest], tools: Tools) -> dict[str, _Candidate]:
    """Chosen once, so that the model and the checks go by the same products."""
    request = case.input

    def choose(conn: sa.Connection) -> dict[str, _Candidate]:
        query = sa.select(products.c.sku, products.c.name)
        if request.currency:
            query = query.where(products.c.currency == request.currency)
        skus = wording.candidates(request.text, conn.execute(query))
        found = sorted(load_products(conn, skus), key=lambda row: row.sku)
        return {row.sku: {"name": row.name, "currency": row.currency} for row in found}

    return await tools.remember("candidates", lambda: tools.use(Engine).read(choose))


async def _products(call: Call[Items]) -> list[ProductRow]:
    skus = [line.sku for line in call.args.lines]
    return await call.use(Engine).read(load_products, skus)
