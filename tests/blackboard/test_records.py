"""A case's key and its hash."""

from hypothesis import given, settings
from hypothesis import strategies as st

from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.records import CaseKey
from phaseboard.phases.workflow import NAME


@settings(derandomize=True, max_examples=50)
@given(st.from_regex(NAME, fullmatch=True), st.text("a/@:é "))
def test_a_key_reads_back_whatever_its_id_holds(workflow, case_id):
    assert CaseKey.parse(CaseKey(workflow, case_id).text) == (workflow, case_id)


def test_changes_set_and_clear_fields_under_the_names_that_redis_has():
    case = CaseHash({"current_phase": "paying", "attempt": "2", "problem": "{}", "reason": "[]"})
    changes = CaseHash()
    changes.problem, changes.outages = "", 1
    changes.set_result("paying", "7")
    assert changes.fields == {"problem": "", "stalls": "1", "result:paying": "7"}
    after = case | changes
    assert (after.phase, after.failures, after.deadline_ms) == ("paying", 2, 0)
    assert (case.shown_reason, after.shown_reason) == ("{}", "[]")
    assert (case.results(), after.results()) == ({}, {"paying": "7"})
