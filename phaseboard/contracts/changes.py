"""Compares two contracts: what would break for those who rely on the earlier one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from phaseboard.contracts.documents import Contract, Schema, counterpart

_FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_CEILINGS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
# Whether one of these allows more than another cannot be told, so any change counts.
_OPAQUE = (
    "pattern", "format", "multipleOf", "uniqueItems", "prefixItems", "patternProperties",
    "propertyNames", "allOf", "not", "if", "then", "else", "dependentRequired", "contains",
)  # fmt: skip
_TYPES = ["object", "array", "string", "number", "boolean", "null"]


def breaking_changes(earlier: list[Contract], now: list[Contract]) -> list[str]:
    """Each name is compared once: with its own version if that was exported, or the newest."""
    found = []
    for old in earlier:
        new = counterpart(old, now)
        if new is None:
            found.append(f"{old}: it is gone.")
        elif counterpart(new, earlier) is old:
            found += [f"{old}: {change}." for change in _changes(old, new)]
    return found


def drift(contract: Contract, code: Contract) -> list[str]:
    """Where code is not what its imported contract describes. The contract may be stricter."""
    if contract.header.version != code.header.version:
        return [f"{contract} has drifted: the code is version {code.header.version}."]
    changes = _changes(contract, code, loosely=True)
    return [f"{contract} has drifted: in the code, {change}." for change in changes]


def _changes(old: Contract, new: Contract, *, loosely: bool = False) -> Iterator[str]:
    was, now = old.header, new.header
    yield from (f"'{each}' no longer holds" for each in _only(was.promises, now.promises))
    if not loosely:
        yield from (f"{each} only observes" for each in _only(now.observe_only, was.observe_only))
        yield from (f"the {rule} is gone" for rule in _only(was.python_rules, now.python_rules))
        for rule in _only(now.python_rules, was.python_rules):
            if not rule.startswith(("normalizer", "output rule")):
                yield f"the {rule} is new, and may stop what passed"
    for part, schema in old.parts.items():
        if part not in new.parts:
            yield f"{part} is gone"
            continue
        # Callers send input and read output. State and results are read, and also stored.
        for reads in {"input": [False], "output": [True]}.get(part, [True, False]):
            comparison = _Comparison(old, new, reads, loosely)
            yield from dict.fromkeys(comparison.of(part, schema, new.parts[part]))


@dataclass
class _Comparison:
    """What is sent must fit the receiver: old callers' input the new schema, or the reverse."""

    old: Contract
    new: Contract
    reads: bool
    loosely: bool
    _under_way: set[tuple[int, int]] = field(default_factory=set)

    def of(self, at: str, old: Any, new: Any) -> list[str]:
        if (pair := (id(old), id(new))) in self._under_way:  # a model that holds itself
            return []
        self._under_way.add(pair)
        olds, news = list(_choices(self.old, old)), list(_choices(self.new, new))
        sent, taken = (news, olds) if self.reads else (olds, news)
        found, met = [], False
        for one in sent:
            fits = [
                list(self._alike(at, *((other, one) if self.reads else (one, other))))
                for other in taken
                if self._type_fits(one["type"], other["type"])
            ]
            met |= bool(fits)
            if fits:
                fewest = min(fits, key=len)
                found += fewest
            elif not self.loosely:
                verb = "may now be" if self.reads else "may no longer be"
                found.append(f"{at} {verb} {one['type']}")
        if self.loosely and sent and not met:
            found.append(f"{at} is {_kinds(news)}, not {_kinds(olds)}")
        self._under_way.remove(pair)
        return found

    def _type_fits(self, sent: str, taken: str) -> bool:
        whole = (sent, taken) == ("integer", "number")
        return sent == taken or whole or (self.loosely and {sent, taken} == {"integer", "number"})

    def _alike(self, at: str, old: Schema, new: Schema) -> Iterator[str]:
        if old["type"] == "object":
            yield from self._fields(at, old, new)
        for word in ("items", "additionalProperties"):
            if isinstance(old.get(word), dict) or isinstance(new.get(word), dict):
                yield from self.of(f"{at}[]", old.get(word, True), new.get(word, True))
        if self.loosely:
            return
        sent, taken = (new, old) if self.reads else (old, new)
        for word in (*_FLOORS, *_CEILINGS, *_OPAQUE, "enum"):
            if word in taken and not (word in sent and _within(word, sent[word], taken[word])):
                yield f"{at} has {word} {new.get(word, 'unset')}, not {old.get(word, 'unset')}"
        if not self.reads and "default" in old and old["default"] != new.get("default"):
            yield f"{at} no longer defaults to {old['default']!r}"

    def _fields(self, at: str, old: Schema, new: Schema) -> Iterator[str]:
        was, now = old.get("properties", {}), new.get("properties", {})
        for name in was:
            if name in now:
                yield from self.of(f"{at}.{name}", was[name], now[name])
            elif now or not new.get("additionalProperties"):
                yield f"{at}.{name} is gone"
        needed, needs = old.get("required", []), new.get("required", [])
        if not self.reads:
            yield from (f"{at}.{name} is now required" for name in _only(needs, needed))
        elif not self.loosely:
            yield from (f"{at}.{n} may now be missing" for n in _only(needed, needs) if n in now)


def _choices(contract: Contract, schema: Any, seen: tuple[str, ...] = ()) -> Iterator[Schema]:
    """A schema as alternatives that each have one type."""
    if schema is False:
        return
    rest = {} if schema is True else dict(schema)
    if "const" in rest:
        rest["enum"] = [rest.pop("const")]
    if reference := rest.pop("$ref", None):
        if reference not in seen:
            inner = _choices(contract, contract.resolve(reference), (*seen, reference))
            yield from (choice | rest | {"type": choice["type"]} for choice in inner)
    elif branches := rest.pop("anyOf", None) or rest.pop("oneOf", None):
        for branch in branches:
            inner = _choices(contract, branch, seen)
            yield from (choice | rest | {"type": choice["type"]} for choice in inner)
    else:
        types = rest.get("type", _TYPES)
        yield from (rest | {"type": t} for t in ([types] if isinstance(types, str) else types))


def _within(word: str, sent: Any, taken: Any) -> bool:
    if word == "enum":
        return all(value in taken for value in sent)
    return bool(
        sent >= taken if word in _FLOORS else sent <= taken if word in _CEILINGS else sent == taken
    )


def _only(these: Iterable[str], not_those: list[str]) -> list[str]:
    return [each for each in these if each not in not_those]


def _kinds(choices: list[Schema]) -> str:
    return " or ".join(dict.fromkeys(choice["type"] for choice in choices)) or "nothing"
