"""Stripe's webhooks, which carry a signature in place of a token."""

import msgspec
import structlog
from fastapi import Request, Response

from phaseboard import Invalid, NotFound
from phaseboard.client import WebhookOutcome
from phaseboard.ext.api import JsonResponse, Routes, engine_of, problem
from phaseboard.shop.payment.events import handle_event
from phaseboard.shop.settings import ShopSettings

TOLERANCE_SECONDS = 300

payment_webhooks = Routes("webhooks", signed=True)
log = structlog.get_logger()


class _Object(msgspec.Struct):
    object: str = ""
    id: str | None = None
    payment_intent: str | None = None  # of a charge, a refund or a dispute


class _Data(msgspec.Struct):
    object: _Object


class _Event(msgspec.Struct):
    id: str
    type: str
    livemode: bool
    data: _Data


@payment_webhooks.post("/stripe", response_model=WebhookOutcome)
async def stripe_event(request: Request) -> Response:
    engine = engine_of(request)
    settings = engine.use(ShopSettings)
    if not (
        settings.payments == "stripe" and settings.stripe_key and settings.stripe_signing_secret
    ):
        raise NotFound("no_webhook", "Set PHASEBOARD_STRIPE_SIGNING_SECRET to hear from Stripe.")
    from stripe import SignatureVerificationError, WebhookSignature

    body, secret = await request.body(), settings.stripe_signing_secret.get_secret_value()
    try:
        signature = request.headers.get("stripe-signature", "")
        WebhookSignature.verify_header(body.decode(), signature, secret, TOLERANCE_SECONDS)
    except (SignatureVerificationError, UnicodeError):
        return problem(401, "bad_signature", "The signature is missing, wrong or too old.")
    try:
        event = msgspec.json.decode(body, type=_Event)
    except msgspec.DecodeError as error:
        raise Invalid("invalid_event", f"This is not a snapshot event: {error}.") from None

    about = event.data.object
    intent_id = about.id if about.object == "payment_intent" else about.payment_intent
    if event.livemode != settings.stripe_is_live:
        log.warning("payment_event_wrong_mode", id=event.id, livemode=event.livemode)
        return JsonResponse(WebhookOutcome(outcome="wrong_mode"))
    if not intent_id:
        return JsonResponse(WebhookOutcome(outcome="ignored"))
    outcome = await handle_event(engine, event.id, event.type, intent_id)
    return JsonResponse(WebhookOutcome(outcome=outcome))
