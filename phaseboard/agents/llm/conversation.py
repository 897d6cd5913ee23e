"""One bounded conversation with a model, journalled step by step.

A step acts on the model's last answer and asks for the next. It is recorded with what the model
was told, so a replay rebuilds the history as the model saw it, and only the step that a wait or
a crash cut short is acted on again. The executor's keys keep that from repeating an effect.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache, partial
from typing import Any

import msgspec
from pydantic import BaseModel
from pydantic_core import from_json, to_jsonable_python

from phaseboard.agents.llm.gateway import Gateway
from phaseboard.agents.llm.masking import Mask
from phaseboard.agents.llm.messages import (
    RESULT_TOOL,
    Answer,
    CallAnswer,
    Exchange,
    GaveUp,
    ModelDown,
    Request,
    Signature,
    ToolCall,
)
from phaseboard.agents.llm.prompt import Prompt
from phaseboard.blackboard.records import as_text
from phaseboard.contracts.codec import codec_of
from phaseboard.contracts.errors import Refused
from phaseboard.contracts.redaction import hide_secrets
from phaseboard.contracts.rules import Verdict, Violation, describe, explain, printable
from phaseboard.contracts.sealing import masked
from phaseboard.phases.case import Case
from phaseboard.storage.database import Database
from phaseboard.tools.executor import Tools
from phaseboard.tools.threads import as_async
from phaseboard.tools.tool import Tool

MAX_CALLS_PER_ANSWER = 16
# No text is denser than this, so a longer request is over the bound before it is paid for.
MOST_CHARACTERS_PER_TOKEN = 6


@dataclass(frozen=True, kw_only=True)
class Limits:
    """For one conversation, across waits and crashes. `time` counts the model's own time."""

    steps: int = 10
    tokens: int = 100_000
    answer_tokens: int = 4_000
    time: timedelta = timedelta(minutes=4)


@dataclass
class Evidence:
    """What a verifier may judge a result by."""

    case: Case
    tools: Tools
    # What the model was shown and, by tool, what its calls gave. Both are JSON, and unmasked.
    given: Any
    outputs: dict[str, list[Any]] = field(default_factory=dict)
    # Names this step in the journal, for a verifier that has something to remember.
    scope: str = ""


# True passes, text or False refuses, and a number from 0 to 1 is a confidence.
Verifier = Callable[[Any, Evidence], Verdict | float | Awaitable[Verdict | float]]


class Step(msgspec.Struct, omit_defaults=True):
    """It ends in the model's next `answer`, a `result` with its confidence, or a `failure`."""

    outcomes: list[CallAnswer] = []
    changed: list[Any] = []
    # Placeholders that the case's input does not explain.
    hidden: dict[str, str] = {}
    answer: Answer | None = None
    result: Any = None
    # The result as stored, where a tool gave it: the model's view of it lacks its secrets.
    finished: str = ""
    confidence: float | None = None
    failure: tuple[str, str] | None = None


