"""The job that sends one endpoint's due deliveries, signed as Standard Webhooks."""

import asyncio
import random
import time
from datetime import UTC, datetime

import httpx
import sqlalchemy as sa
from standardwebhooks import Webhook

from phaseboard.blackboard.records import timestamp
from phaseboard.client.job_answers import DeliveryAttempt
from phaseboard.contracts.errors import Invalid
from phaseboard.contracts.rules import describe
from phaseboard.jobs import addresses, webhooks
from phaseboard.jobs.kinds import RunningJob
from phaseboard.jobs.webhook_tables import DeliveryRow, Endpoint, deliveries, registered
from phaseboard.storage import rows

# The pauses between tries, about three days in all.
RETRY_SECONDS = (5, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400)
TIMEOUT_SECONDS = 15
CONNECT_SECONDS = 5
AT_ONCE = 8
TURN_SECONDS = 30  # then other endpoints get the slot
KEPT_ATTEMPTS = 30
READ_BYTES = 65_536  # an answer is read only so that its connection can serve again


async def run(job: RunningJob) -> None:
    engine, allowed = job.engine, job.settings.webhook_networks
    if not (found := await engine.read(rows.load, Endpoint, registered.c.id, [job.id])):
        return
    url, signer = found[0].url, Webhook(webhooks.secret_of(engine.board.config, job.id))
    end = time.monotonic() + TURN_SECONDS
    timeout = httpx.Timeout(TIMEOUT_SECONDS, connect=CONNECT_SECONDS)
    # A proxy from the environment, or a redirect, would lead past the check of the address.
    async with httpx.AsyncClient(timeout=timeout, trust_env=False, follow_redirects=False) as http:

        async def attempt(delivery: DeliveryRow) -> None:
            at_ms, status, error = engine.now_ms(), None, None
            try:
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    status = await post(http, url, delivery, signer, allowed)
            except Invalid as refusal:
                error = refusal.message
            except (TimeoutError, httpx.TimeoutException):
                error = "No answer in time."
            except (httpx.HTTPError, httpx.InvalidURL, OSError) as failure:
                error = describe(failure)
            _note_attempt(delivery, at_ms, status, error)

        while time.monotonic() < end:
            due = sa.select(deliveries).where(webhooks.is_due(job.id, engine.now_ms()))
            oldest = due.order_by(deliveries.c.due_ms).limit(AT_ONCE)
            if not (batch := await engine.read(rows.select, DeliveryRow, oldest)):
                return
            await asyncio.gather(*map(attempt, batch))
            await engine.database.write(_record, batch)


async def post(
    http: httpx.AsyncClient,
    endpoint_url: str,
    delivery: DeliveryRow,
    signer: Webhook,
    allowed: addresses.Networks,
) -> int:
    """The answer's status. TLS still checks the certificate against the URL's own host."""
    url, now = httpx.URL(endpoint_url), datetime.now(UTC)
    host = url.raw_host.decode()
    headers = {
        "host": url.netloc.decode(),
        "content-type": "application/json",
        "user-agent": "phaseboard",
        "webhook-id": delivery.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signer.sign(delivery.id, now, delivery.body),
    }

    async def to(address: addresses.Address) -> int:
        async with http.stream(
            "POST",
            url.copy_with(host=str(address)),
            content=delivery.body,
            headers=headers,
            extensions={"sni_hostname": host},
        ) as response:
            async for _ in response.aiter_raw():
                if response.num_bytes_downloaded > READ_BYTES:
                    break
            return response.status_code

    *others, last = await addresses.permitted(host, url.scheme, allowed)
    for address in others:
        try:
            return await to(address)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            continue
    return await to(last)


def _note_attempt(delivery: DeliveryRow, at_ms: int, status: int | None, error: str | None) -> None:
    delivery.due_ms = at_ms
    if status and 200 <= status < 300:
        delivery.state = "delivered"
    elif status == httpx.codes.GONE or delivery.tries >= len(RETRY_SECONDS):
        delivery.state = "failed"
    else:
        delivery.due_ms += int(RETRY_SECONDS[delivery.tries] * random.uniform(900, 1100))
    attempt = DeliveryAttempt(at=timestamp(at_ms), status=status, error=error)
    delivery.attempts = [*delivery.attempts, attempt][-KEPT_ATTEMPTS:]
    delivery.tries += 1


def _record(conn: sa.Connection, batch: list[DeliveryRow]) -> None:
    stored = rows.LockedRows(conn, DeliveryRow, deliveries.c.id, [each.id for each in batch])
    for delivery in batch:
        if row := stored.get(delivery.id):  # unless its endpoint was removed meanwhile
            delivery.body = row.body  # an erasure may have changed it
            stored.put(delivery)
    stored.save()
