"""The provider's webhooks. An event only says which payment to look up: its data is not used."""

from typing import Literal, TypedDict

import msgspec
import sqlalchemy as sa
import structlog
from msgspec.structs import replace

from phaseboard import Case, NotFound, Outage, Reason
from phaseboard.ext.cases import CaseKey, Engine, Outbox, cases, timestamp
from phaseboard.ext.sql import LockedRows, existing, insert_new, select
from phaseboard.shop.orders.money import format_minor
from phaseboard.shop.orders.workflow import ORDER, PAYING
from phaseboard.shop.payment.ledger import payment_id, payments_of
from phaseboard.shop.payment.providers.provider import Intent, Provider
from phaseboard.shop.payment.tables import PaymentRow, payments, provider_events
from phaseboard.shop.refunds import credits

ACTOR = "provider"
MAX_TRIES = 5

EventResult = Literal["repeated", "unknown", "ignored", "woke", "refunds_changed"]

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
    """Book any change in the payment's refunds, and wake its order. Once per event's id."""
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
    locked = LockedRows(conn, PaymentRow, payments.c.id, [before.id] if before else [])
    if before and locked.get(before.id) != before:
        return None
    if not insert_new(conn, provider_events, [{"id": event["id"]}]):
        return "repeated"
    outcome: EventResult = "ignored"
    if before and intent and before.id == payment_id(case.id, case.run):
        credits.book_refund(conn, outbox, case, event["id"], intent.refunded_minor, ACTOR)
    if before and intent and (change := intent.refunded_minor - before.refunded_minor):
        locked.put(replace(before, refunded_minor=intent.refunded_minor))
        locked.save()
        told = {
            "type": "refund_reported" if change > 0 else "refund_failed",
            "amount": format_minor(abs(change), intent.currency),
            "refunded": format_minor(intent.refunded_minor, intent.currency),
            "currency": intent.currency,
        }
        outbox.note(case.key, ACTOR, told)
        outcome = "refunds_changed"
    if case.current_phase in PAYING:
        outbox.wake(case.key, ACTOR, event | {"outcome": (outcome := "woke")})
    else:
        outbox.note(case.key, ACTOR, event | {"outcome": outcome})
    return outcome
