"""Stripe as the provider. Import this only where it is the one: its library is large."""

import hashlib
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import stripe

from phaseboard import Call, NotFound, Outage, Pace, Park, Refused
from phaseboard.ext.cases import Engine, installation_id
from phaseboard.ext.pacing import paced
from phaseboard.ext.sql import Page
from phaseboard.shop.payment.providers.provider import Intent, Provider, Work
from phaseboard.shop.payment.providers.stripe_api import StripeApi
from phaseboard.shop.payment.providers.stripe_objects import (
    Json,
    from_stripe,
    has_failed,
    noted,
    state_of,
    sum_up_disputes,
    to_stripe,
)
from phaseboard.shop.settings import ShopSettings

KEY_TRIES = 20

# With this expanded, one answer has a payment's first refunds, and says whether it is disputed.
_REFUNDS = "latest_charge.refunds"
_DISPUTED = ("charge_disputed", "refund_disputed_payment")


class Stripe(Provider):
    def __init__(self, engine: Engine, settings: ShopSettings) -> None:
        self._engine, self._api = engine, StripeApi(engine, settings)
        self._installation = ""
        # Payments that this process has prepared with their customer, and has yet to confirm.
        self._with_customer: set[str] = set()

    def turn(self, call: Call[Any], work: Work) -> AbstractAsyncContextManager[None]:
        """Enough tools to use the whole pace, and so few that a request waits only a second."""
        return paced(self._engine, Pace(f"stripe {work}", at_once=self._api.per_second), call)

    async def prepare(
        self, key: str, order_id: str, amount_minor: int, currency: str, token: str = ""
    ) -> Intent:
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
        if customer := token.rpartition("/")[0]:
            params["customer"] = customer
        try:
            made = await self._once("payment_intents", params, key)
        except stripe.InvalidRequestError as error:
            if error.code in ("amount_too_small", "amount_too_large"):
                raise Refused(error.code, _said(error)) from None
            raise Park("provider_refused", _said(error)) from None
        if made.get("customer"):
            self._with_customer.add(made["id"])
        return await self._intent(made)

    async def confirm(self, intent_id: str, token: str, key: str, away: bool = False) -> Intent:
        """`token` is a payment method, CUSTOMER/METHOD for a saved one, or a card token."""
        customer, _, method = token.rpartition("/")
        lacks_customer = customer and intent_id not in self._with_customer
        self._with_customer.discard(intent_id)
        try:
            if method.startswith("tok_"):
                card = {"type": "card", "card": {"token": method}}
                method = (await self._once("payment_methods", card, key))["id"]
            if lacks_customer:
                await self._api.send("post", _path(intent_id), customer=customer)
            params: Json = {"payment_method": method}
            if customer and away:
                params["off_session"] = True
            return await self._intent(await self._once(f"{_path(intent_id)}/confirm", params, key))
        except (stripe.CardError, stripe.InvalidRequestError) as error:
            if (found := await self.look_up(intent_id)).state != "prepared":
                return found
            if isinstance(error, stripe.CardError):
                return replace(found, state="declined", message=_said(error))
            # No bank said no. An unknown method is also what another account's key would meet.
            raise Park("provider_refused", _said(error)) from None

    async def void(self, intent_id: str) -> Intent:
        self._with_customer.discard(intent_id)
        try:
            return await self._intent(await self._api.send("post", f"{_path(intent_id)}/cancel"))
        except stripe.InvalidRequestError:  # it has succeeded, is processing, or was cancelled
            return await self.look_up(intent_id)

    async def refund(self, intent_id: str, amount_minor: int, key: str) -> Intent:
        found, mark = await self._fetch(intent_id), await self._mark(key)
        amount = to_stripe(amount_minor, found["currency"].upper())
        # Stripe forgets a key after a day, but a refund keeps its mark.
        params = {"payment_intent": intent_id, "amount": amount, "metadata": {"phaseboard": mark}}
        ours = [each for each in await self._refunds(found) if noted(each, "phaseboard") == mark]
        if not all(map(has_failed, ours)):
            return await self._in_full(found)
        try:
            made = await self._once("refunds", params, f"{key} {len(ours)}", harmless=False)
        except (stripe.InvalidRequestError, stripe.CardError) as error:
            code = "disputed" if error.code in _DISPUTED else "refund_refused"
            raise Refused(code, _said(error)) from None
        if has_failed(made):
            cause = made.get("failure_reason") or made["status"]
            code = "disputed" if cause == "charge_for_pending_refund_disputed" else "refund_failed"
            raise Refused(code, f"Stripe could not refund it: {cause}.")
        return await self.look_up(intent_id)  # another refund may have been made meanwhile

    async def look_up(self, intent_id: str) -> Intent:
        return await self._in_full(await self._fetch(intent_id))

    async def find(self, order_id: str) -> list[Intent]:
        """A search lags, usually by under a minute, so each find is looked up afresh."""
        query = f'metadata["phaseboard"]:"{await self._mark(order_id)}"'
        found = await self._api.every("payment_intents/search", query=query)
        return [await self.look_up(each["id"]) for each in found]

    async def payments(self, since_ms: int, cursor: str | None) -> Page[Intent]:
        wanted = {"created": {"gte": since_ms // 1000}, "expand": [f"data.{_REFUNDS}"]}
        try:
            page = await self._api.page("payment_intents", cursor, **wanted)
        except stripe.InvalidRequestError:  # the cursor's payment is gone, as test data can be
            page = await self._api.page("payment_intents", None, **wanted)
        ours = [await self._in_full(each) for each in page.items if await self._order_id(each)]
        return Page(ours, page.next)

    async def aclose(self) -> None:
        await self._api.aclose()

    async def _once(self, path: str, params: Json, key: str, *, harmless: bool = True) -> Json:
        """Stripe replays an error for a day too. Past one, go on to the next key of a fixed series.

        A 500 may have had an effect, so it is passed only where a repeat is `harmless`.
        """
        tries = 0
        while True:
            named = await self._mark(f"{key} {path} {params} {tries}")
            try:
                return await self._api.send("post", path, idempotency_key=named, **params)
            except (stripe.InvalidRequestError, Outage) as error:
                cause = (error.__cause__ if harmless else None) or error
                replayed = getattr(cause, "headers", {}).get("Idempotent-Replayed") == "true"
                if not replayed or (tries := tries + 1) == KEY_TRIES:
                    raise

    async def _fetch(self, intent_id: str) -> Json:
        try:
            return await self._api.send("get", _path(intent_id), expand=[_REFUNDS])
        except stripe.InvalidRequestError:
            message = f"Stripe has no {intent_id}. Is the key of another account or mode?"
            raise NotFound("unknown_payment", message) from None

    async def _refunds(self, found: Json) -> list[Json]:
        first = _charge(found).get("refunds")
        if first and not first["has_more"]:
            return list(first["data"])
        return await self._api.every("refunds", payment_intent=found["id"])

    async def _mark(self, text: str) -> str:
        """A digest of the text and this installation, as other shops may share the account."""
        if not self._installation:
            self._installation = await self._engine.read(installation_id)
        return hashlib.sha256(f"{self._installation} {text}".encode()).hexdigest()

    async def _order_id(self, found: Json) -> str:
        order_id = noted(found, "order_id")
        return order_id if noted(found, "phaseboard") == await self._mark(order_id) else ""

    async def _intent(self, found: Json) -> Intent:
        currency = found["currency"].upper()
        return Intent(
            found["id"],
            state_of(found),
            from_stripe(found["amount"], currency),
            currency,
            message=(found.get("last_payment_error") or {}).get("message") or "",
            order_id=await self._order_id(found),
        )

    async def _in_full(self, found: Json) -> Intent:
        """With its refunds and disputes, given a payment that was fetched with its charge."""
        intent = await self._intent(found)
        if intent.state != "succeeded":
            return intent
        gone_back = sum(r["amount"] for r in await self._refunds(found) if not has_failed(r))
        intent = replace(intent, refunded_minor=from_stripe(gone_back, intent.currency))
        if not _charge(found).get("disputed"):
            return intent
        dispute, taken = sum_up_disputes(
            await self._api.every("disputes", payment_intent=intent.id)
        )
        return replace(intent, dispute=dispute, disputed_minor=taken)


def _charge(found: Json) -> Json:
    return found.get("latest_charge") or {}


def _path(intent_id: str) -> str:
    return f"payment_intents/{quote(intent_id, safe='')}"


def _said(error: stripe.StripeError) -> str:
    return error.user_message or "Stripe refused the request."
