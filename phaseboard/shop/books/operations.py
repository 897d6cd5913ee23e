"""What an accountant, or an operator who checks the books, can ask for."""

from collections.abc import AsyncIterator
from datetime import date

from phaseboard import client
from phaseboard.ext.cases import ADMINISTER, READ, Caller, Engine, operation
from phaseboard.shop.books.exports import Format, Kind, export
from phaseboard.shop.books.reconcile import reconcile


@operation(READ)
async def export_books(
    engine: Engine, caller: Caller, kind: Kind, form: Format, since: date | None, until: date | None
) -> AsyncIterator[bytes]:
    return await export(engine, kind, form, since, until)


@operation(ADMINISTER)
async def reconcile_books(
    engine: Engine, caller: Caller, provider_days: int | None = None
) -> list[client.Finding]:
    return [
        {"ledger": finding.ledger, "subject": finding.subject, "message": finding.message}
        for finding in await reconcile(engine, provider_days)
    ]
