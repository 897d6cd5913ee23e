"""The workflows after a sale: a refund, a return, and cancelling the unshipped rest."""

from decimal import Decimal

from pydantic import BaseModel

from phaseboard import PARK, Case, Final, Phase, Workflow
from phaseboard.ext.values import from_minor
from phaseboard.shop.orders.brief import Method


class Credit(BaseModel):
    """What an order's customer gets back, as worked out under that order's lock."""

    order_id: str
    order_run: int
    method: Method
    currency: str
    amount_minor: int
    # The order's other credits at that moment. The approval limit is on the sum.
    earlier_minor: int
    lines: dict[str, int]
    restock: bool = False
    reason: str | None = None


class Refunded(BaseModel):
    amount_minor: int


class Restocked(BaseModel):
    units: int


def _amount(case: Case[Credit]) -> tuple[Decimal, str]:
    return from_minor(case.input.amount_minor, case.input.currency), case.input.currency


def _goods(name: str, tool: str, then: str) -> Phase:
    return Phase(name, tools=[tool], result=Restocked, edges=[then], on_error=PARK)


def _refunding(then: str) -> Phase:
    return Phase(
        "refunding",
        tools=["pay_credit"],
        result=Refunded,
        edges=[then],
        undo="withdrawing",
        on_error=PARK,
    )


def _workflow(name: str, *phases: Phase) -> Workflow[Credit]:
    # No end counts as failed, so none can be retried: a withdrawn amount is free for others.
    return Workflow(
        name,
        input=Credit,
        labels=lambda credit: {"order": [credit.order_id]},
        amount=_amount,
        phases=[
            *phases,
            Phase("withdrawing", tools=["withdraw_credit"], edges=["withdrawn"], on_error=PARK),
            Final("credited"),
            Final("withdrawn"),
        ],
    )


REFUND = _workflow("order_refund", _refunding("credited"))
# The goods are back whatever becomes of the refund, so they come first.
RETURN = _workflow(
    "order_return", _goods("receiving", "receive_return", "refunding"), _refunding("credited")
)
# The goods stay reserved until the refund is certain, so that a rejection lets them ship.
REST = _workflow(
    "order_rest", _refunding("releasing"), _goods("releasing", "release_rest", "credited")
)
WORKFLOWS = {"refund": REFUND, "return": RETURN, "rest": REST}
