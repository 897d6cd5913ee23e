"""How a value is validated once, stored as JSON, and read again unchanged.

A validator may change a value, as one that turns units into cents does. So JSON that holds a
validated value is read with all the validators that leave it as it is, and without the others.
"""

import base64
import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, RootModel, Secret, TypeAdapter
from pydantic_core import (
    PydanticSerializationUnexpectedValue,
    SchemaSerializer,
    SchemaValidator,
    core_schema,
    from_json,
    to_json,
    to_jsonable_python,
)

from phaseboard.contracts import core_schemas
from phaseboard.contracts.core_schemas import SECRETS, Node
from phaseboard.contracts.redaction import hide_secrets, note_secrets
from phaseboard.contracts.sealing import MASK, current_seal, masked, unsealed

T = TypeVar("T")

# Twice the limit on a case's input, since a result may repeat all of that and add to it.
MAX_VALUE_BYTES = 16_000_000

_MASK = MASK.encode()
# Marks secret bytes that are not UTF-8, which JSON cannot hold.
_BINARY = "$base64"


class TooLarge(ValueError):
    """A value's JSON is above its limit."""


class Codec(Generic[T]):
    """The way in and out of storage for the values of one type. `codec_of(kind)` gives one.

    payment = codec.check({"amount": "5"})  # its validators run here, and never again
    assert codec.load(codec.dump(payment)) == payment
    """

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self.adapter: TypeAdapter[T] = TypeAdapter(kind)
        self._readers: dict[frozenset[int], SchemaValidator] = {}
        # Hashes of values that were loaded lately, which their validators may not take again.
        self._passed_once = deque[int](maxlen=1000)

    def check(self, given: object) -> T:
        """A private copy of what was given. Raises ValueError if it is not valid.

        Plain data is validated. An instance has been, so it is checked but keeps its values.
        """
        value: T
        if not self._is_simple and isinstance(given, self._own_class):
            return self._copy(given, checked=True)
        text = _bounded(to_json(given, round_trip=True))
        if _MASK in text and isinstance(given, self._own_class):
            return self._copy(given, checked=True)
        if (not self._is_simple or _MASK in text) and self._holds_objects(given):
            mixed = self._mixed_validator.validate_python(self._prepared(given))
            return self._copy(mixed, checked=False)
        value = self._validator.validate_json(text)
        if self.has_secrets:
            note_secrets(value)
        return value

    def restate(self, text: str | bytes) -> T:
        """The value that JSON in the stored form says, if it is valid. It opens no secret."""
        return self._read(text, checked=True)

    def dump(self, value: T) -> str:
        """The JSON to store, with its secrets sealed."""
        if not self.has_secrets:
            return masked(self._write(value).decode())
        tokens: set[str] = set()
        # A token that came in as text must not be opened when this is read.
        return masked(self._write(value, tokens).decode(), but=tokens)

    def load(self, text: str | bytes) -> T:
        """The value that was dumped. Raises ValueError if the type no longer fits it."""
        return self._read(unsealed(text if isinstance(text, str) else text.decode()), checked=False)

    def revealed(self, value: T) -> Any:
        """The value as JSON data with its secrets in the clear, which is never to be stored."""
        return from_json(self._write(value))

    def shown(self, given: object) -> object:
        """What was given, without the fields that may hold a secret as plain text."""
        if not self.has_secrets or isinstance(given, self._own_class):
            return given
        if isinstance(given, BaseModel):
            given = dict(given)
        if not isinstance(given, Mapping):
            return MASK
        return {name: each if name in self._open_fields else MASK for name, each in given.items()}

    def hide(self, message: str, given: object) -> str:
        """A complaint about what was given, without the secrets that a validator may quote."""
        if not (self.has_secrets and isinstance(given, Mapping)):
            return message
        private = [each for name, each in given.items() if name not in self._open_fields]
        return hide_secrets(message, Secret(private))

    @cached_property
    def has_secrets(self) -> bool:
        """Whether the type declares a secret anywhere."""
        return any(map(core_schemas.is_secret, self._nodes))

    @cached_property
    def has_sets(self) -> bool:
        """Whether the type declares a set, whose order differs from process to process."""
        return any(node["type"] in ("set", "frozenset") for node in self._nodes)

    def _copy(self, value: Any, *, checked: bool) -> T:
        copy = self._read(text := _bounded(self._write(value)), checked=checked)
        if _MASK in text and _count_secrets(copy) < _count_secrets(value):
            raise ValueError("A secret would turn into asterisks. Declare its field as SecretStr.")
        return copy

    def _read(self, text: str | bytes, *, checked: bool) -> T:
        value: T
        if not self._validators:
            value = self._reader(frozenset()).validate_json(text, by_name=True)
        else:
            value = self._unchanged(text.encode() if isinstance(text, str) else text, checked)
        if self.has_secrets:
            note_secrets(value)
        return value

    def _unchanged(self, text: bytes, checked: bool) -> Any:
        """The value that dumps to this text, or else one that a further reading would not alter."""
        failure, readings = None, list[tuple[Any, Any]]()
        for dropped in self._ways_to_read:
            try:
                value = self._reader(dropped).validate_json(text, by_name=True)
            except Exception as error:  # a validator may not expect what it made
                if checked and not dropped and hash(text) not in self._passed_once:
                    raise
                if isinstance(error, ValueError):
                    failure = failure or error
                continue
            if self._says(value, text):
                if dropped and not checked:
                    self._passed_once.append(hash(self._write(value)))
                return self._with_harmless(dropped, value, text)
            readings.append((self._reader(dropped), value))
        for reader, value in readings:
            with suppress(Exception):
                again = self._write(value)
                if self._says(reader.validate_json(again, by_name=True), again):
                    return value
        raise failure or ValueError("Its validators or serializers change it each time it is read.")

    def _with_harmless(self, dropped: frozenset[int], value: Any, text: bytes) -> Any:
        """A validator may set what JSON does not hold, such as a private attribute."""
        for one in [each for each in self._validators if each in dropped and len(dropped) > 1]:
            with suppress(Exception):
                fuller = self._reader(dropped - {one}).validate_json(text, by_name=True)
                if self._says(fuller, text):
                    dropped, value = dropped - {one}, fuller
        return value

    def _says(self, value: Any, text: bytes) -> bool:
        again = self._write(value, exclude_unset=True)
        return again == text or _contains(from_json(again), from_json(text))

    def _write(
        self, value: Any, tokens: set[str] | None = None, exclude_unset: bool = False
    ) -> bytes:
        """With `tokens`, secrets are sealed and added to it. Without, they are in the clear."""
        return self._serializer.to_json(
            value,
            by_alias=True,
            round_trip=True,
            warnings=False,
            exclude_unset=exclude_unset,
            context=None if tokens is None or not self.has_secrets else {Codec: tokens},
        )

    def _holds_objects(self, given: object) -> bool:
        """Whether it has a secret or a validated instance, which JSON would not carry whole."""
        found = isinstance(given, (*SECRETS, *self._classes))
        return found or any(map(self._holds_objects, values_in(given)))

    def _prepared(self, given: object) -> object:
        """With the models of other types as data, as JSON would have made them."""
        if isinstance(given, RootModel) and not isinstance(given, self._classes):
            return self._prepared(given.root)
        if isinstance(given, self._classes) or (parts := parts_of(given)) is None:
            return given
        if parts is not given and not self._holds_objects(given):
            return to_jsonable_python(given, round_trip=True)
        if isinstance(parts, Mapping):
            return {name: self._prepared(each) for name, each in parts.items()}
        return (tuple if isinstance(parts, tuple) else list)(map(self._prepared, parts))

    def _reader(self, dropped: frozenset[int]) -> Any:
        if not (dropped or self.has_secrets):
            return self._validator
        if dropped not in self._readers:
            self._readers[dropped] = self._validator_with(
                lambda node: _taking_binary(core_schemas.without(node, dropped))
            )
        return self._readers[dropped]

    def _validator_with(self, change: Any) -> SchemaValidator:
        return SchemaValidator(core_schemas.rewritten(self._schema, change), _use_prebuilt=False)

    @cached_property
    def _schema(self) -> Any:
        self.adapter.rebuild()  # a model may name another that is declared after it
        return self.adapter.core_schema

    @cached_property
    def _nodes(self) -> list[Node]:
        return core_schemas.nodes(self._schema)

    @cached_property
    def _validator(self) -> Any:
        return self._schema and self.adapter.validator

    @cached_property
    def _mixed_validator(self) -> SchemaValidator:
        return self._validator_with(_keeping_instances)

    @cached_property
    def _serializer(self) -> SchemaSerializer:
        if not (self.has_secrets or self.has_sets):
            return self.adapter.serializer
        schema = core_schemas.rewritten(self._schema, _for_storage)
        return SchemaSerializer(schema, _use_prebuilt=False)

    @cached_property
    def _validators(self) -> list[int]:
        """The ids of the user's validators, which the schema keeps alive."""
        return list(dict.fromkeys(_validator_ids(self._nodes)))

    @cached_property
    def _ways_to_read(self) -> list[frozenset[int]]:
        """The validators to leave out: none, all, or all that have no serializer to undo them."""
        serialized = list(filter(core_schemas.serialized_by_user, self._nodes))
        every = frozenset(self._validators)
        unpaired = every.difference(_validator_ids(core_schemas.nodes(serialized)))
        return list(dict.fromkeys([frozenset(), every, unpaired]))

    @cached_property
    def _is_simple(self) -> bool:
        return not (self._validators or self.has_secrets)

    @cached_property
    def _classes(self) -> tuple[type, ...]:
        return tuple(dict.fromkeys(filter(None, map(core_schemas.class_of, self._nodes))))

    @cached_property
    def _own_class(self) -> tuple[type, ...]:
        return tuple(each for each in self._classes if each is self.kind)

    @cached_property
    def _open_fields(self) -> set[object]:
        fields = getattr(self.kind, "model_fields", {})
        return {
            field.alias or name
            for name, field in fields.items()
            if not _may_hold_secret(field.annotation)
        }


