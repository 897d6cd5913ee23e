"""What a program that follows another system's orders can do."""

from collections.abc import Sequence

from phaseboard.client import ReportOutcome
from phaseboard.ext.cases import SUBMIT, Caller, Engine, operation
from phaseboard.shop.orders.model import Order
from phaseboard.shop.storefronts.updates import report


@operation(SUBMIT)
async def report_orders(
    engine: Engine, caller: Caller, orders: Sequence[Order], source: bool, changed: Sequence[str]
) -> list[ReportOutcome]:
    """Say that known orders are paid, cancelled or shipped at their source."""
    return await report(engine, orders, source, caller.name, changed)
