"""What is said to a model and by it, in a form that can be journalled. All of it is masked."""

from typing import Any

from msgspec import Struct

from phaseboard.agents.llm.prompt import Prompt
from phaseboard.contracts.errors import Error, Outage

# The tool through which a model that also has other tools gives its result.
RESULT_TOOL = "final_result"


class GaveUp(Error):
    """No model gave a result that passes, and asking again now would not help."""


class ModelDown(Outage):
    """The model cannot be reached, or is over a rate limit."""


class Signature(Struct):
    name: str
    description: str
    schema: dict[str, Any]


class ToolCall(Struct):
    id: str
    tool: str
    arguments: str


class Answer(Struct, omit_defaults=True):
    model: str
    text: str = ""
    calls: list[ToolCall] = []
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0
    # The provider's own form, kept where it holds reasoning that must be sent back unchanged.
    native: str = ""


class CallAnswer(Struct, omit_defaults=True):
    """What came of one call or, for an answer without calls, of its text."""

    content: Any
    refused: bool = False


class Exchange(Struct):
    answer: Answer
    outcomes: list[CallAnswer]
    # Earlier reads that give another value by now.
    changed: list[Any]


class Request(Struct):
    prompt: Prompt
    given: Any
    tools: list[Signature]
    result: Signature | None
    exchanges: list[Exchange]
