"""Orders in the engine's SQL table of cases."""

import msgspec
import sqlalchemy as sa
from pydantic import ValidationError

from phaseboard.ext.cases import CaseKey, CaseRow, cases
from phaseboard.ext.sql import load
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.workflow import ORDER


class _Accepted(msgspec.Struct, gc=False):
    accepted_us: int


def order_key(order_id: str) -> str:
    return CaseKey(ORDER.name, order_id).text


def accepted_us(conn: sa.Connection, order_id: str) -> int | None:
    """When the order came in, or None if there is no such order."""
    found = load(conn, _Accepted, cases.c.key, [order_key(order_id)])
    return found[0].accepted_us if found else None


def find_order(conn: sa.Connection, order_id: str) -> tuple[CaseRow | None, Order | None]:
    """The order's case as last archived, and the order, unless that is erased or damaged."""
    for case in load(conn, CaseRow, cases.c.key, [order_key(order_id)]):
        try:
            return case, Order.model_validate_json(case.input or "")
        except ValidationError:
            return case, None
    return None, None
