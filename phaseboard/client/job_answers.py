"""The answers of the HTTP API about jobs and outgoing webhooks."""

from typing import Literal

from typing_extensions import TypedDict

from phaseboard.client.answers import Json

JobState = Literal["queued", "running", "done", "failed"]
DeliveryState = Literal["pending", "delivered", "failed"]


class FailedJob(TypedDict):
    """A job that failed, with when and why."""

    id: str
    kind: str
    error: str | None
    at: str


class JobOverview(TypedDict):
    """Counts by kind and state, how late the latest job is, and the last to fail. Apps add keys."""

    counts: dict[str, dict[str, int]]
    late_seconds: int
    failed: list[FailedJob]


class Webhook(TypedDict):
    """An endpoint, and the types of event that it is sent."""

    id: str
    url: str
    events: list[str]


class AddedWebhook(Webhook):
    """A new endpoint. Its signing secret is shown only this once."""

    secret: str


class Webhooks(TypedDict):
    """Every endpoint, and every type of event that one may ask for."""

    webhooks: list[Webhook]
    event_types: list[str]


class DeliveryAttempt(TypedDict):
    """One try at sending: the status of the answer, or else why there was none."""

    at: str
    status: int | None
    error: str | None


class Delivery(TypedDict):
    """One event for one endpoint."""

    id: str
    endpoint: str
    url: str
    type: str
    state: DeliveryState
    attempts: list[DeliveryAttempt]
    created_at: str
    next_at: str | None
    payload: Json


class Deliveries(TypedDict):
    """A page of deliveries, newest first. `next` is the cursor of the page after it."""

    deliveries: list[Delivery]
    next: str | None


class ResentDelivery(TypedDict):
    """A delivery that will be sent again."""

    id: str
    state: DeliveryState
