"""Outgoing webhooks: the endpoints, and the log of deliveries to them."""

import base64
import hmac
import secrets
from collections.abc import Sequence
from fnmatch import fnmatchcase

import msgspec
import sqlalchemy as sa
from pydantic import HttpUrl, ValidationError

from phaseboard.blackboard.config import Config
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import as_text, timestamp
from phaseboard.client.answers import Json
from phaseboard.client.job_answers import (
    AddedWebhook,
    Delivery,
    ResentDelivery,
    Webhook,
    Webhooks,
)
from phaseboard.contracts.errors import Conflict, Invalid, NotFound
from phaseboard.contracts.sealing import masked
from phaseboard.engine.access import ADMINISTER, Caller, operation
from phaseboard.engine.engine import Engine
from phaseboard.jobs import addresses, store
from phaseboard.jobs.events import EventCatalog
from phaseboard.jobs.settings import JobSettings
from phaseboard.jobs.webhook_tables import DeliveryRow, Endpoint, deliveries, registered
from phaseboard.storage import rows
from phaseboard.storage.paging import Page, page_by_key

MAX_ENDPOINTS = 50
KEEP_MS = 30 * 86_400_000


def endpoints(conn: sa.Connection) -> list[Endpoint]:
    return rows.select(conn, Endpoint, sa.select(registered).order_by(registered.c.created_ms))


def secret_of(config: Config, endpoint_id: str) -> str:
    """Derived, so that a copy of the database cannot sign."""
    key = hmac.digest(config.audit_key, f"webhook {endpoint_id}".encode(), "sha256")
    return "whsec_" + base64.b64encode(key).decode()


@operation(ADMINISTER)
async def add_webhook(
    engine: Engine, caller: Caller, url: str, events: Sequence[str] | None, settings: JobSettings
) -> AddedWebhook:
    known = EventCatalog(engine.app).types()
    for pattern in events or ():
        if not any(fnmatchcase(name, pattern) for name in known):
            message = f"No event is called {pattern!r}. There are: {', '.join(known)}."
            raise Invalid("unknown_event", message)
    try:
        parsed = HttpUrl(url.strip())
    except ValidationError as error:
        raise Invalid("invalid_url", f"{error.errors()[0]['msg']}.") from None
    if parsed.username or parsed.password:
        raise Invalid("invalid_url", "Leave the login out of the URL, and check the signature.")
    host = (parsed.host or "").strip("[]")
    await addresses.permitted(host, parsed.scheme, settings.webhook_networks)
    wanted = list(events or (name for name, usual in known.items() if usual))
    endpoint = Endpoint(f"ep_{secrets.token_hex(8)}", str(parsed), wanted, engine.now_ms())

    def save(conn: sa.Connection, outbox: Outbox) -> None:
        if len(endpoints(conn)) >= MAX_ENDPOINTS:
            raise Conflict("too_many", f"There may be {MAX_ENDPOINTS} webhooks. Remove one first.")
        rows.insert(conn, registered, [endpoint])
        # A URL's path may be a secret.
        outbox.note("", caller.name, {"type": "webhook_added", "id": endpoint.id, "host": host})

    await engine.write(save)
    return {**_webhook(endpoint), "secret": secret_of(engine.board.config, endpoint.id)}


@operation(ADMINISTER)
async def list_webhooks(engine: Engine, caller: Caller) -> Webhooks:
    return {
        "webhooks": [_webhook(each) for each in await engine.read(endpoints)],
        "event_types": list(EventCatalog(engine.app).types()),
    }


@operation(ADMINISTER)
async def remove_webhook(engine: Engine, caller: Caller, endpoint_id: str) -> None:
    """With its deliveries, sent or not."""

    def delete(conn: sa.Connection, outbox: Outbox) -> None:
        if not conn.execute(registered.delete().filter_by(id=endpoint_id)).rowcount:
            raise NotFound("unknown_webhook", f"There is no webhook {endpoint_id!r}.")
        conn.execute(deliveries.delete().filter_by(endpoint=endpoint_id))
        outbox.note("", caller.name, {"type": "webhook_removed", "id": endpoint_id})

    await engine.write(delete)


