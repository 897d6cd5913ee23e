"""Contracts and gates for the tools of a LangChain agent. It needs no phaseboard server.

from phaseboard.langchain import Gates
agent = create_agent(model, [refund], middleware=[Gates(refund, check=amount_paid)])
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from types import SimpleNamespace
from typing import Any, cast

import structlog
from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from phaseboard.contracts.errors import Misconfigured, Refused
from phaseboard.contracts.redaction import hide_secrets
from phaseboard.contracts.rules import Violation, name_of
from phaseboard.phases.case import Case
from phaseboard.tools import gates
from phaseboard.tools.call import Call, Resources
from phaseboard.tools.tool import Tool

__all__ = ["Gates"]

Guards = Callable[..., Any] | Sequence[Callable[..., Any]]
Reply = ToolMessage | Command[Any]

log = structlog.get_logger()


class Gates(AgentMiddleware):
    """Guards one tool. A refusal goes back to the model as the tool's error, to be corrected.

    Each guard is a function of the arguments, or a list of them, as on a phaseboard tool.
    `ensure` also takes the tool's reply. `contract` replaces the tool's own model of its arguments.
    """

    def __init__(
        self,
        tool: BaseTool | Callable[..., Any],
        *,
        contract: type[BaseModel] | None = None,
        require: Guards = (),
        state: Guards = (),
        check: Guards = (),
        authority: Guards = (),
        ensure: Guards = (),
    ) -> None:
        wrapped = tool if isinstance(tool, BaseTool) else _as_tool(tool)

        def shape(args: BaseModel) -> Any:
            raise AssertionError("LangChain runs the tool")

        shape.__annotations__["args"] = contract or _arguments_of(wrapped)
        self._tool = guarded = Tool[Any, Any](function=shape, name=wrapped.name)
        self._rewrites = contract is not None
        adders: list[tuple[Callable[[Any], object], Guards, int]] = [
            (guarded.require, require, 1),
            (guarded.state_gate, state, 1),
            (guarded.check_gate, check, 1),
            (guarded.authority_gate, authority, 1),
            (guarded.ensure, ensure, 2),
        ]
        for add, given, takes in adders:
            for guard in [given] if callable(given) else given:
                if len(inspect.signature(guard).parameters) != takes:
                    what = "the arguments" if takes == 1 else "the arguments and the reply"
                    raise Misconfigured("invalid_rule", f"'{name_of(guard)}' must take {what}.")
                add(guard)

    @property
    def name(self) -> str:
        return f"Gates[{self._tool.name}]"

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Reply]
    ) -> Reply:
        if request.tool_call["name"] != self._tool.name:
            return handler(request)
        try:
            call, reason = asyncio.run(self._judge(request))
            return self._checked(call, handler(self._allowed(request, call, reason)))
        except Refused as refusal:
            return self._refusal(request, refusal)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Reply]]
    ) -> Reply:
        if request.tool_call["name"] != self._tool.name:
            return await handler(request)
        try:
            call, reason = await self._judge(request)
            return self._checked(call, await handler(self._allowed(request, call, reason)))
        except Refused as refusal:
            return self._refusal(request, refusal)

    async def _judge(self, request: ToolCallRequest) -> tuple[Call, str | None]:
        args = gates.check_input(self._tool, request.tool_call["args"], [])
        # There is no case. Only a guard that takes the call could look for more than its events.
        call = Call(args, cast(Case, SimpleNamespace(events=[])), "", Resources({}))
        await gates.check_facts(self._tool, call, [])
        return call, await gates.reason_to_ask(self._tool, call)

    def _allowed(self, request: ToolCallRequest, call: Call, reason: str | None) -> ToolCallRequest:
        arguments = call.args.model_dump(mode="json", by_alias=True)
        if reason:
            # LangGraph runs this step again when it is resumed, so the gates judge again too.
            question = {"tool": self._tool.name, "arguments": arguments, "reason": reason}
            if interrupt(question) != "approve":
                raise Refused("rejected", "A person rejected this call.")
        if self._rewrites:  # the tool must get what the gates saw
            whole = self._tool.arguments.revealed(call.args)
            return request.override(tool_call={**request.tool_call, "args": whole})
        return request

    def _checked(self, call: Call, reply: Reply) -> Reply:
        if isinstance(reply, ToolMessage) and reply.status == "success":
            gates.check_output(self._tool, call, reply.content)
        return reply

    def _refusal(self, request: ToolCallRequest, refusal: Refused) -> ToolMessage:
        name, code = self._tool.name, refusal.code
        log.warning("tool_refused", tool=name, code=code)
        what = "The tool ran, but its reply was refused" if code == "output_contract" else "Refused"
        return ToolMessage(
            f"{what} ({code}): {hide_secrets(refusal.message)}",
            tool_call_id=request.tool_call["id"],
            name=name,
            status="error",
            artifact=refusal.event() if isinstance(refusal, Violation) else {"code": code},
        )


def _as_tool(function: Callable[..., Any]) -> BaseTool:
    from langchain_core.tools import tool

    return tool(function)


def _arguments_of(tool: BaseTool) -> type[BaseModel]:
    shown, own = tool.tool_call_schema, tool.args_schema
    if not (isinstance(shown, type) and issubclass(shown, BaseModel)):
        message = f"The tool '{tool.name}' has no pydantic model of its arguments. Pass contract=."
        raise Misconfigured("invalid_tool", message)
    # The model that LangChain shows lacks the injected arguments, and also the tool's validators.
    if isinstance(own, type) and issubclass(own, BaseModel):
        return own if own.model_fields.keys() == shown.model_fields.keys() else shown
    return shown
