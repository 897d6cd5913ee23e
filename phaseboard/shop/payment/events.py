"""What the shop makes of its provider's webhooks. It believes none: it looks the payment up."""

import sqlalchemy as sa
import structlog

from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import timestamp
from phaseboard.blackboard.tables import cases
from phaseboard.contracts.errors import NotFound, Outage
from phaseboard.engine.engine import Engine
from phaseboard.phases.case import Case, Reason
from phaseboard.shop import tables
from phaseboard.shop.orders.money import format_minor
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.payment import ledger as till
from phaseboard.shop.payment.providers.provider import Intent, Provider
from phaseboard.shop.refunds import credits
from phaseboard.storage import rows
from phaseboard.storage.rows import Key, Ledger, Row, column, table

ACTOR = "provider"
PAYING = ("payment_processing", "payment_reversal")
LOOKS = 5

heard = table("provider_events", column("id", Key, primary_key=True))

log = structlog.get_logger()


async def hear(engine: Engine, event_id: str, kind: str, intent_id: str) -> str:
    """Returns `repeated`, `unknown`, `ignored`, `woke` or `refunds_changed`."""
    read, provider = engine.database.read, engine.resources.use(Provider)
    if await read(rows.fetch, heard.c.id, [event_id]):
        return "repeated"
    try:
        order_id = (await provider.look_up(intent_id)).order_id
        case = await engine.case(ORDER.name, order_id)
    except NotFound:  # the account serves others too
        log.info("payment_event_unknown", id=event_id, payment=intent_id)
        return "unknown"
    event = {"type": "payment_event", "id": event_id, "kind": kind}
    for _ in range(LOOKS):
        runs = await read(till.of_order, case)
        before = next((row for row in runs if row["provider_id"] == intent_id), None)
        # Asked after our row was read, so that an older answer cannot overwrite a newer one.
        intent = await provider.look_up(intent_id) if before and before["charged_minor"] else None
        if outcome := await engine.board.write(_record, case, event, before, intent):
            return outcome
    raise Outage("payment_busy", "The payment keeps changing.")


async def unknown_outcomes(engine: Engine, limit: int = 50) -> list[Row]:
    """Orders that wait for the provider to say what became of their money, oldest first."""
    await engine.catch_up()
    query = sa.select(*cases.c["key", "amount", "entered_ms", "problem"]).where(
        cases.c.workflow == ORDER.name,
        cases.c.phase.in_(PAYING),
        cases.c.status == "waiting",
        cases.c.problem.startswith('{"code":"provider_', autoescape=True),
    )
    oldest = query.order_by(cases.c.accepted_us).limit(limit)
    return [
        {"id": key.partition("/")[2], "amount": amount, "since": timestamp(entered_ms)}
        | Reason.model_validate_json(problem).model_dump()
        for key, amount, entered_ms, problem in await engine.database.read(
            lambda conn: conn.execute(oldest).all()
        )
    ]


def _record(
    conn: sa.Connection,
    outbox: Outbox,
    case: Case,
    event: Row,
    before: Row | None,
    intent: Intent | None,
) -> str | None:
    """None if our row has changed since the provider was asked."""
    ledger = Ledger(conn, tables.payments.c.id, [before["id"]] if before else [])
    if before and ledger.get(before["id"]) != before:
        return None
    if not rows.insert_new(conn, heard, [{"id": event["id"]}]):
        return "repeated"
    outcome = "ignored"
    if before and intent and before["id"] == till.payment_id(case.id, case.run):
        credits.book_refund(conn, outbox, case, event["id"], intent.refunded_minor, ACTOR)
    if before and intent and (change := intent.refunded_minor - before["refunded_minor"]):
        ledger.put(before | {"refunded_minor": intent.refunded_minor})
        ledger.save()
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
