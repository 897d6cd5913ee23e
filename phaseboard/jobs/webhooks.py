"""Outgoing webhooks: the endpoints, the events that they hear of, and the log of deliveries."""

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
from phaseboard.blackboard.records import Entry, as_text, timestamp
from phaseboard.contracts.errors import Conflict, Invalid, NotFound
from phaseboard.contracts.events import AnyEvent
from phaseboard.engine.app import App
from phaseboard.engine.engine import Engine
from phaseboard.jobs import addresses, store
from phaseboard.jobs.settings import JobSettings
from phaseboard.storage import rows
from phaseboard.storage.rows import Key, Row, column, table

MAX_ENDPOINTS = 50
# Besides transitions, the audit events that are sent, and the only fields that leave with them.
CASE_EVENTS = {"parked": ("reason",), "approval_requested": ("tool", "reason")}
ORDER_EVENTS = {
    "shipment": ("carrier", "tracking", "lines"),
    "needs_customer": ("payment_id",),
    "refund_reported": ("amount", "refunded", "currency"),
    "refund_failed": ("amount", "refunded", "currency"),
}
SYSTEM_EVENTS = {"reconciliation_failed": ("count",)}
_FIELDS = CASE_EVENTS | ORDER_EVENTS | SYSTEM_EVENTS

registered = table(
    "webhooks",
    column("id", Key, primary_key=True),
    column("url", sa.Text),
    column("events", sa.JSON),
    column("created_ms", sa.BigInteger),
)

log = table(
    "deliveries",
    column("id", Key, primary_key=True),  # sorts by the time of its event
    column("endpoint", Key),
    column("type", sa.Text),
    column("body", sa.Text),
    column("state", Key),  # pending, delivered or failed
    column("created_ms", sa.BigInteger),
    column("due_ms", sa.BigInteger),
    column("tries", sa.Integer),  # since it was made or last resent
    column("attempts", sa.JSON),
    sa.Index("deliveries_due", "endpoint", "state", "due_ms"),
)

ENDPOINTS = sa.select(registered).order_by(registered.c.created_ms)


def event_types(app: App) -> dict[str, bool]:
    """Each type, and whether an endpoint that names none gets it: all but phases on the way."""
    types = {f"system.{name}": True for name in SYSTEM_EVENTS}
    for name, workflow in app.workflows.items():
        told = [*workflow.finals, *CASE_EVENTS, *(ORDER_EVENTS if name == "order" else ())]
        types |= {f"{name}.{each}": each in told for each in (*workflow.steps, *told)}
    return types


def secret_of(config: Config, endpoint_id: str) -> str:
    """Derived, so that a copy of the database cannot sign."""
    key = hmac.digest(config.audit_key, f"webhook {endpoint_id}".encode(), "sha256")
    return "whsec_" + base64.b64encode(key).decode()


async def add(
    engine: Engine, url: str, events: Sequence[str] | None, settings: JobSettings, actor: str
) -> Row:
    known = event_types(engine.app)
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
    endpoint: Row = {"id": f"ep_{secrets.token_hex(8)}", "url": str(parsed), "events": wanted}

    def save(conn: sa.Connection, outbox: Outbox) -> None:
        if len(store.select(conn, ENDPOINTS)) >= MAX_ENDPOINTS:
            raise Conflict("too_many", f"There may be {MAX_ENDPOINTS} webhooks. Remove one first.")
        rows.insert(conn, registered, [endpoint | {"created_ms": outbox.now_ms}])
        # A URL's path may be a secret.
        outbox.note("", actor, {"type": "webhook_added", "id": endpoint["id"], "host": host})

    await engine.board.write(save)
    return endpoint | {"secret": secret_of(engine.board.config, endpoint["id"])}


async def endpoints(engine: Engine) -> list[Row]:
    shown = ENDPOINTS.with_only_columns(*registered.c["id", "url", "events"])
    return await engine.database.read(store.select, shown)


