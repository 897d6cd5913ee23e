"""A retrieval contract: which passages a model may see, and that its answer must cite them."""

from collections.abc import Callable, Collection, Iterable
from datetime import timedelta
from typing import Any

from pydantic import AwareDatetime, BaseModel, Field

from phaseboard.agents.llm.conversation import Evidence
from phaseboard.contracts.rules import Verdict
from phaseboard.tools.call import Call
from phaseboard.tools.threads import as_async
from phaseboard.tools.tool import Later, Tool


class Passage(BaseModel):
    """What a search function returns for `Retrieval`. `relevance` is on its own scale."""

    id: str
    source: str
    text: str
    updated_at: AwareDatetime
    relevance: float


class Citation(BaseModel):
    """Give the phase's result `citations: list[Citation]`, for `Retrieval.cited` to check."""

    passage: str = Field(description="The id of a passage that a search gave you.")
    quote: str = Field(min_length=1, description="The words in it that support the answer.")


class Query(BaseModel):
    query: str = Field(max_length=1000)


class Retrieval:
    """Give `.tool` to the phase, and `.cited` to the agent's `verify`."""

    def __init__(
        self,
        search: Callable[[str], Later[Iterable[Passage]]],
        *,
        sources: Collection[str],
        max_age: timedelta,
        min_relevance: float,
        limit: int = 5,
    ) -> None:
        allowed = {sources} if isinstance(sources, str) else set(sources)

        async def run(args: Query, call: Call[Query]) -> list[Passage]:
            fit = [
                passage
                for passage in await as_async(search)(args.query)
                if passage.source in allowed
                and call.case.now - passage.updated_at <= max_age
                and passage.relevance >= min_relevance
            ]
            return sorted(fit, key=lambda passage: -passage.relevance)[:limit]

        run.__doc__ = search.__doc__
        self.tool = Tool[Query, list[Passage]](function=run, name=search.__name__, read_only=True)

    def cited(self, result: Any, evidence: Evidence) -> Verdict:
        """The result's `citations` quote passages that this conversation retrieved."""
        found = [each for output in evidence.outputs.get(self.tool.name, ()) for each in output]
        for citation in result.citations:
            quote = _plain(citation.quote)
            texts = [_plain(each["text"]) for each in found if each["id"] == citation.passage]
            if not texts:
                return f"No search gave you the passage {citation.passage!r}."
            if not (quote and any(quote in text for text in texts)):
                return f"The passage {citation.passage!r} does not hold the words that you quote."
        return bool(result.citations) or f"Cite a passage from {self.tool.name}."


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
