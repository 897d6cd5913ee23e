"""Reads and rewrites the schemas from which pydantic builds its validators and serializers."""

from collections.abc import Callable, Collection
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr

Node = dict[str, Any]
SECRETS = (Secret, SecretStr, SecretBytes)

_CHILDREN = (
    "schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "choices", "steps",
    "lax_schema", "strict_schema", "json_schema", "python_schema", "fields", "arguments_schema",
    "definitions",
)  # fmt: skip
_CONSTRAINTS = {
    "le", "lt", "ge", "gt", "multiple_of", "min_length", "max_length", "pattern", "max_digits",
    "decimal_places",
}  # fmt: skip


def rewritten(schema: Any, change: Callable[[Node], Any]) -> Any:
    """A copy in which `change` has replaced each node, from the leaves up."""
    if isinstance(schema, list | tuple):
        return type(schema)(rewritten(each, change) for each in schema)
    if not isinstance(schema, dict):
        return schema
    if not isinstance(schema.get("type"), str):  # fields or choices by name, or an argument
        kept = ("metadata", "alias") if isinstance(schema.get("name"), str) else ()
        return {k: each if k in kept else rewritten(each, change) for k, each in schema.items()}
    node = schema | {key: rewritten(schema[key], change) for key in _CHILDREN if key in schema}
    changed = change(node)
    return changed | {"ref": node["ref"]} if "ref" in node else changed


def nodes(schema: Any) -> list[Node]:
    """Every node of a schema."""
    found: list[Node] = []

    def collect(node: Node) -> Node:
        found.append(node)
        return node

    rewritten(schema, collect)
    return found


def validator_id(node: Node) -> int | None:
    """Names the user's code that runs at this node as a value is validated, if there is any."""
    if node["type"].startswith("function-"):
        function = node["function"]["function"]
        makes_secret = isinstance(function, type) and issubclass(function, SECRETS)
        # One function may serve several fields, so this is the id of its place.
        return id(node["function"]) if _is_users(function) and not makes_secret else None
    if node["type"] == "model":
        kind = node["cls"]
        if _is_users(kind.model_post_init) or (
            node.get("custom_init") and _is_users(kind.__init__)
        ):
            return id(kind)
    return None


def serialized_by_user(node: Node) -> bool:
    return _is_users(node.get("serialization", {}).get("function"))


def without(node: Node, dropped: Collection[int]) -> Node:
    """The node without the validators that have these ids."""
    if validator_id(node) not in dropped:
        return node
    if node["type"] == "model":
        return {key: part for key, part in node.items() if key not in ("post_init", "custom_init")}
    # A plain validator replaces its type's schema, of which only the serializer may keep a copy.
    inner: Node = node.get("schema") or node.get("serialization", {}).get("schema") or node
    if node["type"] == "function-before":
        return inner
    # Those limits were for the value as it was given, and not for what the validator made of it.
    relaxed: Node = rewritten(inner, lambda n: {k: n[k] for k in n.keys() - _CONSTRAINTS})
    return relaxed


def is_secret(node: Node) -> bool:
    if node["type"] == "lax-or-strict":
        return is_secret(node["lax_schema"])
    function = node.get("serialization", {}).get("function")
    return getattr(function, "__name__", "") in ("_serialize_secret", "_serialize_secret_field")


def class_of(node: Node) -> Any:
    """The model that this node is the whole schema of, with its model validators, or None."""
    if "ref" not in node:
        return None
    while node["type"].startswith("function-") and "schema" in node:
        node = node["schema"]
    return node["cls"] if hasattr(node.get("cls"), "__pydantic_validator__") else None


def _is_users(function: object) -> bool:
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return function is not None and module.partition(".")[0] not in ("pydantic", "pydantic_core")
