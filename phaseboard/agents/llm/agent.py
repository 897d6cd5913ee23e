"""A model as the agent of a phase: what it sees, how its result is doubted, and who takes over."""

import asyncio
import hashlib
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import count
from typing import Any, TypeVar, cast

from pydantic import BaseModel, Field
from pydantic_core import to_jsonable_python

from phaseboard.agents.llm.conversation import Conversation, Evidence, Limits, Verifier
from phaseboard.agents.llm.gateway import Gateway
from phaseboard.agents.llm.memory import CONVERSATION, Memory, add_exchange
from phaseboard.agents.llm.messages import GaveUp
from phaseboard.agents.llm.prompt import Prompt
from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.interrupts import Park
from phaseboard.phases.case import Case
from phaseboard.tools.executor import Tools
from phaseboard.tools.threads import as_async
from phaseboard.tools.tool import Tool

R = TypeVar("R", bound=BaseModel)


def whole_case(case: Case, _: Tools) -> object:
    """What a model is shown by default: the input, and the earlier results."""
    earlier = {"results": case.results} if case.results else {}
    return {"input": case.input} | earlier


@dataclass(eq=False)
class ModelAgent:
    """Register it like any other agent: `app.agent("phase")(ModelAgent(gateway, prompt))`."""

    gateway: Gateway
    prompt: Prompt
    _: KW_ONLY
    # What the model is shown, from `(case, tools)`.
    view: Callable[[Case, Tools], Any] = whole_case
    # The tool whose output is the result. The model then cannot claim what it has not done.
    finish: Tool[Any, Any] | None = None
    verify: Sequence[Verifier] = ()
    # Other models that answer the same question. All of them then get only the reading tools.
    voters: Sequence[Gateway] = ()
    min_confidence: float = 0.6
    # An agent of plain rules, for when no model gives a result. Without one, a person is asked.
    otherwise: Callable[[Case, Tools], Any] | None = None
    memory: Sequence[Memory[Any]] = ()
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        self.__name__ = self.prompt.name
        if self.voters and self.finish:
            message = "Models cannot vote on an effect. Vote in one phase, and act in the next."
            raise Misconfigured("invalid_agent", message)

    async def __call__(self, case: Case, tools: Tools) -> Any:
        result = case.workflow.steps[case.current_phase].result
        if result is None or (self.finish and self.finish.name not in case.approved_tools):
            lack = f"the tool {self.finish.name}" if result and self.finish else "a result type"
            raise Park("invalid_agent", f"For a model, '{case.current_phase}' needs {lack}.")
        rounds = count()
        while True:
            round_ = next(rounds)
            scope = f"{self.prompt.name}/{round_}"
            try:
                return await self._work(case, tools, result, scope, round_ > 0 or case.run > 1)
            except GaveUp as failure:
                if self.otherwise and failure.code != "low_confidence":
                    if await _first_time(tools, f"{scope}/rules"):
                        case.events.append({"type": "model_replaced", "code": failure.code})
                    return await as_async(self.otherwise)(case, tools)
                # A round that has parked before was retried by a person, who wants a new one.
                if await _first_time(tools, f"{scope}/parked"):
                    raise Park(failure.code, failure.message) from None

    async def _work(
        self, case: Case, tools: Tools, result: type[BaseModel], scope: str, afresh: bool
    ) -> Any:
        offered = [tool for tool in tools.approved if tool.read_only or not self.voters]
        return await self._decide(case, tools, result, scope, afresh, offered, self.verify)

    async def _decide(
        self,
        case: Case,
        tools: Tools,
        kind: type[R],
        scope: str,
        afresh: bool,
        offered: Sequence[Tool[Any, Any]],
        verifiers: Sequence[Verifier],
        /,
        **more: object,
    ) -> R:
        seen = to_jsonable_python(await as_async(self.view)(case, tools))
        if self.memory:
            more["memory"] = {each.name: await each.read(case, tools) for each in self.memory}
        given = to_jsonable_python({"case": seen} | more) if more else seen
        ballots = [
            Conversation(
                gateway=gateway,
                prompt=self.prompt,
                evidence=Evidence(case, tools, given),
                scope=f"{scope}/{number}",
                result=kind,
                limits=self.limits,
                offered=offered,
                finish=self.finish.name if self.finish else None,
                verifiers=verifiers,
                patient=self.otherwise is None,
                afresh=afresh,
            ).run()
            for number, gateway in enumerate([self.gateway, *self.voters])
        ]
        if self.voters:
            result, confidence = _tally(await asyncio.gather(*ballots, return_exceptions=True))
        else:
            result, confidence = await ballots[0]
        if "confidence" in kind.model_fields:  # a model's own word can only lower it
            stated = result.__dict__["confidence"]
            if "confidence" in result.model_fields_set and stated is not None:
                confidence = min(confidence, stated)
            result = result.model_copy(update={"confidence": confidence})
        if (self.voters or confidence < 1) and await _first_time(tools, f"{scope}/doubt"):
            case.events.append({"type": "confidence", "value": confidence, "votes": len(ballots)})
        if confidence < self.min_confidence:
            message = f"The confidence is {confidence:.2f}, and {self.min_confidence} is needed."
            raise GaveUp("low_confidence", message)
        if CONVERSATION in self.memory:
            exchange = {"phase": case.current_phase, "given": seen, "result": result}
            await CONVERSATION.update(case, tools, scope, add_exchange, exchange)
        return cast(R, result)


