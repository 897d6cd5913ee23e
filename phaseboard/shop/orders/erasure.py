"""What the shop keeps of an erased customer's orders: the goods, the money and the dates."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard.ext.cases import ERASED, CaseKey, Eraser, Erasure, Keep, cases, labelled
from phaseboard.ext.sql import among, existing, load, upsert
from phaseboard.shop.books.tables import entries
from phaseboard.shop.fulfillment.tables import shipments
from phaseboard.shop.inventory.tables import customers
from phaseboard.shop.orders.register import order_key
from phaseboard.shop.orders.tables import OrderRow, orders
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.refunds.tables import CreditNoteRow, credit_notes
from phaseboard.shop.refunds.workflows import WORKFLOWS
from phaseboard.shop.storefronts.tables import source_orders

_MONEY_AND_GOODS = {
    "id", "amount", "refunded", "currency", "lines", "units", "carrier", "payment_id", "kind",
    "order", "state",
}  # fmt: skip


def _order(order: dict[str, Any]) -> dict[str, Any]:
    """Still a valid order. A line's own name and options go too: they may be an engraving."""
    payment = order.get("payment", {})
    return _without(order, "customer", "ship_to", "note", "reference") | {
        "lines": [_without(line, "name", "options") for line in order.get("lines", ())],
        "payment": payment | ({"token": ERASED} if payment.get("token") else {}),
    }


def _without(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}


KEEPS = {ORDER.name: Keep(_order, True, _MONEY_AND_GOODS, {"sku"}, {"paid"})} | {
    workflow.name: Keep(
        lambda credit: _without(credit, "reason"), True, _MONEY_AND_GOODS, {"order"}
    )
    for workflow in WORKFLOWS.values()
}


class OrderEraser(Eraser):
    def keeps(self) -> Mapping[str, Keep]:
        return KEEPS

    def find(self, conn: sa.Connection, erasure: Erasure) -> None:
        blocked = is_blocked(conn, erasure.customer) if erasure.customer else None
        erasure.known |= blocked is not None
        erasure.keys |= related(conn, erasure.keys)
        erasure.logged["unblocked"] = bool(blocked)
        if blocked:
            erasure.notes.append("Erasing also lifts the block on this customer.")

    def erase_cases(self, conn: sa.Connection, keys: Sequence[str]) -> None:
        erase_from_ledgers(conn, keys)

    def finish(self, conn: sa.Connection, erasure: Erasure) -> None:
        if erasure.customer:
            forget_customer(conn, erasure.customer)


def related(conn: sa.Connection, keys: Collection[str]) -> set[str]:
    """These orders' revisions, their refunds and returns, and the questions about them."""
    ids = _with_revisions(conn, set(_order_ids(keys)))
    asked = sa.select(cases.c.key, cases.c.input).where(cases.c.workflow == "question")
    revisions = existing(conn, cases.c.key, map(order_key, ids))
    return (
        revisions
        | labelled(conn, "order", ids)
        | {
            key
            for key, text in (conn.execute(asked) if ids else ())
            if (msgspec.json.decode(text) or {}).get("order_id") in ids
        }
    )


def _with_revisions(conn: sa.Connection, ids: set[str]) -> set[str]:
    links = (orders.c.id, orders.c.replaced_by, orders.c.takes_over)
    query = sa.select(*links).where(sa.or_(*(among(conn, link, ids) for link in links)))
    found = ids | {id for row in (conn.execute(query) if ids else ()) for id in row if id}
    return ids if found == ids else _with_revisions(conn, found)


def erase_from_ledgers(conn: sa.Connection, keys: Sequence[str]) -> None:
    ids = _order_ids(keys)
    for order in load(conn, OrderRow, orders.c.id, ids, lock=True):
        holds = {name: why | {"message": ERASED} for name, why in (order.holds or {}).items()}
        upsert(conn, orders, [replace(order, ship_to=None, holds=holds or None)])
    for note in load(conn, CreditNoteRow, credit_notes.c.key, keys):
        upsert(conn, credit_notes, [replace(note, request=_without(note.request, "reason"))])
    theirs = among(conn, entries.c.order_id, ids)
    conn.execute(entries.update().where(theirs).values(customer_id=None, customer_name=None))
    # A carrier shows the address to whoever has the tracking number.
    for table, name in ((shipments, "tracking"), (source_orders, "address_digest")):
        theirs = among(conn, table.c.order_id, ids)
        conn.execute(table.update().where(theirs).values({name: None}))


def is_blocked(conn: sa.Connection, customer_id: str) -> bool | None:
    """Whether the customer is blocked. None if nobody has said."""
    blocked: bool | None = conn.scalar(sa.select(customers.c.blocked).filter_by(id=customer_id))
    return blocked


def forget_customer(conn: sa.Connection, customer_id: str) -> None:
    conn.execute(customers.delete().filter_by(id=customer_id))


def _order_ids(keys: Collection[str]) -> list[str]:
    return [key.id for key in map(CaseKey.parse, keys) if key.workflow == ORDER.name]
