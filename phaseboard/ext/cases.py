"""Operations with their permissions, the engine that they run on, and hooks on cases.

`cases` is the SQL table with a `CaseRow` for every case ever accepted. Read it, and never write
it. It may lag behind the board until `engine.catch_up()`, and a case that is too new for it to
know more of is in the phase `INITIAL`.
"""

from typing import Any

from pydantic import BaseModel

from phaseboard.blackboard.audit import archived_results
from phaseboard.blackboard.batching import Batcher
from phaseboard.blackboard.erasure import labelled
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.queries import (
    Search,
    installation_id,
    oldest_first,
    page_of_cases,
    restored_ms,
)
from phaseboard.blackboard.records import INITIAL, CaseKey, Submission, timestamp
from phaseboard.blackboard.scrubbing import ERASED, Keep
from phaseboard.blackboard.tables import CaseProgress, CaseRow, cases
from phaseboard.contracts.codec import codec_of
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
    case_events,
    get_case,
    list_cases,
    progress_answer,
    reason_answer,
    submit_case,
    submit_cases,
    summarize,
)
from phaseboard.engine.engine import Engine, labels_of
from phaseboard.engine.erasure import Eraser, Erasure
from phaseboard.engine.interventions import cancel_case, end_case, resolve_case, retry_case
from phaseboard.engine.listing import cases_in_batches, read_page
from phaseboard.phases.workflow import Workflow

__all__ = [
    "ADMINISTER",
    "APPROVE",
    "ERASED",
    "INITIAL",
    "MANAGE",
    "READ",
    "SUBMIT",
    "Batcher",
    "Caller",
    "CaseKey",
    "CaseProgress",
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
    "archived_results",
    "cancel_case",
    "case_events",
    "cases",
    "cases_in_batches",
    "end_case",
    "get_case",
    "installation_id",
    "labelled",
    "list_cases",
    "oldest_first",
    "operation",
    "page_of_cases",
    "progress_answer",
    "read_page",
    "reason_answer",
    "resolve_case",
    "restored_ms",
    "retry_case",
    "submit_case",
    "submit_cases",
    "summarize",
    "timestamp",
    "unchecked_submission",
]


def unchecked_submission(
    workflow: Workflow[Any], case_id: str, given: BaseModel, actor: str
) -> Submission:
    """A case that the App opens itself. It skips `before_submit` and the checks of id and size.

    outbox.accept([unchecked_submission(PAYOUT, claim.id, Payout(cents=2_500), caller.name)])
    """
    text, labels = codec_of(type(given)).dump(given), labels_of(workflow, given)
    return Submission(workflow.name, workflow.table, case_id, text, labels, actor)
