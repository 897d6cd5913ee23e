"""A shop's settings. Each field is the variable PHASEBOARD_<FIELD>."""

from typing import Annotated, Literal

from pydantic import SecretStr

from phaseboard.shop.policy import Policy, from_text


class ShopSettings(Policy):
    # With none, a card order is refused at intake.
    payments: Annotated[Literal["sandbox", "stripe"] | None, from_text(str.lower)] = None
    stripe_key: SecretStr | None = None
    stripe_signing_secret: SecretStr | None = None
    stripe_url: str | None = None  # of a stand-in for Stripe's API
    # Models for drafts and questions, with commas between. The later ones are fallbacks.
    model: str = ""
    # The server of the "local:" models, and its key.
    model_url: str | None = None
    model_key: SecretStr | None = None
    model_per_minute: float | None = None
    model_at_once: int | None = None
    # With "auto", a draft that raises no doubt needs no person.
    drafts: Annotated[Literal["confirm", "auto"], from_text(str.lower)] = "confirm"