class Judgement(BaseModel):
    """Whether the result meets the rubric."""

    objection: str = Field(description="What is wrong with the result. Empty if nothing is.")
    confidence: float = Field(ge=0, le=1, description="How likely it is that the result is right.")


@dataclass(frozen=True)
class ModelVerifier:
    """A verifier that has a model judge the result by its prompt's rubric."""

    gateway: Gateway
    prompt: Prompt
    limits: Limits = field(default_factory=lambda: Limits(steps=2))

    async def __call__(self, result: BaseModel, evidence: Evidence) -> str | float:
        given = {"given": evidence.given, "tool_outputs": evidence.outputs, "result": result}
        names = "+".join(model.name for model in self.gateway.models)
        conversation = Conversation(
            gateway=self.gateway,
            prompt=self.prompt,
            evidence=Evidence(evidence.case, evidence.tools, to_jsonable_python(given)),
            scope=f"{evidence.scope}/{self.prompt.name}/{names}/{_digest(result)}",
            result=Judgement,
            limits=self.limits,
        )
        try:
            judgement = cast(Judgement, (await conversation.run())[0])
        except GaveUp:
            return 0.0  # what nobody could verify goes to a person
        return judgement.objection.strip() or judgement.confidence


def _tally(ballots: list[tuple[BaseModel, float] | BaseException]) -> tuple[BaseModel, float]:
    """The commonest result, and its share of all voters. One that gave up counts against it."""
    failures = [ballot for ballot in ballots if isinstance(ballot, BaseException)]
    votes = [ballot for ballot in ballots if not isinstance(ballot, BaseException)]
    for failure in failures:
        if not isinstance(failure, GaveUp):
            raise failure
    if not votes:
        raise failures[0]
    [(winner, agreeing)] = Counter(_digest(result) for result, _ in votes).most_common(1)
    same = [vote for vote in votes if _digest(vote[0]) == winner]
    return same[0][0], min(agreeing / len(ballots), *(confidence for _, confidence in same))


def _digest(result: BaseModel) -> str:
    return hashlib.sha256(result.model_dump_json(exclude={"confidence"}).encode()).hexdigest()[:16]


async def _first_time(tools: Tools, name: str) -> bool:
    mine = secrets.token_hex(8)
    return await tools.remember(name, lambda: asyncio.sleep(0, mine)) == mine
