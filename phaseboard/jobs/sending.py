"""The job that sends one endpoint's due deliveries, signed as Standard Webhooks."""

import asyncio
import random
import time
from datetime import UTC, datetime

import httpx
import sqlalchemy as sa
from standardwebhooks import Webhook

from phaseboard.blackboard.records import timestamp
from phaseboard.contracts.errors import Invalid
from phaseboard.contracts.rules import describe
from phaseboard.jobs import addresses, store, webhooks
from phaseboard.jobs.webhooks import log, registered
from phaseboard.jobs.work import Work
from phaseboard.storage import rows
from phaseboard.storage.rows import Row

# The pauses between tries, about three days in all.
RETRY_SECONDS = (5, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400)
TIMEOUT_SECONDS = 15
CONNECT_SECONDS = 5
AT_ONCE = 8
TURN_SECONDS = 30  # then other endpoints get the slot
KEPT_ATTEMPTS = 30
READ_BYTES = 65_536  # an answer is read only so that its connection can serve again


def run(work: Work) -> Row:
    work.runner.run(_send_all(work))
    return {}


async def _send_all(work: Work) -> None:
    board, endpoint = work.engine.board, work.job["id"]
    signer = Webhook(webhooks.secret_of(board.config, endpoint))
    end = time.monotonic() + TURN_SECONDS
    timeout = httpx.Timeout(TIMEOUT_SECONDS, connect=CONNECT_SECONDS)
    # A proxy from the environment, or a redirect, would lead past the check of the address.
    async with httpx.AsyncClient(timeout=timeout, trust_env=False, follow_redirects=False) as http:

        async def attempt(delivery: Row) -> Row:
            at_ms, status, error = board.now_ms(), None, None
            try:
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    status = await post(http, delivery, signer, work.settings.webhook_networks)
            except Invalid as refusal:
                error = refusal.message
            except (TimeoutError, httpx.TimeoutException):
                error = "No answer in time."
            except (httpx.HTTPError, httpx.InvalidURL, OSError) as failure:
                error = describe(failure)
            return _after(delivery, at_ms, status, error)

        while time.monotonic() < end:
            due = sa.select(log, registered.c.url).where(
                registered.c.id == log.c.endpoint, webhooks.is_due(endpoint, board.now_ms())
            )
            oldest = due.order_by(log.c.due_ms).limit(AT_ONCE)
            if not (batch := await board.database.read(store.select, oldest)):
                return
            await board.database.write(_record, await asyncio.gather(*map(attempt, batch)))


async def post(
    http: httpx.AsyncClient, delivery: Row, signer: Webhook, allowed: addresses.Networks
) -> int:
    """The answer's status. TLS still checks the certificate against the URL's own host."""
    url, now = httpx.URL(delivery["url"]), datetime.now(UTC)
    host = url.raw_host.decode()
    headers = {
        "host": url.netloc.decode(),
        "content-type": "application/json",
        "user-agent": "phaseboard",
        "webhook-id": delivery["id"],
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signer.sign(delivery["id"], now, delivery["body"]),
    }

    async def to(address: addresses.Address) -> int:
        async with http.stream(
            "POST",
            url.copy_with(host=str(address)),
            content=delivery["body"],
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


def _after(delivery: Row, at_ms: int, status: int | None, error: str | None) -> Row:
    tries, due_ms = delivery["tries"], at_ms
    if status and 200 <= status < 300:
        state = "delivered"
    elif status == httpx.codes.GONE or tries >= len(RETRY_SECONDS):
        state = "failed"
    else:
        state = "pending"
        due_ms += int(RETRY_SECONDS[tries] * random.uniform(900, 1100))
    attempts = [*delivery["attempts"], {"at": timestamp(at_ms), "status": status, "error": error}]
    changed = {"state": state, "due_ms": due_ms, "attempts": attempts[-KEPT_ATTEMPTS:]}
    return {"id": delivery["id"], "tries": tries + 1} | changed


def _record(conn: sa.Connection, outcomes: list[Row]) -> None:
    ledger = rows.Ledger(conn, log.c.id, [outcome["id"] for outcome in outcomes])
    for outcome in outcomes:
        if row := ledger.get(outcome["id"]):  # unless its endpoint was removed meanwhile
            ledger.put(row | outcome)
    ledger.save()
