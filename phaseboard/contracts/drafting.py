"""Drafts a tool's contract from calls that were recorded, for a person to review."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from jsonschema import FormatChecker

from phaseboard.contracts.documents import Contract, Header, Schema
from phaseboard.contracts.errors import Invalid

_TYPES = {
    dict: "object", list: "array", str: "string", bool: "boolean", int: "integer",
    float: "number", type(None): "null",
}  # fmt: skip
# No more digits than a JSON number keeps exactly.
_AMOUNT = re.compile(r"-?\d{1,11}\.\d{1,4}")
_FORMATS = FormatChecker(["date"])


def draft(tool: str, calls: Sequence[Mapping[str, Any]], version: int = 1) -> Contract:
    """Each call has "arguments" and "output". No text from them, apart from names, is copied."""
    if not calls:
        raise Invalid("no_calls", f"No call of {tool!r} was found to draft from.")
    about = (
        f"Drafted from {len(calls):,} recorded calls. Its ranges are only those that were seen. "
        'Review it, then set "draft" to false.'
    )
    parts = {
        "input": _schema([call["arguments"] for call in calls]),
        "output": _schema([call["output"] for call in calls]),
    }
    header = Header(kind="tool", name=tool, version=version, draft=True)
    return Contract(header, {"description": about, "properties": parts})


def _schema(values: list[Any]) -> Schema:
    seen = defaultdict[str, list[Any]](list)
    for value in values:
        seen[_TYPES[type(value)]].append(value)
    if "number" in seen:
        seen["number"] += seen.pop("integer", [])
    if not (types := sorted(seen)):
        return {}
    schema: Schema = {"type": types if len(types) > 1 else types[0]}
    numbers, texts, objects = seen["integer"] + seen["number"], seen["string"], seen["object"]
    if texts and all(_FORMATS.conforms(text, "date") for text in texts):
        schema["format"] = "date"
    elif texts and all(map(_AMOUNT.fullmatch, texts)):
        schema["format"] = "decimal"
        numbers += [float(text) for text in texts]
    if numbers and (not texts or schema.get("format") == "decimal"):
        schema |= {"minimum": min(numbers), "maximum": max(numbers)}
    if seen["array"]:
        schema["items"] = _schema([item for items in seen["array"] for item in items])
    if objects:
        fields = defaultdict[str, list[Any]](list)
        for each in objects:
            for name, value in each.items():
                fields[name].append(value)
        schema["properties"] = {name: _schema(found) for name, found in fields.items()}
        schema["required"] = [name for name, found in fields.items() if len(found) == len(objects)]
    return schema
