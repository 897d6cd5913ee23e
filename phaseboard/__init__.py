"""phaseboard: agents that are safe to trust with money and stock.

Each name loads on first use, so that commands which only talk to a server start fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "agents.llm": "CONVERSATION Citation Evidence Gateway Limits Memory Model ModelAgent"
    " ModelVerifier Passage PlanAgent Prompt Retrieval",
    "contracts.errors": "Conflict Error Forbidden Invalid Misconfigured NotFound Outage Overloaded"
    " Refused",
    "contracts.interrupts": "Park Undo Wait",
    "contracts.rules": "Verdict Violation",
    "contracts.state": "State",
    "engine.app": "App",
    "phases.case": "Case Reason",
    "phases.workflow": "PARK Edge Final Phase Workflow",
    "storage.database": "Database",
    "tools.backed_by": "backed_by",
    "tools.call": "Call Resources",
    "tools.executor": "Tools",
    "tools.limits": "Limit",
    "tools.pacing": "Pace",
    "tools.tool": "Tool batch_tool tool",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}

if TYPE_CHECKING:
    from phaseboard.agents.llm import (
        CONVERSATION,
        Citation,
        Evidence,
        Gateway,
        Limits,
        Memory,
        Model,
        ModelAgent,
        ModelVerifier,
        Passage,
        PlanAgent,
        Prompt,
        Retrieval,
    )
    from phaseboard.contracts.errors import (
        Conflict,
        Error,
        Forbidden,
        Invalid,
        Misconfigured,
        NotFound,
        Outage,
        Overloaded,
        Refused,
    )
    from phaseboard.contracts.interrupts import Park, Undo, Wait
    from phaseboard.contracts.rules import Verdict, Violation
    from phaseboard.contracts.state import State
    from phaseboard.engine.app import App
    from phaseboard.phases.case import Case, Reason
    from phaseboard.phases.workflow import PARK, Edge, Final, Phase, Workflow
    from phaseboard.storage.database import Database
    from phaseboard.tools.backed_by import backed_by
    from phaseboard.tools.call import Call, Resources
    from phaseboard.tools.executor import Tools
    from phaseboard.tools.limits import Limit
    from phaseboard.tools.pacing import Pace
    from phaseboard.tools.tool import Tool, batch_tool, tool
else:

    def __getattr__(name: str) -> object:
        if name not in _HOME_OF:
            raise AttributeError(f"module 'phaseboard' has no attribute {name!r}")
        return getattr(import_module(f"phaseboard.{_HOME_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, *(name for name in globals() if name.startswith("__"))]


__all__ = [
    "CONVERSATION", "PARK", "App", "Call", "Case", "Citation", "Conflict", "Database", "Edge",
    "Error", "Evidence", "Final", "Forbidden", "Gateway", "Invalid", "Limit", "Limits", "Memory",
    "Misconfigured", "Model", "ModelAgent", "ModelVerifier", "NotFound", "Outage", "Overloaded",
    "Pace", "Park", "Passage", "Phase", "PlanAgent", "Prompt", "Reason", "Refused", "Resources",
    "Retrieval", "State", "Tool", "Tools", "Undo", "Verdict", "Violation", "Wait", "Workflow",
    "backed_by", "batch_tool", "tool",
]  # fmt: skip
