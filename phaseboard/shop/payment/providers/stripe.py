"""Stripe, through its own library. Import this only where Stripe is the provider: it is large."""

import hashlib
import logging
import ssl
from collections.abc import AsyncIterator
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import Any
from urllib.parse import quote

import aiohttp
import stripe

from phaseboard import Database, NotFound, Outage, Park, Refused
from phaseboard.ext.cases import installation_id
from phaseboard.ext.values import decimals
from phaseboard.shop.orders.money import format_minor
from phaseboard.shop.payment.providers.provider import Intent, Provider, State

# A request or an object in Stripe's own JSON.
Json = dict[str, Any]

TIMEOUT_SECONDS = 30
CONNECTIONS = 512
KEY_TRIES = 20

# Where Stripe does not count in hundredths. It does for ISK and UGX, which ISO gives no decimals.
_PLACES = dict.fromkeys(
    ("BIF", "CLP", "DJF", "GNF", "JPY", "KMF", "KRW", "MGA", "PYG", "RWF", "VND", "VUV"), 0
)
_PLACES |= dict.fromkeys(("XAF", "XOF", "XPF"), 0)
_PLACES |= dict.fromkeys(("BHD", "JOD", "KWD", "OMR", "TND"), 3)

_STATES: dict[str, State] = {
    "requires_payment_method": "prepared",
    "requires_confirmation": "prepared",
    "requires_action": "needs_customer",
    "succeeded": "succeeded",
    "canceled": "voided",
}
_GONE = ("failed", "canceled")  # refunds whose money did not go back