@dataclass(kw_only=True)
class Conversation:
    gateway: Gateway
    prompt: Prompt
    evidence: Evidence
    scope: str
    result: type[BaseModel]
    limits: Limits
    offered: Sequence[Tool[Any, Any]] = ()
    finish: str | None = None
    verifiers: Sequence[Verifier] = ()
    # Whether an outage is waited out. If not, the conversation fails, and rules take over.
    patient: bool = True
    afresh: bool = False

    def __post_init__(self) -> None:
        self._case, self._tools = self.evidence.case, self.evidence.tools
        self._offered = {tool.name: tool for tool in self.offered}
        self._mask = Mask(self.gateway.personal)
        self._exchanges: list[Exchange] = []
        # Reads that were replayed rather than run, with the output that the model has for each.
        self._replayed: dict[tuple[str, str], Any] = {}

    async def run(self) -> tuple[BaseModel, float]:
        """A result that has passed every verifier, and the confidence in it. Raises GaveUp."""
        # The input's placeholders come first, so every replay has them and none need be stored.
        await asyncio.to_thread(self._mask.hide, to_jsonable_python(self._case.input))
        answer, number = None, 0
        while True:
            self._live, self.evidence.scope = False, f"{self.scope}/{number}"
            recorded = await self._tools.remember(self.evidence.scope, partial(self._step, answer))
            step = msgspec.convert(recorded, Step)
            self._mask.restore(step.hidden)
            if step.failure:
                raise GaveUp(*step.failure)
            if step.confidence is not None:
                codec = codec_of(self.result)
                if step.finished:
                    return codec.load(step.finished), step.confidence
                return codec.check(self._mask.reveal(step.result)), step.confidence
            if answer:
                self._exchanges.append(Exchange(answer, step.outcomes, step.changed))
                if not self._live:
                    self._replay(self._exchanges[-1])
            answer, number = step.answer, number + 1

    def _replay(self, exchange: Exchange) -> None:
        for call, outcome in zip(exchange.answer.calls, exchange.outcomes, strict=False):
            if not outcome.refused:
                self._saw(call.tool, self._mask.reveal(outcome.content))
                if self._offered[call.tool].read_only:
                    self._replayed[call.tool, call.arguments] = outcome.content
        for change in exchange.changed:
            self._replayed[change["tool"], change["arguments"]] = change["output"]

    async def _step(self, last: Answer | None) -> Step:
        self._live, known, step = True, len(self._mask.values), Step()
        exchanges = self._exchanges
        step.changed = await self._read_again()
        if last:
            await self._act_on(last, step)
            exchanges = [*exchanges, Exchange(last, step.outcomes, step.changed)]
        if step.confidence is None:
            try:
                step.answer = await self._ask(exchanges)
            except (GaveUp, ModelDown) as failure:
                if self.patient and isinstance(failure, ModelDown):
                    raise
                step.failure = failure.code, failure.message
        step.hidden = dict(list(self._mask.values.items())[known:])
        return step

    async def _read_again(self) -> list[Any]:
        """Time has passed since the replayed reads, so the model is told of any that changed."""
        reads, self._replayed, changed = self._replayed, {}, []
        for (tool, arguments), before in reads.items():
            now = await self._outcome(self._call(ToolCall("", tool, arguments)))
            if now.content != before:
                changed.append({"tool": tool, "arguments": arguments, "output": now.content})
        return changed

    async def _act_on(self, answer: Answer, step: Step) -> None:
        for number, call in enumerate(answer.calls or [ToolCall("", RESULT_TOOL, answer.text)]):
            step.outcomes.append(await self._outcome(self._take(number, call, step)))
            if step.confidence is not None:
                step.result, step.outcomes = step.outcomes[-1].content, []
                return

    async def _take(self, number: int, call: ToolCall, step: Step) -> Any:
        if number >= MAX_CALLS_PER_ANSWER:
            raise Refused("too_many_calls", f"Make at most {MAX_CALLS_PER_ANSWER} calls at a time.")
        if call.tool != RESULT_TOOL:
            proposed, shown = await self._run(call)
            if call.tool != self.finish:
                return shown
        elif self.finish:
            raise self._refusal("no_result", "finish", f"Finish by calling {self.finish}.")
        else:
            proposed = shown = self._arguments(call)
        try:
            result = codec_of(self.result).check(proposed)
        except ValueError as error:
            message = f"The result is not a valid {self.result.__name__}: {describe(error)}"
            raise self._refusal("result_contract", "type", message) from None
        step.confidence = await self._verify(result)
        if self.finish:
            step.finished = codec_of(self.result).dump(result)
        return shown

    async def _call(self, call: ToolCall) -> Any:
        return (await self._run(call))[1]

    async def _run(self, call: ToolCall) -> tuple[Any, Any]:
        """The tool's output, and what the model may see of it."""
        if call.tool not in self._offered and call.tool in self._case.approved_tools:
            raise self._refusal("not_offered", "whitelist", f"{call.tool} may not be called now.")
        output = await self._tools.call(call.tool, self._arguments(call))
        shown = from_json(masked(self._offered[call.tool].outputs.dump(output)))
        self._saw(call.tool, shown)
        return output, shown

    async def _verify(self, result: BaseModel) -> float:
        confidence = 1.0
        for verifier in self.verifiers:
            verdict = await as_async(verifier)(result.model_copy(deep=True), self.evidence)
            if type(verdict) in (int, float) and 0 <= verdict <= 1:
                confidence = min(confidence, verdict)
            elif objection := explain(verdict, verifier):
                rule = getattr(verifier, "__name__", type(verifier).__name__)
                raise self._refusal("unverified", rule, objection)
        return confidence

    async def _outcome(self, work: Awaitable[Any]) -> CallAnswer:
        try:
            return CallAnswer(self._mask.hide(await work))
        except Refused as refusal:
            said = {"refused": refusal.code, "message": hide_secrets(refusal.message)}
            if expected := getattr(refusal, "expected", None):
                said["expected"] = to_jsonable_python(expected, fallback=repr)
            return CallAnswer(self._mask.hide(said), refused=True)

    async def _ask(self, exchanges: list[Exchange]) -> Answer:
        limits, answers = self.limits, [exchange.answer for exchange in exchanges]
        tokens = limits.tokens - sum(each.input_tokens + each.output_tokens for each in answers)
        tokens -= len(as_text([self.evidence.given, exchanges])) // MOST_CHARACTERS_PER_TOKEN
        seconds = limits.time.total_seconds() - sum(each.seconds for each in answers)
        left = {"steps": limits.steps - len(answers), "tokens": tokens, "time": seconds}
        for bound in (bound for bound, amount in left.items() if amount <= 0):
            last = exchanges[-1].outcomes[-1] if exchanges else CallAnswer(None)
            why = f" It was last told: {last.content['message']}" if last.refused else ""
            raise GaveUp(f"model_{bound}", f"The model used up its {bound} with no result.{why}")
        given = self._mask.hide(self.evidence.given)
        result = Signature(RESULT_TOOL, "Give the result.", schema_of(self.result))
        tools = [Signature(t.name, t.description, schema_of(t.input)) for t in self.offered]
        return await self.gateway.ask(
            Request(self.prompt, given, tools, None if self.finish else result, exchanges),
            self._case,
            self._tools.use(Database),
            max_tokens=min(limits.answer_tokens, tokens),
            seconds=seconds,
            afresh=self.afresh,
        )

    def _arguments(self, call: ToolCall) -> Any:
        try:
            return self._mask.reveal(from_json(call.arguments, allow_inf_nan=False))
        except ValueError as error:
            raise self._refusal("malformed", "json", f"That is not JSON: {error}.") from None

    def _saw(self, tool: str, output: Any) -> None:
        self.evidence.outputs.setdefault(tool, []).append(output)

    def _refusal(self, code: str, rule: str, message: str) -> Violation:
        """A refusal of our own, which the executor has not logged."""
        violation = Violation(code, message, contract=self._case.current_phase, rule=rule)
        self._case.events.append(
            violation.event() | {"message": self._mask.hide(printable(message))}
        )
        return violation


schema_of: Callable[[type[BaseModel]], dict[str, Any]] = cache(lambda m: m.model_json_schema())
