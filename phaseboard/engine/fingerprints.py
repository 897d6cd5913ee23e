"""What open cases rely on in an App, in a form that one start can compare with the last."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

import msgspec

from phaseboard.phases.workflow import Workflow
from phaseboard.tools.tool import Tool

# Parts of a pydantic schema that have no say in whether stored JSON can be read.
_IGNORED = {"metadata", "serialization", "default", "default_factory"}
# A schema names a model with its address, which differs from one process to the next.
_ADDRESS = re.compile(r":\d{6,}")


class ToolFingerprint(msgspec.Struct):
    """What tells its calls apart, whether they may be repeated, and a digest of its types."""

    key: list[str]
    idempotent: bool
    read_only: bool
    local: bool
    types: str


class Fingerprint(msgspec.Struct):
    """A digest of a workflow's input, state and result models, and each of its tools."""

    types: str
    tools: dict[str, ToolFingerprint]


def fingerprint_of(workflow: Workflow[Any], tools: Mapping[str, Tool[Any, Any]]) -> Fingerprint:
    """Equal for the same code in any process: `fingerprint_of(workflow, app.tools)`."""
    phases = workflow.steps.values()
    models = [workflow.input, workflow.state and workflow.state.model, *(p.result for p in phases)]
    return Fingerprint(
        _digest([model and model.__pydantic_core_schema__ for model in models]),
        {name: _of_tool(tools[name]) for phase in phases for name in phase.tool_names},
    )


def _of_tool(tool: Tool[Any, Any]) -> ToolFingerprint:
    types = _digest([tool.input.__pydantic_core_schema__, tool.output.core_schema])
    return ToolFingerprint(list(tool.key), tool.idempotent, tool.read_only, tool.local, types)


def _digest(schemas: list[Any]) -> str:
    # A JSON Schema would take far longer to make, and says nothing of validators.
    return hashlib.sha256(ascii(list(_words(schemas))).encode()).hexdigest()[:16]


def _words(part: object) -> Iterator[str]:
    if isinstance(part, str):
        yield _ADDRESS.sub("", part)
    elif isinstance(part, dict):
        is_schema = isinstance(part.get("type"), str)  # and not fields by their names
        for name, value in part.items():
            if not (is_schema and name in _IGNORED):
                yield str(name)
                yield from _words(value)
    elif isinstance(part, list | tuple):
        for each in part:
            yield from _words(each)
    elif isinstance(part, frozenset | set):
        yield from sorted(map(repr, part))
    elif isinstance(code := getattr(part, "__code__", part), CodeType):
        yield from _words((code.co_code.hex(), code.co_names, code.co_consts))
    else:
        yield repr(part).partition(" at 0x")[0]
