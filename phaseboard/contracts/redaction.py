"""Keeps secrets out of text: the process log, and every message that a case or an answer keeps."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from pydantic import BaseModel

from phaseboard.contracts.core_schemas import SECRETS
from phaseboard.contracts.variables import environment

HIDDEN = "[hidden]"
# A shorter setting would blank out ordinary words.
MIN_SECRET_LENGTH = 6
# A case's secret may be a PIN. One that short is hidden only where it stands as a word.
MIN_WORD_LENGTH = 3

_NAMES = r"(?:token|secret|password|passwd|authorization|cookie|(?:api|audit|access)[_-]?key)"
_IN_QUERY = r"(?:[\w-]{0,40}(?:key|signature|credential)|sig|auth|pass|pwd|appid|jwt)"
_SECRET_NAME = re.compile(rf"{_NAMES}$", re.I)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)([^\s/]{1,500})(?=@)")
# Each hides what follows its first group.
_SHAPES = [
    _URL_PASSWORD,
    re.compile(r"(://)[\w.~%+=-]{16,500}(?=:?@)"),  # a key in place of the user's name
    re.compile(rf"""([?&](?:amp;)?{_IN_QUERY}=)[^\s&"'#)\[]+""", re.I),
    # "Basic subscription" is prose.
    re.compile(r"(\b(?:[Bb]earer|Basic) )(?![A-Z]?[a-z-]{1,19}\.?(?![\w.~+/=-]))[\w.~+/=-]{8,}"),
    re.compile(rf"({_NAMES}: (?:Token )?)(?=[\w.~+/=-]{{0,500}}\d)[\w.~+/=-]{{12,}}", re.I),
    re.compile(rf"""({_NAMES}\\?["']?\s?[=:]\s?b?\\?(["']))(?:(?!\2).){{1,500}}""", re.I),
    re.compile(rf"""({_NAMES}=)[^\s&"',;)\[]+""", re.I),
    # Our own tokens, and the keys and card tokens of the providers.
    re.compile(r"(\b(?:pb_|sk-|[sr]k_(?:live|test)_|whsec_))[\w+/=-]{8,}"),
    re.compile(r"(\b(?:tok_|pm_|[a-z]+_\w{1,64}_secret_))\w{4,}"),
    re.compile(r"()\b[0-9a-f]{64}\b"),  # the secrets that a data folder generates
    # Pydantic quotes the input that it refuses, which may be a case's whole input.
    re.compile(r"(input_value=).{0,500}?(?=, input_type=)"),
]
_noted: ContextVar[set[str] | None] = ContextVar("secrets", default=None)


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
        self._hide(secrets_in(value))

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
        return self.hide(value if isinstance(value, str) else repr(value))

    def hide(self, text: str, more: Iterable[str] = ()) -> str:
        """The text without the settings' secrets, this task's, and all that looks like one."""
        for secret in sorted({*more, *(_noted.get() or ())}, key=len, reverse=True):
            if len(secret) >= MIN_SECRET_LENGTH:
                for form in (
                    secret,
                    quote(secret, safe=""),
                    quote_plus(secret),
                    repr(secret)[1:-1],
                ):
                    text = text.replace(form, HIDDEN)
            elif len(secret) >= MIN_WORD_LENGTH:
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, text)
        for secret in self._known:
            text = text.replace(secret, HIDDEN)
        for shape in _SHAPES:
            text = shape.sub(_after_its_lead, text)
        return text


@cache
def process_redactor() -> Redactor:
    """The one for all that this process logs. It learns more secrets as settings are read."""
    return Redactor(environment())


def hide_secrets(text: str, *values: object) -> str:
    """`text` without what the log hides, nor the secrets inside `values`, such as arguments."""
    return process_redactor().hide(text, secrets_in(values))


def start_noting_secrets() -> None:
    """From here on, this task's messages hide each secret that it or its threads check or load."""
    _noted.set(set())


def note_secrets(value: object) -> None:
    """Hide the secrets inside a value from this task's messages, if it is noting them."""
    if (noted := _noted.get()) is not None:
        noted.update(list(secrets_in(value)))


def secrets_in(value: object) -> Iterator[str]:
    """The text of each of pydantic's secrets, at any depth."""
    waiting, seen = [(value, False)], {}
    while waiting:
        value, secret = waiting.pop()
        if (id(value), secret) in seen:  # refused arguments may contain themselves
            continue
        seen[id(value), secret] = value
        inside: Iterable[object] = ()
        if isinstance(value, SECRETS):
            inside, secret = [value.get_secret_value()], True
        elif isinstance(value, Mapping | BaseModel):
            inside = (value if isinstance(value, Mapping) else vars(value)).values()
        elif isinstance(value, list | tuple | set | frozenset):
            inside = value
        elif is_dataclass(value):
            inside = [getattr(value, field.name, None) for field in fields(value)]
        elif secret and isinstance(value, bytes):
            yield from (value.decode(errors="replace"), repr(value)[2:-1])
        elif secret and value is not None:
            yield str(value).encode(errors="replace").decode()
        waiting += [(each, secret) for each in inside]


def _after_its_lead(found: re.Match[str]) -> str:
    return found[1] + HIDDEN


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))
