"""Takes in the webhooks of Shopify and WooCommerce, in any order and however often they come."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
import structlog
from pydantic import BaseModel

from phaseboard import Invalid
from phaseboard.ext.cases import Caller, Engine, Outbox
from phaseboard.ext.sql import LockedRows
from phaseboard.shop.orders.model import Address, Id, Order
from phaseboard.shop.orders.register import find_order
from phaseboard.shop.orders.views import submission
from phaseboard.shop.storefronts import shopify, woocommerce
from phaseboard.shop.storefronts.comparing import fingerprint
from phaseboard.shop.storefronts.edits import EDIT, REFUND, Edit, follow_edit
from phaseboard.shop.storefronts.refunds import record_refunds
from phaseboard.shop.storefronts.statuses import as_invalid_order, order_id
from phaseboard.shop.storefronts.tables import SourceOrderRow, source_orders
from phaseboard.shop.storefronts.updates import (
    PARTLY_SHIPPED,
    UNREADABLE,
    News,
    apply_news,
)

SHOPIFY_TOPICS = {
    f"orders/{event}"
    for event in ("create", "paid", "updated", "cancelled", "fulfilled", "partially_fulfilled")
}
WOOCOMMERCE_TOPICS = {"order.created", "order.updated", "order.restored"}
_CONTACT = {"company", "phone"}

Payload = dict[str, Any]

log = structlog.get_logger()


@dataclass
class Delivery:
    """One webhook, in the terms that both platforms share."""

    inner_id: str
    news: News | None = None
    updated_at: datetime | None = None
    refunds: dict[str, str] = field(default_factory=dict)  # "amount currency" by id
    deleted: bool = False
    edit: Edit | None = None


class _Item(BaseModel):
    id: Id | None = None
    quantity: Any = None
    current_quantity: Any = None


class _Known(BaseModel):
    id: Id


class _Shopify(_Known):
    name: Id
    updated_at: datetime | None = None
    line_items: list[_Item] = []
    refunds: list[Payload] = []


class _WooCommerce(_Known):
    number: Id
    date_modified_gmt: datetime | None = None


def from_shopify(shop: str, topic: str, payload: Payload) -> Delivery | None:
    """None for a topic that means nothing here."""
    with as_invalid_order():
        if topic == "orders/delete":
            return Delivery(_Known.model_validate(payload).id, deleted=True)
        if topic == "refunds/create":
            refund = shopify.refund_from_shopify(payload)
            return Delivery(refund.order_id, refunds=_shopify_refunds([refund]))
        if topic not in SHOPIFY_TOPICS:
            return None
        head = _Shopify.model_validate(payload)
    refunds = [shopify.refund_from_shopify(each | {"order_id": head.id}) for each in head.refunds]
    # An order that changed at the source is read as it was placed, and held.
    news, placed = News(order_id(shop, shopify.number(head.name))), dict(payload)
    if payload.get("fulfillment_status") == "partial":
        news.holds[PARTLY_SHIPPED] = "It is partly shipped at its source."
        placed["fulfillment_status"] = None
    if payload.get("financial_status") == "partially_refunded":
        news.holds |= {} if refunds else {"refund": "It is partly refunded at its source."}
        placed["financial_status"] = "paid"
    if edits := [
        item for item in head.line_items if item.current_quantity not in (None, item.quantity)
    ]:
        news.holds[f"{EDIT}{fingerprint(edits)}"] = "Its lines were edited at its source."
        placed["line_items"] = [item | {"current_quantity": None} for item in placed["line_items"]]
    _read(news, lambda: shopify.from_shopify(placed, shop))
    delivery = Delivery(head.id, news, head.updated_at, _shopify_refunds(refunds))
    if edits and news.order and (current := shopify.as_edited(payload)):
        delivery.edit = Edit(news.order, *current)
    return delivery


def from_woocommerce(shop: str, topic: str, payload: Payload) -> Delivery | None:
    """None for a topic that means nothing here, and for a basket that is not yet an order."""
    with as_invalid_order():
        if topic == "order.deleted":
            return Delivery(_Known.model_validate(payload).id, deleted=True)
        if topic not in WOOCOMMERCE_TOPICS or str(payload.get("status")).endswith("draft"):
            return None
        head = _WooCommerce.model_validate(payload)
    news = News(order_id(shop, head.number))
    _read(news, lambda: woocommerce.from_woocommerce(payload | {"refunds": []}, shop))
    amounts = woocommerce.refunds_from_woocommerce(payload)
    currency = news.order.currency if news.order else ""
    refunds = {id: f"{amount:f} {currency}" for id, amount in amounts.items()}
    return Delivery(head.id, news, head.date_modified_gmt, refunds)


async def receive(engine: Engine, shop: str, delivery: Delivery) -> str:
    """What came of it: accepted, duplicate, updated, held, or kept until its order comes."""
    caller = Caller(f"shop:{shop}", "submitter")
    await engine.catch_up()
    outcome, known_as, refunds = await engine.write(_receive, engine, shop, delivery, caller.name)
    # Once money has gone back there, a revision would credit it a second time.
    refunded = any(Decimal(each.partition(" ")[0]) for each in refunds.values())
    if outcome == "held" and delivery.edit and not refunded:
        outcome = "updated" if await follow_edit(engine, caller, delivery.edit) else outcome
    if outcome == "held":
        log.warning("order_held", order=known_as)
    if known_as and refunded:
        await record_refunds(engine, known_as, refunds, caller.name)
    return outcome


def _receive(
    conn: sa.Connection, outbox: Outbox, engine: Engine, shop: str, delivery: Delivery, actor: str
) -> tuple[str, str | None, dict[str, str]]:
    key = f"{shop}/{delivery.inner_id}"
    locked = LockedRows(conn, SourceOrderRow, source_orders.c.id, [key])
    row = locked.get(key) or SourceOrderRow(key)
    row.refunds = row.refunds | delivery.refunds
    row.deleted |= delivery.deleted
    row.order_id = row.order_id or (delivery.news.order_id if delivery.news else None)
    outcome = "kept"
    if row.order_id:
        news = replace(delivery.news or News(""), order_id=row.order_id)
        at = delivery.updated_at
        at_ms = int(at.replace(tzinfo=at.tzinfo or UTC).timestamp() * 1000) if at else 0
        case, known = find_order(conn, news.order_id)
        if case and at and at_ms < row.updated_ms:
            news = News(news.order_id)  # a later one has already told all
        # With a file's order, nothing shows that the first webhook is the later of the two.
        news.latest = at_ms > row.updated_ms > 0
        row.updated_ms = max(at_ms, row.updated_ms)
        accepted = False
        if order := news.order:
            digest = _place_digest(engine, order) + _contact_digest(engine, order)
            # What was heard last may be of the place alone.
            last = row.address_digest or _place_digest(engine, known or order)
            news.new_address, row.address_digest = not digest.startswith(last), digest
            if not case:
                accepted = outbox.accept([submission(engine, order, actor)]) == ["accepted"]
        news.deleted = row.deleted
        news.holds = news.holds | {
            f"{REFUND}{id}": f"It was refunded {amount.strip()} at its source."
            for id, amount in row.refunds.items()
        }
        outcome = apply_news(conn, outbox, news, actor)
        outcome = "accepted" if accepted and outcome != "held" else outcome
    locked.put(row)
    locked.save()
    return outcome, row.order_id, row.refunds


def _read(news: News, read: Callable[[], Order]) -> None:
    try:
        news.order = read()
    except Invalid as error:
        name = f"{UNREADABLE}:{fingerprint(error.message)}"
        news.holds[name] = f"Its source sent it in a form that cannot be taken: {error}"


def _shopify_refunds(refunds: list[shopify.ShopifyRefund]) -> dict[str, str]:
    return {refund.id: f"{refund.amount:f} {refund.currency or ''}" for refund in refunds}


def _place_digest(engine: Engine, order: Order) -> str:
    """Keyed, so that it gives nothing away once the order's personal data is erased."""
    to = order.ship_to or Address()
    is_stated = to.model_dump(exclude=_CONTACT, exclude_none=True)
    return engine.keyed_digest(to.model_dump_json(exclude=_CONTACT) if is_stated else "")[:16].hex()


def _contact_digest(engine: Engine, order: Order) -> str:
    to = order.ship_to or Address()
    return engine.keyed_digest(to.model_dump_json(include=_CONTACT))[:16].hex()
