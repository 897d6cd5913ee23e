"""What an order's page and an approval's card show of an order."""

from dataclasses import dataclass

from phaseboard import Case
from phaseboard.client import OrderDetail
from phaseboard.ext.cases import CaseProgress, Search
from phaseboard.ext.pages import Visit, search_cases
from phaseboard.shop.orders import details
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.operations import get_order_detail
from phaseboard.shop.orders.workflow import ORDER

RECENT_ORDERS = 5


@dataclass
class Grounds:
    order: Order
    recent: list[CaseProgress]  # the customer's other orders


async def order_detail(visit: Visit, case: Case[Order]) -> OrderDetail | None:
    """An order that cannot be read is shown as any other case is."""
    if not details.readable(case):
        return None
    return await get_order_detail(visit.engine, visit.caller, case.id)


async def approval_grounds(visit: Visit, case: Case[Order]) -> Grounds | None:
    if not ((order := details.readable(case)) and ORDER.labels):
        return None
    recent = []
    for customer in ORDER.labels(order)["customer"]:
        wanted = Search(ORDER.name, labels={"customer": customer}, limit=RECENT_ORDERS + 1)
        page = await search_cases(visit.engine, visit.caller, wanted, catch_up=False)
        recent += [row for row in page.items if row.key != case.key]
    return Grounds(order, recent[:RECENT_ORDERS])
