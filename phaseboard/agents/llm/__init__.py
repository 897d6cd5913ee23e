"""Language models as agents. Only `providers` imports pydantic-ai, when a model is first asked."""

from phaseboard.agents.llm.agent import ModelAgent, ModelVerifier
from phaseboard.agents.llm.conversation import Evidence, Limits
from phaseboard.agents.llm.gateway import Gateway, Model
from phaseboard.agents.llm.memory import CONVERSATION, Memory
from phaseboard.agents.llm.plan import PlanAgent
from phaseboard.agents.llm.prompt import Prompt
from phaseboard.agents.llm.retrieval import Citation, Passage, Retrieval

__all__ = [
    "CONVERSATION", "Citation", "Evidence", "Gateway", "Limits", "Memory", "Model", "ModelAgent",
    "ModelVerifier", "Passage", "PlanAgent", "Prompt", "Retrieval",
]  # fmt: skip