@operation(ADMINISTER)
async def list_deliveries(
    engine: Engine,
    caller: Caller,
    *,
    endpoint: str | None = None,
    state: str | None = None,
    cursor: str | None = None,
    limit: int = 50,
) -> Page[Delivery]:
    """Newest first."""

    def read(conn: sa.Connection) -> Page[Delivery]:
        urls = {each.id: each.url for each in endpoints(conn)}
        query = sa.select(deliveries).where(deliveries.c.endpoint.in_(urls))
        if endpoint:
            query = query.filter_by(endpoint=endpoint)
        if state:
            query = query.filter_by(state=state)
        key = deliveries.c.id
        page = page_by_key(conn, DeliveryRow, query, key, cursor, limit, descending=True)
        return Page([_delivery(row, urls[row.endpoint]) for row in page.items], page.next)

    return await engine.read(read)


@operation(ADMINISTER)
async def resend_delivery(engine: Engine, caller: Caller, delivery_id: str) -> ResentDelivery:
    """Under the same id, with a fresh round of retries."""

    def again(conn: sa.Connection, outbox: Outbox) -> None:
        one = deliveries.update().filter_by(id=delivery_id)
        if not conn.execute(one.values(state="pending", tries=0, due_ms=outbox.now_ms)).rowcount:
            raise NotFound("unknown_delivery", f"There is no delivery {delivery_id!r}.")
        outbox.note("", caller.name, {"type": "webhook_resent", "id": delivery_id})

    await engine.write(again)
    return {"id": delivery_id, "state": "pending"}


def deliveries_of(name: str, data: Json, at_ms: int, among: list[Endpoint]) -> list[DeliveryRow]:
    """A new delivery for each endpoint that wants this event."""
    listeners = [
        endpoint.id
        for endpoint in among
        if at_ms >= endpoint.created_ms
        and any(fnmatchcase(name, pattern) for pattern in endpoint.events)
    ]
    if not listeners:
        return []
    body = masked(as_text({"type": name, "timestamp": timestamp(at_ms), "data": data}))
    return [
        DeliveryRow(
            id=_id_from(at_ms) + secrets.token_hex(8),
            endpoint=endpoint,
            type=name,
            body=body,
            state="pending",
            created_ms=at_ms,
            due_ms=at_ms,
            tries=0,
            attempts=[],
        )
        for endpoint in listeners
    ]


def is_due(endpoint: object, now_ms: int) -> sa.ColumnElement[bool]:
    row = deliveries.c
    return sa.and_(row.endpoint == endpoint, row.state == "pending", row.due_ms <= now_ms)


def endpoints_without_job(conn: sa.Connection, now_ms: int) -> Sequence[str]:
    """Those with deliveries due. An endpoint's job has the endpoint's id."""
    busy = sa.exists().where(store.jobs.c.id == registered.c.id)
    due = sa.exists().where(is_due(registered.c.id, now_ms))
    return conn.scalars(sa.select(registered.c.id).where(due, ~busy)).all()


def forget_old_deliveries(conn: sa.Connection, now_ms: int) -> None:
    old = deliveries.c.id < _id_from(now_ms - KEEP_MS)
    conn.execute(deliveries.delete().where(old, deliveries.c.state != "pending"))


def _webhook(endpoint: Endpoint) -> Webhook:
    return {"id": endpoint.id, "url": endpoint.url, "events": endpoint.events}


def _delivery(row: DeliveryRow, url: str) -> Delivery:
    return {
        "id": row.id,
        "endpoint": row.endpoint,
        "url": url,
        "type": row.type,
        "state": row.state,
        "attempts": row.attempts,
        "created_at": timestamp(row.created_ms),
        "next_at": timestamp(row.due_ms) if row.state == "pending" else None,
        "payload": msgspec.json.decode(row.body),
    }


def _id_from(at_ms: int) -> str:
    return f"msg_{at_ms:012x}"
