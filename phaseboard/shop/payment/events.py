"""The provider's webhooks. An event only says which payment to look up: its data is not used."""

from typing import Literal, TypedDict

import msgspec
import sqlalchemy as sa
import structlog

from phaseboard import Case, NotFound, Outage, Reason
from phaseboard.ext.cases import CaseKey, Engine, Outbox, cases, timestamp
from phaseboard.ext.sql import existing, insert_new, select
from phaseboard.shop.orders.workflow import ORDER, PAYING
from phaseboard.shop.payment.ledger import payments_of
from phaseboard.shop.payment.news import ACTOR, follow_dispute, follow_refunds, lock_payment
from phaseboard.shop.payment.providers.provider import Intent, Provider
from phaseboard.shop.payment.tables import PaymentRow, provider_events

MAX_TRIES = 5

EventResult = Literal[
    "repeated", "unknown", "ignored", "woke", "refunds_changed", "dispute_changed"
]

log = structlog.get_logger()


class UnknownOutcome(TypedDict):
    id: str
    amount: str | None
    since: str
    code: str
    message: str


class _Waiting(msgspec.Struct):
    key: str
    amount: str | None
    entered_ms: int
    reason_code: str
    problem: str


async def handle_event(engine: Engine, event_id: str, kind: str, intent_id: str) -> EventResult:
    """Book any change in its refunds or its dispute, and wake its order. Once per event's id."""
    provider = engine.use(Provider)
    if await engine.read(existing, provider_events.c.id, [event_id]):
        return "repeated"
    try:
        order_id = (await provider.look_up(intent_id)).order_id
        case = await engine.case(ORDER.name, order_id)
    except NotFound:  # the account serves others too
        log.info("payment_event_unknown", id=event_id, payment=intent_id)
        return "unknown"
    event = {"type": "payment_event", "id": event_id, "kind": kind}
    for _ in range(MAX_TRIES):
        runs = await engine.read(payments_of, case)
        before = next((row for row in runs if row.provider_id == intent_id), None)
        # Asked after our row was read, so that an older answer cannot overwrite a newer one.
        intent = await provider.look_up(intent_id) if before and before.charged_minor else None
        if outcome := await engine.write(_record, case, event, before, intent):
            return outcome
    raise Outage("payment_busy", "The payment keeps changing.")


async def unknown_outcomes(engine: Engine, limit: int = 50) -> list[UnknownOutcome]:
    """Orders that wait for the provider to say what became of their money, oldest first."""
    await engine.catch_up()
    query = sa.select(cases).where(
        cases.c.workflow == ORDER.name,
        cases.c.phase.in_(PAYING),
        cases.c.status == "waiting",
        cases.c.problem.is_not(None),
        cases.c.reason_code.startswith("provider_", autoescape=True),
    )
    oldest = query.order_by(cases.c.accepted_us).limit(limit)
    return [
        {
            "id": CaseKey.parse(case.key).id,
            "amount": case.amount,
            "since": timestamp(case.entered_ms),
            "code": case.reason_code,
            "message": Reason.model_validate_json(case.problem).message,
        }
        for case in await engine.read(select, _Waiting, oldest)
    ]


def _record(
    conn: sa.Connection,
    outbox: Outbox,
    case: Case,
    event: dict[str, str],
    before: PaymentRow | None,
    intent: Intent | None,
) -> EventResult | None:
    """None if our row has changed since the provider was asked."""
    if before and lock_payment(conn, outbox, before.id)[1].get(before.id) != before:
        return None
    if not insert_new(conn, provider_events, [{"id": event["id"]}]):
        return "repeated"
    outcome: EventResult = "ignored"
    if before and intent:
        if follow_refunds(conn, outbox, before.id, intent, event["id"]):
            outcome = "refunds_changed"
        if follow_dispute(conn, outbox, before.id, intent):
            outcome = "dispute_changed"
    if case.current_phase in PAYING:
        outbox.wake(case.key, ACTOR, event | {"outcome": (outcome := "woke")})
    else:
        outbox.note(case.key, ACTOR, event | {"outcome": outcome})
    return outcome
