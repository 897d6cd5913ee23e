"""The server's settings. Each field is the variable PHASEBOARD_<FIELD>."""

import re
from typing import Annotated

from pydantic import Field, SecretStr

from phaseboard.jobs.settings import JobSettings
from phaseboard.shop.policy import from_text

_NAMES = from_text(lambda text: text.lower().replace(",", " ").split())


def _by_shop(text: str) -> dict[str, str]:
    # WooCommerce's own secrets hold commas, so only one that starts another NAME= separates.
    pairs = [part.strip().partition("=") for part in re.split(r",(?=\s*[\w.-]+=)", text)]
    secrets = {name: secret for name, _, secret in pairs if re.fullmatch(r"[\w.-]{1,64}", name)}
    if len(secrets) < len(pairs) or not all(len(secret) >= 16 for secret in secrets.values()):
        raise ValueError("write it as NAME=SECRET,NAME=SECRET, with 16 characters or more a secret")
    return secrets


class ApiSettings(JobSettings):
    token: str = Field(min_length=1, repr=False)
    # Requests a second, for each token and API process. Too low, and a bulk sender is slowed.
    rate_limit: int = Field(5000, gt=0)
    # The secret that signs each web shop's webhooks, by the name that its order ids start with.
    shopify_secrets: Annotated[dict[str, SecretStr], from_text(_by_shop)] = Field({})
    woocommerce_secrets: Annotated[dict[str, SecretStr], from_text(_by_shop)] = Field({})
    # Names under which pages are served, besides localhost and IP addresses.
    allowed_hosts: Annotated[list[Annotated[str, Field(pattern=r"^[\w*.-]+$")]], _NAMES] = Field([])
