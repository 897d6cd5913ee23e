"""What people and programs do with the cases of any workflow."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from phaseboard.blackboard import history, queries
from phaseboard.blackboard.queries import Search
from phaseboard.blackboard.records import INITIAL, Submission
from phaseboard.client import answers
from phaseboard.contracts.errors import Conflict, Error, Invalid
from phaseboard.contracts.rules import as_invalid
from phaseboard.contracts.sealing import masked
from phaseboard.engine.access import READ, SUBMIT, Caller, operation
from phaseboard.engine.calls import case_calls
from phaseboard.engine.engine import Engine
from phaseboard.engine.listing import read_page
from phaseboard.phases.case import Case
from phaseboard.storage.paging import Page


@operation(SUBMIT)
async def submit_case(
    engine: Engine, caller: Caller, submission: Submission, wait_seconds: float = 0
) -> tuple[Case, bool]:
    """The case, and whether it is new. Raises Conflict if its id is taken by other content.

    With `wait_seconds`, it returns once the case is done, waiting or parked.

        new = engine.submission(CLAIM, "c7", Claim(cents=2_500), caller.name)
        case, _ = await submit_case(engine, caller, new)
    """
    outcome, case = await engine.submit_and_wait(submission, wait_seconds)
    if outcome == "conflict":
        raise _id_taken(submission)
    return case, outcome == "accepted"


@operation(SUBMIT)
async def submit_cases(
    engine: Engine, caller: Caller, given: Sequence[Any], check: Callable[[Any], Submission]
) -> list[answers.Outcome]:
    """An outcome for each of `given`. One that `check` refuses holds up none of the others."""
    outcomes: list[answers.Outcome] = []
    valid = []
    for each in given:
        try:
            submission = check(each)
        except (Invalid, ValidationError) as error:
            named = each.get("id") if isinstance(each, dict) else None
            case_id = None if named is None else str(named)
            outcomes.append({"id": case_id, "outcome": "invalid", "error": reason_answer(error)})
        else:
            outcomes.append({"id": submission.id, "outcome": "accepted"})
            valid.append((submission, outcomes[-1]))
    accepted = await engine.submit([submission for submission, _ in valid])
    for (submission, outcome), acceptance in zip(valid, accepted, strict=True):
        outcome["outcome"] = acceptance
        if acceptance == "conflict":
            outcome["error"] = reason_answer(_id_taken(submission))
    return outcomes


@operation(READ)
async def get_case(
    engine: Engine, caller: Caller, workflow: str, case_id: str, wait_seconds: float = 0
) -> Case:
    """One case, or NotFound. With `wait_seconds`, once it is done, waiting or parked."""
    return await engine.case(workflow, case_id, wait_seconds)


@operation(READ)
async def list_cases(engine: Engine, caller: Caller, wanted: Search) -> Page[Case]:
    """A page of the cases that fit, each as it is now. It ends early if they are large.

    page = await list_cases(engine, caller, Search("claim", status="parked"))
    """
    _require_phase(engine, wanted.workflow, wanted.phase)
    await engine.catch_up(roughly=True)
    return await read_page(engine, wanted.workflow, await engine.read(queries.search_ids, wanted))


@operation(READ)
async def case_events(
    engine: Engine, caller: Caller, workflow: str, case_id: str, cursor: str | None = None
) -> Page[answers.Json]:
    """What has happened to a case, oldest first. Only a long history takes several pages."""
    key = (await engine.case(workflow, case_id)).key
    await engine.catch_up()
    return await engine.read(history.page_of_events, key, cursor)


@operation(READ)
async def summarize(engine: Engine, caller: Caller, workflow: str) -> answers.Summary:
    """A workflow's cases, counted by phase and by status, with their amounts."""
    sums = await engine.sums(engine.app.workflow(workflow).name)
    phases, statuses = Counter[str](), Counter[str]()
    for (phase, status), count in sums.counts.items():
        phases[phase] += count
        statuses[status] += count
    amounts = {
        phase: {unit: str(amount) for unit, amount in by_unit.items()}
        for phase, by_unit in sums.amounts.items()
    }
    return {"phases": dict(phases), "statuses": dict(statuses), "amounts": amounts}


def submission_from_json(
    engine: Engine, caller: Caller, name: str, case_id: str, given: object
) -> Submission:
    workflow = engine.app.workflow(name)
    workflow.refuse_unknown_fields(given)
    try:
        checked: BaseModel = workflow.input.model_validate_json(to_json(given))
    except ValidationError as error:
        raise as_invalid(error) from None
    return engine.submission(workflow, case_id, checked, caller.name)


def progress_answer(case: Case) -> answers.Progress:
    """Where a case stands, for `JsonResponse` to send. Add your own fields to it.

    Its results and reason stay encoded, so a case that cannot be read can still be shown.
    """
    stored = case.stored
    reason: Any = msgspec.Raw(text) if (text := stored.shown_reason) else None
    answer: answers.Progress = {
        "id": case.id,
        "workflow": case.workflow.name,
        "workflow_version": case.workflow.version,
        "run": stored.run,
        "version": stored.version,
        "current_phase": case.current_phase,
        "status": stored.status,
        "waiting_on": case.waiting_on,
        "attempt": case.attempt,
        "approved_tools": case.approved_tools,
        "results": {name: msgspec.Raw(masked(text)) for name, text in stored.results().items()},
        "reason": reason,
    }
    if stored.status == "parked":
        answer["calls"] = calls_answer(case)
    return answer


def calls_answer(case: Case) -> list[answers.CaseCall]:
    try:
        return [
            {
                "key": call.key,
                "tool": call.tool,
                "state": call.state,
                "arguments": _shown(call.arguments),
                "output": _shown(call.output),
                "cause": call.cause or None,
                "lost": call.lost,
            }
            for call in case_calls(case)
        ]
    except msgspec.DecodeError:  # it is parked as unreadable, and must still be seen
        return []


def case_answer(case: Case) -> answers.Case:
    declared = case.workflow.state
    try:
        given = _shown(case.input_json)
        state = _shown(case.stored.state or (declared.initial if declared else ""))
    except msgspec.DecodeError:  # it is parked as unreadable, and must still be seen
        given = state = None
    return {**progress_answer(case), "input": given, "state": state}


def reason_answer(error: Error | ValidationError) -> answers.Reason:
    """An error as `{code, message}`, for the answer to one item of a batch."""
    coded = error if isinstance(error, Error) else as_invalid(error)
    return {"code": coded.code, "message": coded.message}


def _shown(stored: str) -> Any:
    return msgspec.json.decode(masked(stored) or "null")


def _require_phase(engine: Engine, name: str, phase: str | None) -> None:
    names = [each.name for each in engine.app.workflow(name).phases]
    older = (each.name for w in engine.app.tables.values() if w.name == name for each in w.phases)
    if phase and phase not in {*older, INITIAL}:
        raise Invalid("unknown_phase", f"There is no phase {phase!r}, only {', '.join(names)}.")


def _id_taken(submission: Submission) -> Conflict:
    message = f"There is already {submission.workflow} {submission.id!r}, with other content."
    return Conflict("id_taken", message)
