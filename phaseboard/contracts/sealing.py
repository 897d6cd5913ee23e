"""Secrets inside stored JSON. Each is encrypted, so whatever shows that JSON cannot show it."""

import base64
import hmac
import os
import re
from collections.abc import Container
from contextvars import ContextVar
from functools import cache
from typing import Any
from weakref import WeakSet

from phaseboard.contracts.errors import Misconfigured

# What people, models and remote agents see in place of a secret, as pydantic writes it.
MASK = "**********"
_PREFIX = f"{MASK}sealed."
_TOKEN = re.compile(rf"{re.escape(_PREFIX)}([0-9a-f]{{8}})\.([\w-]+)", re.ASCII)
_QUOTED_TOKEN = re.compile(f'"{_TOKEN.pattern}"', re.ASCII)
# A secret is padded to a multiple of this, so that its token does not give its length away.
_BLOCK_BYTES = 48


class Seal:
    """An engine's key for secrets, derived from its audit key.

    Equal secrets give equal tokens, because stored JSON is compared as text.
    """

    def __init__(self, audit_key: bytes) -> None:
        self._key = hmac.digest(audit_key, b"\0seal secrets", "sha512")
        self.id = hmac.digest(self._key, b"id", "sha256").hex()[:8]
        _keys[self.id] = self._key

    def open(self) -> None:
        """Seal under this key until `close`."""
        _open.add(self)

    def close(self) -> None:
        """What it sealed can still be read."""
        _open.discard(self)

    def choose(self) -> None:
        """Say that this task works for this engine, in case the process has several."""
        _chosen.set(self)

    def token(self, secret_json: bytes) -> str:
        """The text that is stored in a secret's place."""
        padded = secret_json + b" " * (-len(secret_json) % _BLOCK_BYTES)
        sealed = base64.urlsafe_b64encode(_cipher(self._key).encrypt(padded, None))
        return f"{_PREFIX}{self.id}.{sealed.decode().rstrip('=')}"


_keys: dict[str, bytes] = {}
_open = WeakSet[Seal]()
_chosen: ContextVar[Seal | None] = ContextVar("seal", default=None)


def current_seal() -> Seal:
    """That of the engine that is at work here."""
    seals = {seal.id: seal for seal in _open.copy()}
    if (chosen := _chosen.get()) and chosen.id in seals:
        return chosen
    if len(seals) > 1:
        message = "This process has several audit keys. Call engine.seal.choose() to pick one."
        raise Misconfigured("audit_key", message)
    return next(iter(seals.values())) if seals else _passing_seal()


def unsealed(text: str) -> str:
    """Stored JSON with its secrets in the clear. Raises ValueError if one cannot be opened."""
    return _QUOTED_TOKEN.sub(_secret_json, text) if _PREFIX in text else text


def masked(text: str, but: Container[str] = ()) -> str:
    """Stored JSON as it is shown, with asterisks for each sealed secret."""
    if _PREFIX not in text:
        return text
    return _TOKEN.sub(lambda token: token[0] if token[0] in but else MASK, text)


def masked_bytes(text: bytes) -> bytes:
    """`masked`, for a whole answer that is already encoded."""
    return masked(text.decode()).encode() if _PREFIX.encode() in text else text


def _secret_json(token: re.Match[str]) -> str:
    from cryptography.exceptions import InvalidTag

    try:
        sealed = base64.urlsafe_b64decode(token[2] + "==")
        return str(_cipher(_keys[token[1]]).decrypt(sealed, None).decode().rstrip())
    except (KeyError, InvalidTag, ValueError):
        raise ValueError("A secret in it is damaged, or sealed under another audit key.") from None


@cache
def _cipher(key: bytes) -> Any:
    # Imported here, so that only an App with secrets pays for it.
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    return AESSIV(key)


@cache
def _passing_seal() -> Seal:
    """With no engine, nothing that is sealed outlives the process."""
    return Seal(os.urandom(32))
