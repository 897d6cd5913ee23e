"""Personal data becomes placeholders on its way to a model, and itself again on the way back."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

PERSONAL_FIELDS = frozenset(
    {
        "address", "billing", "card_number", "contact", "customer_name", "date_of_birth", "email",
        "first_name", "full_name", "iban", "last_name", "line1", "line2", "phone", "postal_code",
        "postcode", "ship_to", "street", "zip",
    }
)  # fmt: skip
# A product has a name too, so `name` is personal only inside one of these.
_PEOPLE = frozenset({"customer", "person", "recipient", "sender", "user"})
# These tell nobody apart, and a model may need them.
_COARSE = frozenset({"country", "region"})

_PLACEHOLDER = re.compile(r"\[[a-z]{1,12}_\d{1,6}\]")
_CARD = r"(?<![\w-])(?:[2-6]\d{3}(?:[ -]?\d{4}){3}|3[47]\d\d[ -]?\d{6}[ -]?\d{5})(?![\w-])"
_NAME = r"[A-ZÀ-Þ][\w'-]{1,30}(?: [A-ZÀ-Þ][\w'-]{1,30}){0,2}"
_STREET = "Street|St|Road|Rd|Avenue|Ave|Lane|Ln|Drive|Way|Close|Boulevard|Blvd|Place|Square|Court"
# Every repeat is bounded, so that a search takes time in proportion to the text.
_PATTERNS = re.compile(
    # Text that only looks like a placeholder is masked too, so that it comes back unchanged.
    rf"(?P<text>{_PLACEHOLDER.pattern})"
    r"|(?P<email>(?<![\w.+-])[\w.+'-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8})"
    r"|(?P<iban>\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){3,7}(?: ?[A-Z\d]{1,3}\b)?)"
    rf"|(?P<card>{_CARD})"
    r"|(?P<phone>(?<![\w.:-])(?:(?:\+|\(?0)\d(?:[ ()/-]{0,2}\d){7,13}"
    r"|\+\d{1,3} ?\(\d{1,4}\)(?:[ -]?\d){6,10}|\(?\d{3}[) .-]{1,2}\d{3}[.-]\d{4})(?![\w:]))"
    rf"|(?P<address>\b\d{{1,5}}[A-Za-z]? {_NAME} (?:{_STREET})\b"
    r"|\b[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}\b)"
)
_INTRODUCED = re.compile(
    r"(?i:\b(?:my name is|(?:mrs?|ms|dr)\.?) "
    r"|\b(?:regards|sincerely|thanks|thank you|cheers|best|wishes)(?:,\s{1,4}|[.!]?\r?\n\s{0,4}))"
    rf"({_NAME})"
)
_WORD = re.compile(r"\w+")


def without_cards(text: str) -> str:
    """The text with each card number replaced by a note that one was removed."""
    return re.sub(_CARD, "(card number removed)", text)


def without_placeholders(text: str) -> str:
    return _PLACEHOLDER.sub("", text)


class Mask:
    """One conversation's placeholders. A value keeps its placeholder wherever it appears."""

    def __init__(self, fields: Collection[str] = ()) -> None:
        self._fields = PERSONAL_FIELDS | set(fields)
        self.values: dict[str, str] = {}
        self._placeholders: dict[str, str] = {}
        # Values to look for in free text, by their first word.
        self._known: dict[str, dict[str, str]] = {}

    def restore(self, values: dict[str, str]) -> None:
        for placeholder, value in values.items():
            self.values[placeholder], self._placeholders[value] = value, placeholder
            self._learn(placeholder[1:].partition("_")[0], value)

    def hide(self, data: Any) -> Any:
        """JSON data with its personal fields masked, and what is found in its free text."""
        for kind, value in self._personal(data, "", None):
            self._learn(kind, value)
        return self._hide(data, "", None)

    def reveal(self, data: Any) -> Any:
        def original(found: re.Match[str]) -> str:
            return self.values.get(found[0], found[0])

        return _map_text(data, lambda text: _PLACEHOLDER.sub(original, text))

    def _kind(self, field: str, parent: str, inherited: str | None) -> str | None:
        field = field.lower()
        if field in self._fields or (field == "name" and (parent in _PEOPLE or inherited)):
            return next((k for k in ("name", "email", "phone") if k in field), "private")
        return None if field in _COARSE else inherited

    def _personal(self, data: Any, field: str, kind: str | None) -> Iterator[tuple[str, str]]:
        if isinstance(data, dict):
            for key, value in data.items():
                yield from self._personal(value, key, self._kind(key, field, kind))
        elif isinstance(data, list):
            for value in data:
                yield from self._personal(value, field, kind)
        elif isinstance(data, str):
            if kind:
                yield kind, data
            yield from (("name", name) for name in _INTRODUCED.findall(data))

    def _hide(self, data: Any, field: str, kind: str | None) -> Any:
        if isinstance(data, dict):
            return {
                self._text(key): self._hide(value, key, self._kind(key, field, kind))
                for key, value in data.items()
            }
        if isinstance(data, list):
            return [self._hide(value, field, kind) for value in data]
        if kind and data and not isinstance(data, bool):
            return self._placeholder(kind, str(data))
        return self._text(data) if isinstance(data, str) else data

    def _learn(self, kind: str, value: str) -> None:
        for part in [value, *value.split()] if kind == "name" else [value]:
            if len(part) > 2 and (word := _WORD.match(part)):
                self._known.setdefault(word[0].lower(), {})[part.lower()] = kind

    def _text(self, text: str) -> str:
        spans = [(m.start(), -m.end(), m.lastgroup or "") for m in _PATTERNS.finditer(text)]
        for word in _WORD.finditer(text) if self._known else ():
            for value, kind in self._known.get(word[0].lower(), {}).items():
                end = word.start() + len(value)
                if text[word.start() : end].lower() == value and not text[end : end + 1].isalnum():
                    spans.append((word.start(), -end, kind))
        pieces, done = [], 0
        for start, negative_end, kind in sorted(spans):  # the longest wins where two start alike
            if start >= done:
                pieces += [text[done:start], self._placeholder(kind, text[start:-negative_end])]
                done = -negative_end
        return "".join(pieces) + text[done:]

    def _placeholder(self, kind: str, value: str) -> str:
        if value not in self._placeholders:
            placeholder = self._placeholders[value] = f"[{kind}_{len(self.values) + 1}]"
            self.values[placeholder] = value
        return self._placeholders[value]


def _map_text(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {change(key): _map_text(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [_map_text(value, change) for value in data]
    return change(data) if isinstance(data, str) else data
