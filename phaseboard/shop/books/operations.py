"""What an accountant, or an operator who checks the books, can ask for."""

from collections.abc import AsyncIterator
from datetime import date

from phaseboard import client
from phaseboard.ext.cases import ADMINISTER, APPROVE, READ, Caller, Engine, operation
from phaseboard.shop.books import months
from phaseboard.shop.books.days import days_of
from phaseboard.shop.books.exports import Format, export
from phaseboard.shop.books.reconcile import reconcile
from phaseboard.shop.settings import ShopSettings


@operation(READ)
async def export_books(
    engine: Engine,
    caller: Caller,
    kind: client.ExportKind,
    form: Format,
    since: date | None,
    until: date | None,
) -> AsyncIterator[bytes]:
    return await export(engine, kind, form, since, until)


@operation(READ)
async def list_months(engine: Engine, caller: Caller) -> list[client.Month]:
    zone = engine.use(ShopSettings).timezone
    state = await engine.write(lambda conn, outbox: months.hold_calendar(conn, outbox.now_ms, zone))
    return await engine.read(months.list_months, state, engine.now_ms())


@operation(APPROVE)
async def close_books(engine: Engine, caller: Caller, month: str) -> None:
    """Up to the end of that month. Asking again is harmless."""
    days_of(month)
    await engine.write(months.close_month, engine.use(ShopSettings).timezone, month, caller.name)


@operation(ADMINISTER)
async def reconcile_books(
    engine: Engine, caller: Caller, provider_days: int | None = None
) -> list[client.Finding]:
    return [
        {"ledger": finding.ledger, "subject": finding.subject, "message": finding.message}
        for finding in await reconcile(engine, provider_days)
    ]
