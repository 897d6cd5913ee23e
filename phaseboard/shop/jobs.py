"""The shop's kinds of job, and the events that it sends as webhooks."""

from dataclasses import replace
from datetime import timedelta

from phaseboard.ext.cases import Eraser
from phaseboard.ext.jobs import JobKind, JobOverviewKey, WebhookEvent
from phaseboard.shop.books.job import RECONCILE, latest
from phaseboard.shop.fulfillment.erasure import TrackingEraser
from phaseboard.shop.imports.erasure import UploadEraser
from phaseboard.shop.imports.uploads import IMPORT
from phaseboard.shop.settings import ShopSettings

_REFUND = ("amount", "refunded", "currency")
EVENTS = (
    WebhookEvent(
        "order",
        "shipment",
        fields=["carrier", "tracking", "lines"],
        personal=["tracking"],
        id_as="shipment_id",
    ),
    WebhookEvent(
        "order",
        "tracking_corrected",
        fields=["shipment_id", "carrier", "tracking"],
        personal=["shipment_id", "tracking"],
    ),
    WebhookEvent("order", "needs_customer", fields=["payment_id"]),
    WebhookEvent("order", "refund_reported", fields=_REFUND),
    WebhookEvent("order", "refund_failed", fields=_REFUND),
    WebhookEvent("order", "dispute", fields=["state", "amount", "currency", "payment_id"]),
    WebhookEvent("order", "payment_received", fields=["amount", "currency"], id_as="payment_id"),
    WebhookEvent(None, "reconciliation_failed", fields=["count"]),
)


def parts(settings: ShopSettings) -> list[JobKind | JobOverviewKey | WebhookEvent | Eraser]:
    hours = settings.reconcile_hours
    every = max(timedelta(hours=hours), timedelta(seconds=1)) if hours else None
    reconcile = replace(RECONCILE, every=every)
    erasers = [UploadEraser(), TrackingEraser()]
    return [IMPORT, *erasers, reconcile, JobOverviewKey("reconciliation", latest), *EVENTS]
