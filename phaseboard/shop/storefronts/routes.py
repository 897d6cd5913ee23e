"""Signed webhooks from web shops. They carry no token, so they stand outside /v1."""

import base64
import hmac
import re
from collections.abc import Callable

import structlog
from fastapi import Request, Response
from pydantic import SecretStr
from pydantic_core import from_json

from phaseboard.api.wire import JsonResponse, Routes, engine_of, problem
from phaseboard.contracts.errors import Invalid
from phaseboard.shop.settings import ShopSettings
from phaseboard.shop.storefronts import webhooks as storefronts
from phaseboard.shop.storefronts.webhooks import Delivery, Payload

router = Routes("web shops", signed=True)

# WooCommerce tries a new webhook with this form, unsigned.
_PING = re.compile(rb"webhook_id=\d{1,20}")

log = structlog.get_logger()


@router.post("/shopify/{shop:text}")
async def shopify_webhook(request: Request, shop: str) -> Response:
    secret = engine_of(request).use(ShopSettings).shopify_secrets.get(shop)
    headers = ("x-shopify-hmac-sha256", "x-shopify-topic")
    return await _take(request, shop, secret, *headers, storefronts.from_shopify)


@router.post("/woocommerce/{shop:text}")
async def woocommerce_webhook(request: Request, shop: str) -> Response:
    secret = engine_of(request).use(ShopSettings).woocommerce_secrets.get(shop)
    if secret and _PING.fullmatch(await request.body()):
        return JsonResponse({"outcome": "ignored"})
    headers = ("x-wc-webhook-signature", "x-wc-webhook-topic")
    return await _take(request, shop, secret, *headers, storefronts.from_woocommerce)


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
    outcome = await storefronts.receive(engine_of(request), shop, delivery) if delivery else None
    return JsonResponse({"outcome": outcome or "ignored"})
