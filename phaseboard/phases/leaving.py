"""Whether a cancel or a deadline takes a case out of its phase, as lua/cases.lua will find."""

from phaseboard.phases.case import Case
from phaseboard.phases.workflow import PARK


def way_out(case: Case, holds: str | None = None) -> str | None:
    """The phase that it is due to move to, or PARK. `holds` stands in for the stored ones."""
    stored = case.stored
    if not (stored.cancel or stored.deadline_ms):
        return None
    if (phase := case.workflow.steps.get(case.current_phase)) is None:
        return None
    words = (stored.holds if holds is None else holds).split()
    # A cancel lists the phases that the case must pass first.
    if phase.undo and stored.cancel and phase.name not in stored.cancel.split():
        unreached = "unreached" in words and phase.undo in case.workflow.finals
        if "ahead" not in words and not unreached:
            return phase.undo
    if 0 < stored.deadline_ms <= case.now_ms:
        return phase.on_deadline or phase.on_error or PARK
    return None
