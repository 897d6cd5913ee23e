"""Which payment provider the settings name."""

import re
from importlib.util import find_spec

from phaseboard import Database, Misconfigured, Outage, Resources
from phaseboard.ext.cases import Engine
from phaseboard.shop.payment.providers.provider import Provider
from phaseboard.shop.payment.providers.sandbox import Sandbox
from phaseboard.shop.settings import ShopSettings


def require_stripe(settings: ShopSettings) -> None:
    key = settings.stripe_key.get_secret_value() if settings.stripe_key else ""
    if not re.fullmatch(r"[sr]k_(test|live)_\w+", key, re.ASCII):
        message = "Set PHASEBOARD_STRIPE_KEY to a secret or restricted key: sk_… or rk_…."
        raise Misconfigured("bad_setting", message)
    if not (find_spec("stripe") and find_spec("aiohttp")):
        message = "Stripe needs the 'stripe' extra of phaseboard, which is not installed."
        raise Misconfigured("missing_extra", message)


def make_provider(resources: Resources) -> Provider:
    settings = resources.use(ShopSettings)
    if settings.payments == "sandbox":
        return Sandbox(resources.use(Database))
    if settings.payments == "stripe" and settings.stripe_key:
        from phaseboard.shop.payment.providers.stripe import Stripe

        return Stripe(resources.use(Engine), settings)
    raise Outage("no_provider", "This process has no payment provider. Set PHASEBOARD_PAYMENTS.")
