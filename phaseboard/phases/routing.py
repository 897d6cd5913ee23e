"""Routing: from the table and how a turn ended, what becomes of the case. Touches no server."""

import random
from dataclasses import dataclass, field
from datetime import timedelta

from pydantic import BaseModel

from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.records import CommitKind
from phaseboard.contracts.codec import codec_of
from phaseboard.contracts.errors import Error, Outage
from phaseboard.contracts.interrupts import Park, Undo, Wait
from phaseboard.contracts.redaction import hide_secrets
from phaseboard.contracts.rules import Violation, describe, enforce, printable, storable
from phaseboard.phases.case import Case, Reason, reason_text
from phaseboard.phases.workflow import PARK, Edge, Phase

LONGEST_BACKOFF_MS = 3_600_000
FOR_GOOD_SECONDS = 1e10  # a longer wait, such as math.inf, needs no timer
# An outage uses up no attempts, so this alone keeps a long one from flooding the log.
OUTAGE_BACKOFF_MS = (250, 500, 1000, 2000, 4000, 8000, 15_000, 30_000)


@dataclass(slots=True)
class Route:
    kind: CommitKind
    to: str | None = None
    waiting_on: str | None = None
    delay_ms: int | None = None
    problem: str | None = None
    # A move for any cause but the agent's result.
    gives_up: bool = False
    changes: CaseHash = field(default_factory=CaseHash)


def checked_result(case: Case, result: object) -> BaseModel | None:
    """The result as its phase declares it. An instance is checked too: it may have been changed."""
    kind = case.workflow.steps[case.current_phase].result
    if kind is None and result is None:
        return None
    try:
        if kind:
            return codec_of(kind).check(result)
        message = "The phase declares no result, but its agent returned one."
    except ValueError as error:
        assert kind
        problem = codec_of(kind).hide(describe(error), result)
        message = f"The result is not a valid {kind.__name__}: {problem}"
        result = codec_of(kind).shown(result)
    violation = Violation(
        "result_contract", message, contract=case.current_phase, rule="type", subject=result
    )
    case.events.append(violation.event())
    raise violation


def after_result(case: Case, result: BaseModel | None) -> Route:
    phase = case.workflow.steps[case.current_phase]
    changes = CaseHash()
    if result is not None:
        if isinstance(reason := result.__dict__.get("reason"), Reason):
            reason.__dict__["message"] = hide_secrets(reason.message)  # it may quote an error
            changes.reason = reason_text(reason.code, reason.message)
        changes.set_result(phase.name, codec_of(type(result)).dump(result))
    if case.draft:
        changes.state = case.draft
    try:
        edge = _choose(phase, result)
        if edge.before or edge.after:
            _check_conditions(case, edge, changes)
    except Violation as violation:
        case.events.append(violation.event())
        return _leave(phase.on_error, violation.code, violation.message)
    if case.workflow.amount and not case.stored.amount:
        amount = case.workflow.amount(_with(case, changes))
        if amount and amount[0].is_finite():
            changes.amount = f"{amount[0]:f} {storable(amount[1])}"
    case.events += case.updates
    return Route("move", edge.to, changes=changes)


def after_failure(case: Case, failure: BaseException) -> Route:
    """For a turn that ended without a result: an interrupt, an outage or an exception."""
    phase, changes = case.workflow.steps[case.current_phase], CaseHash()
    if isinstance(failure, Wait):
        case.events.append({"type": "waiting", "on": failure.on})
        timed = failure.seconds is not None and failure.seconds < FOR_GOOD_SECONDS
        delay_ms = int(max(0, failure.seconds or 0) * 1000) if timed else None
        if case.stored.problem:
            changes.problem = ""
        return Route("wait", waiting_on=failure.on, delay_ms=delay_ms, changes=changes)
    if isinstance(failure, Park):
        return _leave(PARK, failure.code, failure.message)
    if isinstance(failure, Undo):
        return _leave(phase.undo or phase.on_error, failure.code, failure.message)

    code, message = "error", describe(failure)
    if isinstance(failure, Error):
        code, message = failure.code, printable(failure.message)
    if isinstance(failure, Outage):
        outages = case.stored.outages
        case.events.append({"type": "outage", "code": code, "message": message})
        longest_ms = OUTAGE_BACKOFF_MS[min(outages, len(OUTAGE_BACKOFF_MS) - 1)]
        delay_ms = _with_jitter(longest_ms, case, outages)
        changes.outages = outages + 1
    else:
        attempt = case.attempt
        case.events.append({"type": "error", "code": code, "message": message, "attempt": attempt})
        if attempt >= phase.attempts:
            return _leave(phase.on_error, code, message)
        first_ms = phase.backoff // timedelta(milliseconds=1)
        longest_ms = min(first_ms * 2 ** (attempt - 1), max(first_ms, LONGEST_BACKOFF_MS))
        delay_ms = _with_jitter(longest_ms, case, attempt)
        changes.failures = attempt
    changes.problem = reason_text(code, message)
    return Route("wait", waiting_on="retry", delay_ms=delay_ms, changes=changes)


def _with_jitter(longest_ms: int, case: Case, tries: int) -> int:
    """From half of it to all, so that cases that failed together do not come back together."""
    return random.Random(f"{case.key} {tries}").randint(longest_ms // 2, longest_ms)


def _choose(phase: Phase, result: BaseModel | None) -> Edge:
    for edge in phase.routes:
        if edge.when is None or edge.when(result):
            return edge
    message = f"No edge out of '{phase.name}' fits its result."
    raise Violation("no_edge", message, contract=phase.name, rule="edges", subject=result)


def _check_conditions(case: Case, edge: Edge, changes: CaseHash) -> None:
    contract = f"{case.current_phase}->{edge.to}"
    for rules, seen in zip(
        edge.rules, (_with(case, CaseHash()), _with(case, changes)), strict=True
    ):
        enforce(
            rules,
            seen,
            code="edge_contract",
            contract=contract,
            events=case.events,
            observe=edge.observe,
        )


def _with(case: Case, changes: CaseHash) -> Case:
    seen = Case(case.workflow, case.key, case.stored | changes, case.now_ms)
    seen.events, seen.signals_read = case.events, case.signals_read
    return seen


def _leave(to: str | None, code: str, message: str) -> Route:
    reason = reason_text(code, message)
    if to is None or to == PARK:
        return Route("park", problem=reason)
    route = Route("move", to, gives_up=True)
    route.changes.reason = reason
    return route