class Stripe(Provider):
    def __init__(self, key: str, database: Database, url: str | None = None) -> None:
        stripe.enable_telemetry = False
        logging.getLogger("stripe").setLevel(logging.WARNING)  # it logs every request as info
        self._key, self._url, self._database = key, url, database
        self._installation = ""
        self._client: stripe.StripeClient | None = None

    async def prepare(self, key: str, order_id: str, amount_minor: int, currency: str) -> Intent:
        try:
            amount = to_stripe(amount_minor, currency)
        except Refused as refusal:  # the sale is good, so a person decides
            raise Park(refusal.code, refusal.message) from None
        params = {
            "amount": amount,
            "currency": currency.lower(),
            "description": f"Order {order_id}",
            "automatic_payment_methods": {"enabled": True, "allow_redirects": "never"},
            "metadata": {"order_id": order_id, "phaseboard": await self._mark(order_id)},
        }
        try:
            return await self._intent(await self._once("payment_intents", params, key))
        except stripe.InvalidRequestError as error:
            if error.code in ("amount_too_small", "amount_too_large"):
                raise Refused(error.code, _said(error)) from None
            raise Park("provider_refused", _said(error)) from None

    async def confirm(self, intent_id: str, token: str, key: str, away: bool = False) -> Intent:
        """`token` is a payment method, CUSTOMER/METHOD for a saved one, or a card token."""
        customer, _, method = token.rpartition("/")
        try:
            if method.startswith("tok_"):
                card = {"type": "card", "card": {"token": method}}
                method = (await self._once("payment_methods", card, key))["id"]
            if customer:
                await self._send("post", _path(intent_id), customer=customer)
            path, params = f"{_path(intent_id)}/confirm", {"payment_method": method}
            return await self._intent(await self._once(path, params, key))
        except (stripe.CardError, stripe.InvalidRequestError) as error:
            if (found := await self.look_up(intent_id)).state != "prepared":
                return found
            if isinstance(error, stripe.CardError):
                return replace(found, state="declined", message=_said(error))
            # No bank said no. An unknown method is also what another account's key would meet.
            raise Park("provider_refused", _said(error)) from None

    async def void(self, intent_id: str) -> Intent:
        try:
            return await self._intent(await self._send("post", f"{_path(intent_id)}/cancel"))
        except stripe.InvalidRequestError:  # it has succeeded, is processing, or was cancelled
            return await self.look_up(intent_id)

    async def refund(self, intent_id: str, amount_minor: int, key: str) -> Intent:
        intent, mark = await self.look_up(intent_id), await self._mark(key)
        params = {"payment_intent": intent_id, "amount": to_stripe(amount_minor, intent.currency)}
        # Stripe forgets a key after a day, but a refund keeps its mark.
        params["metadata"] = {"phaseboard": mark}
        ours = [r for r in await self._refunds(intent_id) if _noted(r, "phaseboard") == mark]
        if all(each["status"] in _GONE for each in ours):
            try:
                made = await self._once("refunds", params, f"{key} {len(ours)}", harmless=False)
            except (stripe.InvalidRequestError, stripe.CardError) as error:
                raise Refused("refund_refused", _said(error)) from None
            if made["status"] in _GONE:
                cause = made.get("failure_reason") or made["status"]
                raise Refused("refund_failed", f"Stripe could not refund it: {cause}.")
        return await self.look_up(intent_id)

    async def look_up(self, intent_id: str) -> Intent:
        try:
            intent = await self._intent(await self._send("get", _path(intent_id)))
        except stripe.InvalidRequestError:
            message = f"Stripe has no {intent_id}. Is the key of another account or mode?"
            raise NotFound("unknown_payment", message) from None
        if intent.state != "succeeded":
            return intent
        gone_back = [
            r["amount"] for r in await self._refunds(intent_id) if r["status"] not in _GONE
        ]
        return replace(intent, refunded_minor=from_stripe(sum(gone_back), intent.currency))

    async def find(self, order_id: str) -> list[Intent]:
        """A search lags, usually by under a minute, so each find is looked up afresh."""
        query = f'metadata["phaseboard"]:"{await self._mark(order_id)}"'
        found = await self._all("payment_intents/search", query=query)
        return [await self.look_up(each["id"]) for each in found]

    async def charges(self, since_ms: int) -> AsyncIterator[list[Intent]]:
        async for page in self._pages("payment_intents", created={"gte": since_ms // 1000}):
            found = [await self._intent(each) for each in page if _noted(each, "phaseboard")]
            yield [each for each in found if each.order_id and each.state == "succeeded"]

    async def aclose(self) -> None:
        if self._client:
            await self._http.close_async()  # type: ignore[no-untyped-call]

    async def _send(self, method: str, path: str, **params: Any) -> Json:
        """Turns all but Stripe's verdict on the request itself into an Outage.

        The request is a raw one, because the library's objects would more than double its cost.
        """
        self._client = self._client or self._connect()
        try:
            answer = await self._client.raw_request_async(method, f"/v1/{path}", **params)
        except (stripe.AuthenticationError, stripe.PermissionError) as error:
            # Stripe's own message quotes part of the key.
            message = f"Stripe refuses PHASEBOARD_STRIPE_KEY (HTTP {error.http_status})."
            raise Outage("provider_key", message) from None
        except (stripe.CardError, stripe.InvalidRequestError):
            raise
        except (stripe.StripeError, aiohttp.ClientError, TimeoutError) as error:
            status = getattr(error, "http_status", None)
            cause = f"answered {status}" if status else "did not answer"
            raise Outage("provider_down", f"Stripe {cause}.") from error
        return dict(answer.data)

    async def _once(self, path: str, params: Json, key: str, *, harmless: bool = True) -> Json:
        """Stripe replays an error for a day too. Past one, go on to the next key of a fixed series.

        A 500 may have had an effect, so it is passed only where a repeat is `harmless`.
        """
        tries = 0
        while True:
            named = await self._mark(f"{key} {path} {params} {tries}")
            try:
                return await self._send("post", path, idempotency_key=named, **params)
            except (stripe.InvalidRequestError, Outage) as error:
                cause = (error.__cause__ if harmless else None) or error
                replayed = getattr(cause, "headers", {}).get("Idempotent-Replayed") == "true"
                if not replayed or (tries := tries + 1) == KEY_TRIES:
                    raise

    async def _all(self, path: str, **params: str) -> list[Json]:
        return [each async for page in self._pages(path, **params) for each in page]

    async def _pages(self, path: str, **params: Any) -> AsyncIterator[list[Json]]:
        while True:
            page = await self._send("get", path, limit=100, **params)
            yield (found := page["data"])
            if not page["has_more"]:
                return
            after = page.get("next_page")  # only a search has one
            params |= {"page": after} if after else {"starting_after": found[-1]["id"]}

    async def _refunds(self, intent_id: str) -> list[Json]:
        return await self._all("refunds", payment_intent=intent_id)

    async def _mark(self, text: str) -> str:
        """A digest of the text and this installation, as other shops may share the account."""
        if not self._installation:
            self._installation = await self._database.read(installation_id)
        return hashlib.sha256(f"{self._installation} {text}".encode()).hexdigest()

    async def _intent(self, found: Json) -> Intent:
        currency, order_id = found["currency"].upper(), _noted(found, "order_id")
        ours = _noted(found, "phaseboard") == await self._mark(order_id)
        state, failure = _STATES.get(found["status"], "processing"), found.get("last_payment_error")
        return Intent(
            found["id"],
            "declined" if failure and state == "prepared" else state,
            from_stripe(found["amount"], currency),
            currency,
            message=(failure or {}).get("message") or "",
            order_id=order_id if ours else "",
        )

    def _connect(self) -> stripe.StripeClient:
        tls = ssl.create_default_context(cafile=stripe.ca_bundle_path)
        self._http = stripe.AIOHTTPClient(
            aiohttp.ClientTimeout(TIMEOUT_SECONDS),
            connector=aiohttp.TCPConnector(limit=CONNECTIONS, ssl=tls),
        )
        return stripe.StripeClient(
            self._key,
            base_addresses={"api": self._url} if self._url else {},
            http_client=self._http,
            max_network_retries=0,  # the case retries, and looks the payment up first
        )


def to_stripe(amount_minor: int, currency: str) -> int:
    amount = amount_minor * _scale(currency)
    # Stripe's thousandths must end in a zero.
    if amount % (10 if _PLACES.get(currency) == 3 else 1):
        shown = f"{format_minor(amount_minor, currency)} {currency}"
        raise Refused("amount_not_supported", f"Stripe cannot move {shown} without rounding it.")
    return int(amount)


def from_stripe(amount: int, currency: str) -> int:
    return int(amount / _scale(currency))


@cache
def _scale(currency: str) -> Fraction:
    return Fraction(10) ** (_PLACES.get(currency, 2) - decimals(currency))


def _path(intent_id: str) -> str:
    return f"payment_intents/{quote(intent_id, safe='')}"


def _noted(thing: Json, name: str) -> str:
    return str((thing.get("metadata") or {}).get(name, ""))


def _said(error: stripe.StripeError) -> str:
    return error.user_message or "Stripe refused the request."
