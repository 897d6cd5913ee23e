"""The tables of outgoing webhooks, and their records."""

import msgspec
import sqlalchemy as sa

from phaseboard.client.job_answers import DeliveryAttempt, DeliveryState
from phaseboard.storage.rows import Key, column, table

registered = table(
    "webhooks",
    column("id", Key, primary_key=True),
    column("url", sa.Text),
    column("events", sa.JSON),
    column("created_ms", sa.BigInteger),
)

deliveries = table(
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


class Endpoint(msgspec.Struct):
    id: str
    url: str
    events: list[str]
    created_ms: int


class DeliveryRow(msgspec.Struct):
    id: str
    endpoint: str
    type: str
    body: str
    state: DeliveryState
    created_ms: int
    due_ms: int
    tries: int
    attempts: list[DeliveryAttempt]
