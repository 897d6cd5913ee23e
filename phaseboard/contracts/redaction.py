"""Keeps secrets out of the log, wherever in a line they stand: a message, a field, a traceback."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from phaseboard.contracts.variables import environment

HIDDEN = "[hidden]"
# A shorter setting would blank out ordinary words.
MIN_SECRET_LENGTH = 6

_NAMES = r"(?:token|secret|password|passwd|authorization|cookie|(?:api|audit|access)[_-]?key)"
_SECRET_NAME = re.compile(rf"{_NAMES}$", re.I)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)([^\s/]{1,500})(?=@)")
# Each hides what follows its first group.
_SHAPES = [
    _URL_PASSWORD,
    re.compile(r"(\b(?:Bearer|Basic) )[\w.~+/=-]{8,}"),
    re.compile(rf"""({_NAMES}\\?["']?\s?[=:]\s?b?\\?(["']))(?:(?!\2).){{1,500}}""", re.I),
    re.compile(rf"""({_NAMES}=)[^\s&"',;)\[]+""", re.I),
    # Our own tokens, and the keys and card tokens of the providers.
    re.compile(r"(\b(?:pb_|sk-|[sr]k_(?:live|test)_|whsec_))[\w+/=-]{8,}"),
    re.compile(r"(\b(?:tok_|pm_|[a-z]+_\w{1,64}_secret_))\w{4,}"),
    re.compile(r"()\b[0-9a-f]{64}\b"),  # the secrets that a data folder generates
    # Pydantic quotes the input that it refuses, which may be a case's whole input.
    re.compile(r"(input_value=).{0,500}?(?=, input_type=)"),
]


class Redactor:
    """A structlog processor. It also hides the values of the secret ones among `settings`."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self._known: list[str] = []
        self.hide_settings(settings)

    def hide_settings(self, settings: Mapping[str, str]) -> None:
        """Hide each whose name says that it is secret, and the passwords in URLs."""
        found = {v for name, v in settings.items() if name.endswith("key") or _is_secret(name)}
        found |= set(re.findall(r"=\s*([^,]+)", settings.get("traces_headers", "")))
        for value in settings.values():
            for _, password in _URL_PASSWORD.findall(value):
                found |= {password, unquote(password)}
        self._hide(found)

    def hide_secrets_in(self, value: object) -> None:
        """Hide each of pydantic's secrets, such as a SecretStr, at any depth."""
        if isinstance(value, Secret | SecretStr | SecretBytes):
            secret = value.get_secret_value()
            self._hide(
                [secret.decode(errors="replace") if isinstance(secret, bytes) else str(secret)]
            )
        elif isinstance(value, Mapping | BaseModel):
            self.hide_secrets_in(list(dict(value).values()))
        elif isinstance(value, list | tuple | set | frozenset):
            for each in value:
                self.hide_secrets_in(each)

    def _hide(self, secrets: Iterable[str]) -> None:
        long_enough = (secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH)
        self._known = sorted({*self._known, *long_enough}, key=len, reverse=True)

    def __call__(self, _: object, __: str, event: Mapping[str, Any]) -> dict[str, Any]:
        cleaned: dict[str, Any] = self.clean(event)
        return cleaned

    def clean(self, value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, Mapping):
            return {k: HIDDEN if _is_secret(str(k)) else self.clean(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.clean, value))
        text = value if isinstance(value, str) else repr(value)
        for secret in self._known:
            text = text.replace(secret, HIDDEN)
        for shape in _SHAPES:
            text = shape.sub(rf"\1{HIDDEN}", text)
        return text


@cache
def process_redactor() -> Redactor:
    """The one for all that this process logs. It learns more secrets as settings are read."""
    return Redactor(environment())


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def hide_secrets(text: str, *values: object) -> str:
    """`text` without the secrets that are inside `values`, such as a call's arguments."""
    redactor = Redactor({})
    redactor.hide_secrets_in(values)
    return str(redactor.clean(text))