_codecs: dict[type, Codec[Any]] = {}


def codec_of(kind: type[T]) -> Codec[T]:
    """The one codec of a model."""
    if kind not in _codecs:
        _codecs[kind] = Codec(kind)
    return _codecs[kind]


def _bounded(text: bytes) -> bytes:
    if len(text) > MAX_VALUE_BYTES:
        limit = f"It may take {MAX_VALUE_BYTES:,} bytes as JSON, and takes {len(text):,}."
        raise TooLarge(f"{limit} Store it elsewhere, and pass a reference.")
    return text


def _may_hold_secret(annotation: Any) -> bool:
    try:
        return Codec(annotation).has_secrets
    except TypeError:  # a type that only its model's config allows
        return True


def _validator_ids(nodes: list[Node]) -> Iterator[int]:
    return filter(None, map(core_schemas.validator_id, nodes))


def _contains(dumped: Any, stored: Any) -> bool:
    """Whether JSON data has all that was stored. Its model may have gained a field."""
    if isinstance(dumped, dict) and isinstance(stored, dict):
        return all(key in dumped and _contains(dumped[key], stored[key]) for key in stored)
    if isinstance(dumped, list) and isinstance(stored, list):
        return len(dumped) == len(stored) and all(map(_contains, dumped, stored))
    return bool(dumped == stored)


