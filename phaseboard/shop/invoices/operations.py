"""What people and programs do with invoices."""

from datetime import date, datetime

from phaseboard import client
from phaseboard.ext.cases import MANAGE, READ, Caller, Engine, operation
from phaseboard.ext.sql import Page
from phaseboard.shop.invoices.receivables import Standing, debts, page_of_receivables
from phaseboard.shop.invoices.receiving import Remittance, receive
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.settings import ShopSettings


@operation(MANAGE)
async def receive_payment(
    engine: Engine, caller: Caller, order_id: str, given: Remittance
) -> client.Invoice:
    """Once per invoice and payment's id."""
    case, zone = await engine.case(ORDER.name, order_id), engine.use(ShopSettings).timezone
    return await engine.write(receive, case, given, zone, caller.name)


@operation(READ)
async def list_receivables(
    engine: Engine,
    caller: Caller,
    standing: Standing,
    customer: str | None,
    cursor: str | None,
    limit: int,
) -> Page[client.Receivable]:
    """`customer` is an id, an email in place of one, or a name."""
    return await engine.read(page_of_receivables, _today(engine), standing, customer, cursor, limit)


@operation(READ)
async def sum_debts(engine: Engine, caller: Caller) -> client.Debts:
    return await engine.read(debts, _today(engine))


def _today(engine: Engine) -> date:
    return datetime.fromtimestamp(engine.now_ms() / 1000, engine.use(ShopSettings).timezone).date()
