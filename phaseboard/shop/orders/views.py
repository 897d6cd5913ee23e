"""An order on its way in, as a submission, and on its way out, as an answer."""

from collections.abc import Sequence

import msgspec

from phaseboard import Case, Park, client
from phaseboard.ext.cases import Engine, Submission, progress_answer
from phaseboard.shop.orders.brief import OrderBrief
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.money import format_minor
from phaseboard.shop.orders.workflow import ORDER, read_brief
from phaseboard.shop.payment.ledger import payments_by_holder
from phaseboard.shop.payment.providers.provider import Dispute
from phaseboard.shop.payment.tables import PaymentRow

_GRAVEST_FIRST: tuple[Dispute, ...] = ("open", "inquiry", "lost", "won")


class _Validated(msgspec.Struct):
    dispatch_date: str | None = None


def submission(engine: Engine, order: Order, actor: str) -> Submission:
    text = order.model_dump_json(exclude_defaults=True)
    return engine.submission(ORDER, order.id, order, actor, text)


async def views(engine: Engine, cases: Sequence[Case]) -> list[client.Order]:
    """Where each order stands. A card's money is counted over every run of its order."""
    orders = [(case, _brief(case)) for case in cases]
    runs = {
        case.id: case.run
        for case, brief in orders
        if brief and brief.payment.method == "card" and (case.run > 1 or case.amount)
    }
    payments = await engine.read(payments_by_holder, runs) if runs else {}
    return [_view(case, brief, payments.get(case.id, ())) for case, brief in orders]


async def view(engine: Engine, case: Case) -> client.Order:
    [shown] = await views(engine, [case])
    return shown


def _brief(case: Case) -> OrderBrief | None:
    try:
        return read_brief(case)
    except Park:  # it is parked as unreadable, and must still be seen
        return None


def _view(case: Case, brief: OrderBrief | None, payments: Sequence[PaymentRow]) -> client.Order:
    validated = msgspec.json.decode(case.result_json("validating") or "{}", type=_Validated)
    return {
        **progress_answer(case),
        "currency": brief.currency if brief else None,
        "total": (case.amount or "").partition(" ")[0] or None,
        "dispatch_date": validated.dispatch_date,
        "payment": _payment(brief, payments) if brief else None,
    }


def _payment(brief: OrderBrief, payments: Sequence[PaymentRow]) -> client.Payment:
    shown: client.Payment = {
        "method": brief.payment.method,
        "charged": format_minor(sum(row.charged_minor for row in payments), brief.currency),
        "refunded": format_minor(sum(row.refunded_minor for row in payments), brief.currency),
    }
    states = {row.dispute for row in payments}
    if state := next((each for each in _GRAVEST_FIRST if each in states), None):
        amount = format_minor(sum(row.disputed_minor for row in payments), brief.currency)
        shown["dispute"] = {"state": state, "amount": amount}
    return shown
