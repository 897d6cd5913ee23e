"""A claim is approved, booked in the App's table, and waits for the next payout."""

from decimal import Decimal

from pydantic import BaseModel, Field

from phaseboard import PARK, Call, Case, Database, Final, Phase, Tools, Wait, Workflow, tool
from phaseboard.ext.settings import Settings
from phaseboard.ext.sql import insert_new

from .tables import ClaimRow, claims


class ExpenseSettings(Settings):
    claim_limit_cents: int = Field(10_000, ge=0)


class Claim(BaseModel):
    employee: str
    iban: str
    cents: int = Field(gt=0, le=10**9)


class Amount(BaseModel):
    cents: int


@tool(idempotent=True)
def approve_claim(amount: Amount) -> Amount:
    return amount


@approve_claim.authority_gate
def within_limit(amount: Amount, call: Call[Amount]) -> bool:
    """The claim is above the limit."""
    return amount.cents <= call.use(ExpenseSettings).claim_limit_cents


@tool(local=True)
async def book_claim(amount: Amount, call: Call[Amount]) -> None:
    row = ClaimRow(call.case.key, amount.cents, call.case.input.iban)
    await call.use(Database).write(insert_new, claims, [row])


@book_claim.check_gate
def as_approved(amount: Amount, call: Call[Amount]) -> Amount:
    return call.case.result(Amount)


CLAIM = Workflow(
    "claim",
    input=Claim,
    labels=lambda claim: {"employee": [claim.employee]},
    amount=lambda case: (Decimal(case.result(Amount).cents).scaleb(-2), "EUR"),
    phases=[
        Phase(
            "approving",
            tools=[approve_claim],
            result=Amount,
            edges=["paying"],
            undo="rejected",
            on_error=PARK,
        ),
        Phase("paying", tools=[book_claim], edges=["paid"], on_error=PARK),
        Final("paid"),
        Final("rejected"),
    ],
)


async def approve(case: Case[Claim], tools: Tools) -> Amount:
    return await tools.call(approve_claim, Amount(cents=case.input.cents))


async def pay(case: Case[Claim], tools: Tools) -> None:
    await tools.call(book_claim, case.result(Amount))
    if not case.signal("paid_out"):
        raise Wait("payout")