async def remove(engine: Engine, endpoint_id: str, actor: str) -> None:
    """With its deliveries, sent or not."""

    def delete(conn: sa.Connection, outbox: Outbox) -> None:
        if not conn.execute(registered.delete().where(registered.c.id == endpoint_id)).rowcount:
            raise NotFound("unknown_webhook", f"There is no webhook {endpoint_id!r}.")
        conn.execute(log.delete().where(log.c.endpoint == endpoint_id))
        outbox.note("", actor, {"type": "webhook_removed", "id": endpoint_id})

    await engine.board.write(delete)


async def deliveries(
    engine: Engine,
    endpoint: str | None = None,
    state: str | None = None,
    before: str | None = None,
    limit: int = 50,
) -> list[Row]:
    """Newest first. `before` is the last id of the page before."""
    query = sa.select(log, registered.c.url).join(registered, registered.c.id == log.c.endpoint)
    if endpoint:
        query = query.where(log.c.endpoint == endpoint)
    if state:
        query = query.where(log.c.state == state)
    if before:
        query = query.where(log.c.id < before)
    found = await engine.database.read(store.select, query.order_by(log.c.id.desc()).limit(limit))
    return [
        {name: row[name] for name in ("id", "endpoint", "url", "type", "state", "attempts")}
        | {
            "created_at": timestamp(row["created_ms"]),
            "next_at": timestamp(row["due_ms"]) if row["state"] == "pending" else None,
            "payload": msgspec.json.decode(row["body"]),
        }
        for row in found
    ]


async def resend(engine: Engine, delivery_id: str, actor: str) -> None:
    """Under the same id, with a fresh round of retries."""

    def again(conn: sa.Connection, outbox: Outbox) -> None:
        one = log.update().where(log.c.id == delivery_id)
        if not conn.execute(one.values(state="pending", tries=0, due_ms=outbox.now_ms)).rowcount:
            raise NotFound("unknown_delivery", f"There is no delivery {delivery_id!r}.")
        outbox.note("", actor, {"type": "webhook_resent", "id": delivery_id})

    await engine.board.write(again)


def deliveries_of(entry: Entry, event: AnyEvent, endpoints: list[Row]) -> list[Row]:
    """A new delivery for each endpoint that wants this event of the audit log."""
    kind = event["type"]
    if kind != "transition" and kind not in _FIELDS:
        return []
    workflow, _, case_id = entry.key.partition("/")
    name = f"{workflow or 'system'}.{event['to'] if kind == 'transition' else kind}"
    listeners = [
        endpoint["id"]
        for endpoint in endpoints
        if entry.at >= endpoint["created_ms"]
        and any(fnmatchcase(name, pattern) for pattern in endpoint["events"])
    ]
    if not listeners:
        return []
    data: Row = {"id": case_id} if case_id else {}
    data |= {field: event.get(field) for field in _FIELDS.get(kind, ("from",))}
    if "id" in event:
        data[f"{kind.partition('_')[0]}_id"] = event["id"]
    body = as_text({"type": name, "timestamp": timestamp(entry.at), "data": data})
    fresh = {"type": name, "body": body, "state": "pending", "tries": 0, "attempts": []}
    fresh |= {"created_ms": entry.at, "due_ms": entry.at}
    return [
        fresh | {"id": _id_from(entry.at) + secrets.token_hex(8), "endpoint": endpoint}
        for endpoint in listeners
    ]


def is_due(endpoint: object, now_ms: int) -> sa.ColumnElement[bool]:
    return sa.and_(log.c.endpoint == endpoint, log.c.state == "pending", log.c.due_ms <= now_ms)


def jobs_wanted(conn: sa.Connection, now_ms: int) -> list[Row]:
    """One job for each endpoint with deliveries due, unless it has one."""
    busy = sa.exists().where(store.jobs.c.id == registered.c.id)
    due = sa.exists().where(is_due(registered.c.id, now_ms))
    found = conn.scalars(sa.select(registered.c.id).where(due, ~busy))
    return [store.new(endpoint, "webhooks", {}, now_ms) for endpoint in found]


def forget(conn: sa.Connection, before_ms: int) -> None:
    conn.execute(log.delete().where(log.c.id < _id_from(before_ms), log.c.state != "pending"))


def _id_from(at_ms: int) -> str:
    return f"msg_{at_ms:012x}"