def parts_of(given: Any) -> Any:
    """What is inside a container or a model, by the names in its JSON. None for anything else."""
    if isinstance(given, dict | list | tuple | set | frozenset):
        return given
    if isinstance(given, RootModel):
        return parts_of(given.root) or [given.root]
    if isinstance(given, BaseModel):
        fields = type(given).model_fields
        return {(k in fields and fields[k].serialization_alias) or k: each for k, each in given}
    if dataclasses.is_dataclass(given):
        return {field.name: getattr(given, field.name) for field in dataclasses.fields(given)}
    return None


def values_in(given: Any) -> Iterable[Any]:
    parts = parts_of(given)
    return parts.values() if isinstance(parts, dict) else parts or ()


def _count_secrets(value: object) -> int:
    return 1 if isinstance(value, SECRETS) else sum(map(_count_secrets, values_in(value)))


def _keeping_instances(node: Node) -> Any:
    if (kind := core_schemas.class_of(node)) is None:
        return node

    def keep(given: object, validate: Any) -> Any:
        return codec_of(kind).check(given) if isinstance(given, kind) else validate(given)

    inner = {key: part for key, part in node.items() if key != "ref"}
    return core_schema.no_info_wrap_validator_function(keep, inner)


def _for_storage(node: Node) -> Node:
    how: Any
    if core_schemas.is_secret(node):
        how = core_schema.plain_serializer_function_ser_schema(_secret_data, info_arg=True)
    elif node["type"] in ("set", "frozenset") and "serialization" not in node:
        how = core_schema.wrap_serializer_function_ser_schema(_in_order)
    else:
        return node
    return node | {"serialization": how}


def _in_order(members: object, as_list: Any) -> Any:
    if not isinstance(members, set | frozenset):  # another branch of a union
        raise PydanticSerializationUnexpectedValue("not a set")
    return sorted(as_list(members), key=lambda m: (m if type(m) in (int, float) else 0, str(m)))


def _secret_data(secret: object, info: core_schema.SerializationInfo[Any]) -> Any:
    if not isinstance(secret, SECRETS):  # another branch of a union
        raise PydanticSerializationUnexpectedValue("not a secret")
    data: Any = secret.get_secret_value()
    if isinstance(raw := data, bytes):
        try:
            data = raw.decode()
        except UnicodeDecodeError:
            data = {_BINARY: base64.b64encode(raw).decode()}
    elif isinstance(data, BaseModel):
        data = codec_of(type(data)).revealed(data)
    if info.context is None:
        return data
    info.context[Codec].add(token := current_seal().token(to_json(data)))
    return token


def _taking_binary(node: Node) -> Any:
    if node["type"] != "bytes":
        return node
    text = core_schema.typed_dict_field(core_schema.str_schema())
    binary = core_schema.no_info_after_validator_function(
        lambda marked: base64.b64decode(marked[_BINARY]),
        core_schema.typed_dict_schema({_BINARY: text}),
    )
    return core_schema.union_schema([node, binary])
