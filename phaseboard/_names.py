"""What `from phaseboard import …` offers."""

from phaseboard.contracts.errors import Conflict, Error, Invalid, Misconfigured, Outage, Refused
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
from phaseboard.tools.tool import Tool, batch_tool, tool

__all__ = [
    "PARK", "App", "Call", "Case", "Conflict", "Database", "Edge", "Error", "Final", "Invalid",
    "Misconfigured", "Outage", "Park", "Phase", "Reason", "Refused", "Resources", "State", "Tool",
    "Tools", "Undo", "Verdict", "Violation", "Wait", "Workflow", "backed_by", "batch_tool", "tool",
]  # fmt: skip
