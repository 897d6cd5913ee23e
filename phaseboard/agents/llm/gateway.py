"""The one way to a model: the cache, rate limits, time limits, fallback models and the audit."""

import asyncio
import hashlib
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import msgspec
import structlog

from phaseboard.agents.llm import store
from phaseboard.agents.llm.messages import Answer, GaveUp, ModelDown, Request
from phaseboard.blackboard.records import as_text
from phaseboard.contracts.errors import Misconfigured, Outage
from phaseboard.phases.case import Case
from phaseboard.storage.database import Database

if TYPE_CHECKING:
    from pydantic_ai.models import Model as Client

# A call that would wait longer for its turn goes to the next model, or back to the board.
LONGEST_QUEUE_SECONDS = 60
# How long a model that is down is passed over, where there is another to ask.
REST_SECONDS = 10

log = structlog.get_logger()


@dataclass(eq=False)
class Model:
    """`openai:NAME`, `anthropic:NAME`, `local:NAME` with a `url`, or any pydantic-ai model."""

    source: "str | Client"
    _: KW_ONLY
    url: str | None = field(default=None, repr=False)
    key: str | None = field(default=None, repr=False)
    # Both limits hold for one process.
    per_minute: float | None = None
    at_once: int = 256
    timeout: timedelta = timedelta(seconds=90)

    def __post_init__(self) -> None:
        source = self.source
        self.name = source if isinstance(source, str) else f"{source.system}:{source.model_name}"
        provider, _, model = self.name.partition(":")
        problems = {
            "is not PROVIDER:NAME, as in openai:NAME, anthropic:NAME or local:NAME": not model,
            "changes under your feet: name one version": self.name.endswith("latest"),
            "needs its server's URL, such as http://127.0.0.1:8080/v1": (
                (provider == "local" or self.url is not None)
                and not (self.url or "").startswith(("http://", "https://"))
            ),
            "needs limits above zero": self.at_once < 1
            or (self.per_minute is not None and self.per_minute <= 0),
        }
        for problem in filter(problems.get, problems):
            raise Misconfigured("invalid_model", f"The model {self.name!r} {problem}.")
        if find_spec("pydantic_ai") is None:
            message = "Models need the 'llm' extra: pip install 'phaseboard[llm]'."
            raise Misconfigured("missing_extra", message)
        self.rests_until = self._next_turn = 0.0
        self._connection: asyncio.Future[tuple[Any, Any]] | None = None

    async def ask(self, request: Request, max_tokens: int, seconds: float) -> Answer:
        """One request, within the limits. Agents go through a `Gateway` instead."""
        loop = asyncio.get_running_loop()
        if self._connection is None or self._connection.get_loop() is not loop:
            # The import takes seconds, in which the worker must go on renewing its leases.
            self._connection = loop.run_in_executor(None, self._connect)
            self._slots = asyncio.Semaphore(self.at_once)
        providers, client = await asyncio.shield(self._connection)
        try:
            async with asyncio.timeout(LONGEST_QUEUE_SECONDS):
                await self._keep_pace()
                await self._slots.acquire()
        except TimeoutError:
            raise ModelDown("model_rate_limit", f"{self.name} is at its rate limit.") from None
        began, seconds = time.monotonic(), min(seconds, self.timeout.total_seconds())
        try:
            async with asyncio.timeout(seconds):
                answer: Answer = await providers.send(client, request, max_tokens)
        except TimeoutError:
            message = f"{self.name} gave no answer in {seconds:.3g} s."
            raise GaveUp("model_timeout", message) from None
        finally:
            self._slots.release()
        answer.seconds = round(time.monotonic() - began, 3)
        return answer

    def _connect(self) -> tuple[Any, Any]:
        providers, source = import_module("phaseboard.agents.llm.providers"), self.source
        named = isinstance(source, str)
        return providers, providers.connect(source, self.url, self.key) if named else source

    async def _keep_pace(self) -> None:
        if self.per_minute:
            now = time.monotonic()
            turn = max(now, self._next_turn)
            if turn - now > LONGEST_QUEUE_SECONDS:
                raise TimeoutError
            self._next_turn = turn + 60 / self.per_minute
            await asyncio.sleep(turn - now)


class Gateway:
    """The way to a model, with a cache, masking of personal data, and models to fall back on.

    ModelAgent(Gateway("openai:NAME", "anthropic:NAME"), prompt)
    """

    def __init__(
        self,
        model: "Model | str | Client",
        *fallbacks: "Model | str | Client",
        cache: timedelta | None = timedelta(days=1),
        personal: Collection[str] = (),
    ) -> None:
        """`personal` names fields to mask, besides the usual ones such as `email` and `address`."""
        self.models: Sequence[Model] = [
            each if isinstance(each, Model) else Model(each) for each in (model, *fallbacks)
        ]
        self.personal = {name.lower() for name in personal}
        self._keep_ms = cache // timedelta(milliseconds=1) if cache else 0

    async def ask(
        self,
        request: Request,
        case: Case,
        database: Database,
        *,
        max_tokens: int,
        seconds: float,
        afresh: bool,
    ) -> Answer:
        """The first answer that a model gives. Raises ModelDown if waiting may help, or GaveUp."""
        owner, now = store.owner_of(case), time.monotonic()
        keep_ms = 0 if case.dry_run else self._keep_ms
        failures: list[GaveUp | ModelDown] = []
        for model in sorted(self.models, key=lambda model: model.rests_until > now):
            name, cached = _cache_name(model, request, max_tokens), None
            if keep_ms and not afresh:
                cached = await database.read(store.get, owner, name, case.now_ms)
            try:
                if cached:
                    answer = msgspec.json.decode(cached, type=Answer)
                else:
                    answer = await model.ask(request, max_tokens, seconds)
            except (GaveUp, ModelDown) as failure:
                model.rests_until = time.monotonic() + REST_SECONDS
                case.events.append(
                    {
                        "type": "model_failed",
                        "prompt": request.prompt.label,
                        "model": model.name,
                        "code": failure.code,
                        "message": failure.message,
                    }
                )
                log.warning("model_failed", case=case.key, cause=failure.message)
                failures.append(failure)
                continue
            case.events.append(
                {
                    "type": "model_call",
                    "prompt": request.prompt.label,
                    "model": model.name,
                    "answered_by": answer.model,
                    "cached": bool(cached),
                    "input_tokens": 0 if cached else answer.input_tokens,
                    "output_tokens": 0 if cached else answer.output_tokens,
                    "seconds": 0 if cached else answer.seconds,
                }
            )
            if keep_ms and not cached:
                with suppress(Outage):  # the answer is paid for, and must reach the journal
                    text = as_text(answer)
                    await database.write(store.put, owner, name, text, case.now_ms, keep_ms)
            return answer
        raise next((each for each in failures if isinstance(each, ModelDown)), failures[0])


def _cache_name(model: Model, request: Request, max_tokens: int) -> str:
    said = [
        (each.answer.text, each.answer.calls, each.outcomes, each.changed)
        for each in request.exchanges
    ]
    asked = (request.prompt.label, request.given, request.tools, request.result, said)
    whole = msgspec.json.encode((model.name, model.url, max_tokens, asked))
    return f"cache/{hashlib.sha256(whole).hexdigest()}"
