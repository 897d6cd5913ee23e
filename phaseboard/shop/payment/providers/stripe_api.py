"""Requests to Stripe through its own library, at a pace that all processes share."""

import asyncio
import logging
import random
import re
import ssl
from typing import Any

import aiohttp
import stripe

from phaseboard import Outage, Pace
from phaseboard.ext.cases import Engine
from phaseboard.ext.pacing import paced
from phaseboard.ext.sql import Page
from phaseboard.shop.payment.providers.stripe_objects import Json
from phaseboard.shop.settings import ShopSettings

TIMEOUT_SECONDS = 30
CONNECTIONS = 512
PAGE = 100

# From https://docs.stripe.com/rate-limits
LIVE_PER_SECOND, SANDBOX_PER_SECOND, SEARCHES_PER_SECOND = 100, 25, 20
# Requests that leave evenly arrive less so, and at the full rate some would be refused.
SHARE_OF_LIMIT = 0.94
# The longest pause after each 429 in a row. Together they stay well within a tool's timeout.
PAUSES_SECONDS = (0.25, 0.5, 1, *[2] * 15)


class StripeApi:
    def __init__(self, engine: Engine, settings: ShopSettings) -> None:
        stripe.enable_telemetry = False
        logging.getLogger("stripe").setLevel(logging.WARNING)  # it logs every request as info
        self._engine, self._settings = engine, settings
        usual = LIVE_PER_SECOND if settings.stripe_is_live else SANDBOX_PER_SECOND
        self.per_second = settings.stripe_per_second or usual
        self._client: stripe.StripeClient | None = None

    async def send(self, method: str, path: str, **params: Any) -> Json:
        """Turns all but Stripe's verdict on the request itself into an Outage."""
        try:
            return await self._until_admitted(method, path, params)
        except (stripe.AuthenticationError, stripe.PermissionError) as error:
            # Stripe's own message quotes part of the key.
            refused = f"HTTP {error.http_status} for {_endpoint(method, path)}"
            message = f"Stripe refuses PHASEBOARD_STRIPE_KEY ({refused})."
            raise Outage("provider_key", message) from None
        except (stripe.CardError, stripe.InvalidRequestError):
            raise
        except (stripe.StripeError, aiohttp.ClientError, TimeoutError) as error:
            status = getattr(error, "http_status", None)
            cause = f"answered {status}" if status else "did not answer"
            raise Outage("provider_down", f"Stripe {cause}.") from error

    async def page(self, path: str, cursor: str | None, **params: Any) -> Page[Json]:
        if cursor:
            params["page" if path.endswith("/search") else "starting_after"] = cursor
        page = await self.send("get", path, limit=PAGE, **params)
        if not page["has_more"]:
            return Page(page["data"])
        return Page(page["data"], page.get("next_page") or page["data"][-1]["id"])

    async def every(self, path: str, **params: Any) -> list[Json]:
        page = await self.page(path, None, **params)
        found = page.items
        while page.next:
            page = await self.page(path, page.next, **params)
            found += page.items
        return found

    async def aclose(self) -> None:
        if self._client:
            await self._http.close_async()  # type: ignore[no-untyped-call]

    async def _until_admitted(self, method: str, path: str, params: Json) -> Json:
        """Others may use the account too. A request that got a 429 did nothing, and is repeated."""
        for seconds in PAUSES_SECONDS:
            try:
                return await self._request(method, path, params)
            except stripe.RateLimitError:
                await asyncio.sleep(random.uniform(seconds / 2, seconds))
        return await self._request(method, path, params)

    async def _request(self, method: str, path: str, params: Json) -> Json:
        """The request is a raw one, as the library's objects would more than double its cost."""
        self._client = self._client or self._connect()
        own_limit = self._settings.stripe_endpoint_per_second
        if path.endswith("/search"):
            own_limit = min(own_limit, SEARCHES_PER_SECOND)
        if own_limit < self.per_second:
            await self._await_turn(f"stripe {_endpoint(method, path)}", own_limit)
        await self._await_turn("stripe", self.per_second)
        return dict((await self._client.raw_request_async(method, f"/v1/{path}", **params)).data)

    async def _await_turn(self, name: str, limit: int) -> None:
        async with paced(self._engine, Pace(name, per_second=limit * SHARE_OF_LIMIT)):
            pass

    def _connect(self) -> stripe.StripeClient:
        key, url = self._settings.stripe_key, self._settings.stripe_url
        assert key, "Stripe is chosen only with a key"
        tls = ssl.create_default_context(cafile=stripe.ca_bundle_path)
        self._http = stripe.AIOHTTPClient(
            aiohttp.ClientTimeout(TIMEOUT_SECONDS),
            connector=aiohttp.TCPConnector(limit=CONNECTIONS, ssl=tls),
        )
        return stripe.StripeClient(
            key.get_secret_value(),
            base_addresses={"api": url} if url else {},
            http_client=self._http,
            max_network_retries=0,  # the case retries, and looks the payment up first
        )


def _endpoint(method: str, path: str) -> str:
    """Stripe counts the requests for different payments together."""
    return f"{method.upper()} /v1/{re.sub(r'/pi_[^/]+', '/ID', path)}"
