"""Routes for news of orders: a program's reports, and the signed webhooks of web shops."""

import base64
import hmac
import re
from collections.abc import Callable
from typing import Annotated

import structlog
from fastapi import Request, Response
from pydantic import Field, SecretStr, StrictBool
from pydantic_core import from_json

from phaseboard import Invalid
from phaseboard.client import ReportOutcomes, WebhookOutcome
from phaseboard.ext.api import BATCH_LIMIT, Body, JsonResponse, Routes, allowed, engine_of, problem
from phaseboard.ext.cases import Caller
from phaseboard.shop.orders.model import Id, Order
from phaseboard.shop.settings import ShopSettings
from phaseboard.shop.storefronts import operations, webhooks
from phaseboard.shop.storefronts.webhooks import Delivery, Payload

storefront_routes = Routes("web shops")
storefront_webhooks = Routes("web shops", signed=True)

# WooCommerce tries a new webhook with this form, unsigned.
_PING = re.compile(rb"webhook_id=\d{1,20}")

log = structlog.get_logger()


class Reports(Body):
    orders: list[Order] = Field(max_length=BATCH_LIMIT)
    source: StrictBool = Field(False, description="They come from the shop that their ids name.")
    changed: list[Id] = Field([], max_length=BATCH_LIMIT, description="Ids to hold for a person.")


@storefront_routes.post("/orders/reports", response_model=ReportOutcomes)
async def report_orders(
    request: Request, caller: Annotated[Caller, allowed(operations.report_orders)], given: Reports
) -> Response:
    results = await operations.report_orders(
        engine_of(request), caller, given.orders, given.source, given.changed
    )
    return JsonResponse(ReportOutcomes(results=results))


@storefront_webhooks.post("/shopify/{shop:text}", response_model=WebhookOutcome)
async def shopify_webhook(request: Request, shop: str) -> Response:
    secret = engine_of(request).use(ShopSettings).shopify_secrets.get(shop)
    headers = ("x-shopify-hmac-sha256", "x-shopify-topic")
    return await _take(request, shop, secret, *headers, webhooks.from_shopify)


@storefront_webhooks.post("/woocommerce/{shop:text}", response_model=WebhookOutcome)
async def woocommerce_webhook(request: Request, shop: str) -> Response:
    secret = engine_of(request).use(ShopSettings).woocommerce_secrets.get(shop)
    if secret and _PING.fullmatch(await request.body()):
        return JsonResponse(WebhookOutcome(outcome="ignored"))
    headers = ("x-wc-webhook-signature", "x-wc-webhook-topic")
    return await _take(request, shop, secret, *headers, webhooks.from_woocommerce)


async def _take(
    request: Request,
    shop: str,
    secret: SecretStr | None,
    signature_header: str,
    topic_header: str,
    read: Callable[[str, str, Payload], Delivery | None],
) -> Response:
    if not secret:
        return problem(404, "unknown_shop", "No secret is set for a shop of this name.")
    body = await request.body()
    right = base64.b64encode(hmac.digest(secret.get_secret_value().encode(), body, "sha256"))
    if not hmac.compare_digest(right, request.headers.get(signature_header, "").encode()):
        return problem(401, "bad_signature", f"{signature_header} does not fit the shop's secret.")
    try:
        payload = from_json(body, allow_inf_nan=False)
    except ValueError:
        payload = None
    topic = request.headers.get(topic_header)
    if not (topic and isinstance(payload, dict)):
        raise Invalid("invalid_webhook", f"A webhook needs a JSON object and {topic_header}.")
    try:
        delivery = read(shop, topic, payload)
    except Invalid as error:
        log.warning("webhook_refused", shop=shop, topic=topic, cause=error.message)
        raise
    outcome = await webhooks.receive(engine_of(request), shop, delivery) if delivery else None
    return JsonResponse(WebhookOutcome(outcome=outcome or "ignored"))
