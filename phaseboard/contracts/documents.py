"""A contract as a JSON Schema file: written by an export or a draft, and enforced on import."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import jsonschema
import referencing.jsonschema
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from referencing.exceptions import Unresolvable

from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.rules import Verdict, describe, name_of

Schema = dict[str, Any]

DIALECT = "https://json-schema.org/draft/2020-12/schema"
MAX_BYTES = 5_000_000
LIMITS = {"minimum": "ge", "exclusiveMinimum": "gt", "maximum": "le", "exclusiveMaximum": "lt"}
_HEADER = "x-phaseboard"
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,9})?")


class Header(BaseModel):
    """What a contract says beyond the shapes of its data."""

    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    kind: Literal["tool", "workflow"]
    name: str
    version: int
    draft: bool = False
    # For a tool, its flags that are set. For a workflow, its edges and whitelists.
    promises: list[str] = Field(default_factory=list)
    observe_only: list[str] = Field(default_factory=list)
    # Rules that are Python functions, such as "check gate as_computed". Only their names travel.
    python_rules: list[str] = Field(default_factory=list)


@dataclass(frozen=True)
class Contract:
    """Its schema has a property for each part: "input", "output", "state" or "result:PHASE"."""

    header: Header
    schema: Schema

    def __str__(self) -> str:
        return f"{self.header.kind} {self.header.name} v{self.header.version}"

    @classmethod
    def of(cls, header: Header, parts: Mapping[str, TypeAdapter[Any]], about: str) -> "Contract":
        schemas, shared = TypeAdapter.json_schemas(
            [(part, "validation", adapter) for part, adapter in parts.items()],
            schema_generator=_Generator,
        )
        validators = {name for part in parts.values() for name in _validators(part.core_schema)}
        header.python_rules += [f"validator {name}" for name in sorted(validators)]
        properties = {part: schemas[part, "validation"] for part in parts}
        return cls(header, {"description": about, "properties": properties, **shared})

    @property
    def parts(self) -> dict[str, Any]:
        return dict(self.schema["properties"])

    @property
    def file_name(self) -> str:
        name = re.sub(r"[^\w-]", "_", self.header.name)
        return f"{name}.{self.header.kind}.v{self.header.version}.json"

    def text(self) -> str:
        top = {"$schema": DIALECT, _HEADER: self.header.model_dump()}
        return json.dumps(top | self.schema, indent=2, ensure_ascii=False) + "\n"

    def judge(self, part: str, value: object) -> Verdict:
        """Whether JSON data fits a part. The answer never quotes data, which may be personal."""
        error = jsonschema.exceptions.best_match(self._validator.iter_errors({part: value}))
        if error is None:
            return True
        named = error.validator in ("required", "additionalProperties")
        problem = error.message if named else f"{error.validator} is {error.validator_value}"
        return f"{'.'.join(map(str, error.absolute_path))} does not fit {self}: {problem}."

    def resolve(self, reference: str) -> Any:
        resource = referencing.jsonschema.DRAFT202012.create_resource(self.schema)
        return referencing.Registry().resolver_with_root(resource).lookup(reference).contents

    @cached_property
    def _validator(self) -> Any:
        # A registry of our own has no way to retrieve anything. The default one would download.
        formats = jsonschema.FormatChecker(["date", "uuid", "email"])
        return _dialect()(self.schema, registry=referencing.Registry(), format_checker=formats)


def read_contracts(path: Path) -> list[Contract]:
    """One file, or every .json file in a folder."""
    files = sorted(path.glob("[!.]*.[jJ][sS][oO][nN]")) if path.is_dir() else [path]
    if not files:
        raise Misconfigured("invalid_contract", f"{path} holds no .json files.")
    found: dict[str, Contract] = {}
    for file in files:
        try:
            contract = _read(file)
            if found.setdefault(str(contract), contract) is not contract:
                raise ValueError(f"another file there is also {contract}")
        except (OSError, ValueError, RecursionError) as error:
            cause = describe(error) if isinstance(error, ValidationError) else str(error)
            raise Misconfigured("invalid_contract", f"{file} cannot be used: {cause}") from None
    return list(found.values())


def counterpart(of: Contract, among: Iterable[Contract]) -> Contract | None:
    """The contract of the same name: the same version if it is there, or else the newest."""
    own = of.header
    return max(
        (c for c in among if (c.header.kind, c.header.name) == (own.kind, own.name)),
        key=lambda c: (c.header.version == own.version, c.header.version),
        default=None,
    )


def parse_json(text: bytes) -> Any:
    """Refuses what Python alone would take: NaN, and a name given twice."""
    return json.loads(text, object_pairs_hook=_without_repeats, parse_constant=_no_number)


def _read(file: Path) -> Contract:
    if file.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
    schema = parse_json(file.read_bytes())
    if not (isinstance(schema, dict) and _HEADER in schema and schema.get("properties")):
        raise ValueError(f'a contract is an object with "{_HEADER}" and "properties"')
    if schema.pop("$schema", DIALECT) != DIALECT:
        raise ValueError(f'its "$schema" must be {DIALECT}')
    contract = Contract(Header.model_validate(schema.pop(_HEADER)), schema)
    try:
        jsonschema.Draft202012Validator.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"at {error.json_path}, {error.message}") from None
    for node in _subschemas(schema):
        # JSON Schema ignores a word that it does not know, so a misspelt limit would not hold.
        if unknown := [word for word in node if word not in _keywords() and word[:2] != "x-"]:
            raise ValueError(f"{unknown[0]!r} is not a keyword of JSON Schema")
        for reference in filter(None, (node.get("$ref"), node.get("$dynamicRef"))):
            try:
                contract.resolve(reference)
            except Unresolvable:
                raise ValueError(f"{reference} is not in the file, and is never fetched") from None
    return contract


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"{name!r} is given twice")
        found[name] = value
    return found


def _no_number(word: str) -> None:
    raise ValueError(f"{word} is not a number in JSON")


def _subschemas(schema: Any) -> Iterator[Schema]:
    if isinstance(schema, dict):
        yield schema
        for inner in referencing.jsonschema.DRAFT202012.subresources_of(schema):
            yield from _subschemas(inner)


@cache
def _keywords() -> set[str]:
    from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

    vocabularies = [REGISTRY.contents(uri) for uri in REGISTRY if "2020-12" in uri]
    return {"discriminator"}.union(*(each.get("properties", ()) for each in vocabularies))


@cache
def _dialect() -> Any:
    """Money travels as text, and plain JSON Schema would let text pass any numeric limit."""

    def on_text_too(check: Callable[..., Any]) -> Callable[..., Any]:
        def limit(validator: Any, bound: Any, value: Any, schema: Schema) -> Any:
            if isinstance(value, str) and _DECIMAL.fullmatch(value):
                bound, value = Decimal(str(bound)), Decimal(value)
            return check(validator, bound, value, schema)

        return limit

    base = jsonschema.Draft202012Validator
    limits = {word: on_text_too(base.VALIDATORS[word]) for word in LIMITS}
    return jsonschema.validators.extend(base, limits)  # type: ignore[no-untyped-call]


class _Generator(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> Schema:
        limits = {word: float(schema[key]) for word, key in LIMITS.items() if key in schema}
        return {"type": ["number", "string"], "format": "decimal", **limits}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {"description": "Checked by Python alone."}


def _validators(core: object) -> Iterator[str]:
    """The names of the user's own pydantic validators."""
    if isinstance(core, dict):
        with suppress(KeyError, TypeError, AttributeError):
            if core["type"].startswith("function-"):
                function = core["function"]["function"]
                if not getattr(function, "func", function).__module__.startswith("pydantic"):
                    yield name_of(function)
        core = list(core.values())
    if isinstance(core, list | tuple):
        for inner in core:
            yield from _validators(inner)
