"""Operations with their permissions, the engine that they run on, and hooks on cases."""

from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.queries import Search
from phaseboard.blackboard.records import CaseKey, Submission, timestamp
from phaseboard.blackboard.scrubbing import ERASED, Keep
from phaseboard.blackboard.tables import CaseRow
from phaseboard.contracts.statuses import Status
from phaseboard.engine.access import (
    ADMINISTER,
    APPROVE,
    MANAGE,
    READ,
    SUBMIT,
    Caller,
    Permission,
    operation,
)
from phaseboard.engine.cases import (
    cancel_case,
    case_events,
    get_case,
    list_cases,
    progress_answer,
    reason_answer,
    retry_case,
    submit_case,
    submit_cases,
    summarize,
)
from phaseboard.engine.engine import Engine
from phaseboard.engine.erasure import Eraser, Erasure

__all__ = [
    "ADMINISTER",
    "APPROVE",
    "ERASED",
    "MANAGE",
    "READ",
    "SUBMIT",
    "Caller",
    "CaseKey",
    "CaseRow",
    "Engine",
    "Eraser",
    "Erasure",
    "Keep",
    "Outbox",
    "Permission",
    "Search",
    "Status",
    "Submission",
    "cancel_case",
    "case_events",
    "get_case",
    "list_cases",
    "operation",
    "progress_answer",
    "reason_answer",
    "retry_case",
    "submit_case",
    "submit_cases",
    "summarize",
    "timestamp",
]
