"""The wire to the providers, through pydantic-ai."""

import warnings
from typing import Any, cast

from pydantic_ai import exceptions, messages, models
from pydantic_ai.direct import model_request
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_core import to_json

from phaseboard.agents.llm.messages import (
    Answer,
    Exchange,
    GaveUp,
    ModelDown,
    Request,
    Signature,
    ToolCall,
)
from phaseboard.blackboard.records import as_text

# pydantic-ai leaves the temperature out for a model that does not take one, which is what we want.
warnings.filterwarnings("ignore", message="Sampling parameters", module=r"pydantic_ai\.")

_PASSING = (
    exceptions.ModelConnectionError,
    exceptions.ModelQuotaExceededError,
    exceptions.ModelRateLimitError,
    exceptions.ModelServerError,
    exceptions.ModelUnavailableError,
)


def connect(name: str, url: str | None, key: str | None) -> models.Model:
    provider, _, model = name.partition(":")
    # With a URL and no key, the provider's own variable would send its key to that other server.
    options = {"api_key": key or "none", "base_url": url} if url else {"api_key": key}

    def make(kind: str) -> Any:
        maker: Any = infer_provider_class(kind)
        return maker(**options) if url or key else maker()

    try:
        return models.infer_model(f"openai-chat:{model}" if provider == "local" else name, make)
    except (exceptions.UserError, ImportError, TypeError, ValueError) as error:
        raise GaveUp("model_misconfigured", f"{name} cannot be used: {error}") from None


async def send(model: models.Model, request: Request, max_tokens: int) -> Answer:
    # The gateway and the engine retry. A client that did so too would hide rate limits from them.
    settings = ModelSettings(temperature=0, max_tokens=max_tokens)
    if model.provider:
        settings["max_retries"] = 0
    if model.system == "openai":
        settings |= cast(ModelSettings, {"openai_store": False})
    try:
        response = await model_request(
            model,
            _history(request),
            model_settings=settings | (model.settings or {}),
            model_request_parameters=_parameters(model, request),
        )
    except (exceptions.AgentRunError, exceptions.UserError) as error:
        # The provider's own words may repeat the request or the key, so they are left out.
        status = getattr(error, "status_code", 0)
        cause = type(error).__name__.removeprefix("_HTTP") + (f", HTTP {status}" if status else "")
        if isinstance(error, _PASSING) or status in (408, 409, 429) or status >= 500:
            raise ModelDown("model_down", f"{model.model_name} is away ({cause}).") from None
        raise GaveUp("model_failed", f"{model.model_name} gave no answer ({cause}).") from None
    thought = any(isinstance(part, messages.ThinkingPart) for part in response.parts)
    return Answer(
        model=response.model_name or model.model_name,
        text=_storable(response.text or ""),
        calls=[
            ToolCall(call.tool_call_id, _storable(call.tool_name), _arguments(call))
            for call in response.tool_calls
        ],
        input_tokens=response.usage.input_tokens,
        output_tokens=response.usage.output_tokens,
        native=messages.ModelMessagesTypeAdapter.dump_json([response]).decode() if thought else "",
    )


def _parameters(model: models.Model, request: Request) -> models.ModelRequestParameters:
    result = request.result
    if result and not request.tools and model.profile.get("supports_json_schema_output"):
        # Small local models call no tools, but their servers can enforce a schema.
        shape = OutputObjectDefinition(result.schema, result.name)
        return models.ModelRequestParameters(output_mode="native", output_object=shape)
    return models.ModelRequestParameters(
        function_tools=list(map(_definition, request.tools)),
        output_mode="tool",
        output_tools=[_definition(result)] if result else [],
        allow_text_output=False,
    )


def _definition(signature: Signature) -> ToolDefinition:
    return ToolDefinition(
        name=signature.name,
        description=signature.description,
        parameters_json_schema=signature.schema,
    )


def _history(request: Request) -> list[messages.ModelMessage]:
    history: list[messages.ModelMessage] = []
    parts: list[messages.ModelRequestPart] = [messages.SystemPromptPart(request.prompt.text)]
    for example in request.prompt.examples:
        history += [
            messages.ModelRequest([*parts, _said(example.input)]),
            messages.ModelResponse([messages.TextPart(as_text(example.output))]),
        ]
        parts = []
    history.append(messages.ModelRequest([*parts, _said(request.given)]))
    for exchange in request.exchanges:
        history += [_response(exchange.answer), messages.ModelRequest(_replies(exchange))]
    return history


def _response(answer: Answer) -> messages.ModelMessage:
    if answer.native:
        return messages.ModelMessagesTypeAdapter.validate_json(answer.native)[0]
    calls = [messages.ToolCallPart(call.tool, call.arguments, call.id) for call in answer.calls]
    text = [messages.TextPart(answer.text or "(nothing)")] if answer.text or not calls else []
    return messages.ModelResponse([*text, *calls])


def _replies(exchange: Exchange) -> list[messages.ModelRequestPart]:
    parts: list[messages.ModelRequestPart] = [
        messages.ToolReturnPart(
            call.tool, outcome.content, call.id, outcome="failed" if outcome.refused else "success"
        )
        for call, outcome in zip(exchange.answer.calls, exchange.outcomes, strict=False)
    ] or [_said(exchange.outcomes[0].content)]
    if exchange.changed:
        parts.append(_said({"changed_since_you_read_it": exchange.changed}))
    return parts


def _said(data: Any) -> messages.UserPromptPart:
    return messages.UserPromptPart(as_text(data))


def _arguments(call: messages.ToolCallPart) -> str:
    given = call.args or {}
    return _storable(given) if isinstance(given, str) else to_json(given).decode()


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
