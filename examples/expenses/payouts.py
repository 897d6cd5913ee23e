"""What people do with payouts, and the job that makes one."""

import sqlalchemy as sa

from phaseboard.ext.cases import APPROVE, READ, Caller, Engine, Outbox, operation
from phaseboard.ext.jobs import JobKind, RunningJob, WebhookEvent
from phaseboard.ext.sql import Page, page_by_key, select, upsert

from .tables import ClaimRow, claims

DUE = sa.select(claims).where(claims.c.payout.is_(None))


@operation(READ)
async def list_due(
    engine: Engine, caller: Caller, cursor: str | None, limit: int
) -> Page[ClaimRow]:
    return await engine.read(page_by_key, ClaimRow, DUE, claims.c.key, cursor, limit)


@operation(APPROVE)
async def start_payout(engine: Engine, caller: Caller, payout_id: str) -> bool:
    """False if there has been a payout of that id."""
    return await engine.write(PAYOUT.queue, f"payout-{payout_id}", {"by": caller.name})


def pay_all(conn: sa.Connection, outbox: Outbox, payout: str, actor: str) -> int:
    due = select(conn, ClaimRow, DUE.order_by(claims.c.key).with_for_update())
    for row in due:
        row.payout = payout
        event = {"type": "paid_out", "cents": row.cents, "iban": row.iban, "payout": payout}
        outbox.wake(row.key, actor, event, name="paid_out", payload=True)
    upsert(conn, claims, due)
    return len(due)


async def run_payout(job: RunningJob) -> dict[str, int]:
    return {"claims": await job.engine.write(pay_all, job.id, job.request["by"])}


PAYOUT = JobKind("payout", run_payout, idempotent=True)
PAID_OUT = WebhookEvent("claim", "paid_out", fields=["cents", "iban", "payout"], personal=["iban"])
