"""What the dashboard offers for cases that their calls have parked."""

import html
import re

import pytest

from phaseboard.dashboard.timeline import Timeline
from tests.support.payout_app import Payout, Receipt, add_discrepancy, payout_app


def buttons(web, path):
    main = web.get(path).raise_for_status().text.partition('id="page"')[2]
    return re.findall(r"<button[^>]*>([^<]+)</button>", main)


def form(page, action):
    """The hidden fields of the first form that can go there."""
    found = next(each for each in re.findall(r"<form.*?</form>", page, re.S) if action in each)
    fields = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', found)
    return {name: html.unescape(value) for name, value in fields}


@pytest.mark.parametrize(
    ("role", "unknown", "diverged", "standing", "failed"),
    [
        ("viewer", [], [], [], []),
        ("submitter", ["Cancel payout"], [], ["Retry"], ["Retry"]),
        (
            "approver",
            ["Cancel payout", "It did not happen", "It happened"],
            ["End it as it is", "Let the agent go on"],
            ["Retry", "End it as it is"],
            ["Retry and repeat its calls", "Retry"],
        ),
    ],
)
def test_only_what_would_be_taken_is_offered(open_pages, role, unknown, diverged, standing, failed):
    board, web = open_pages(payout_app()[0], role)
    cases = [board.run(Payout(trouble=each)) for each in ("timeout", "fickle", "undo", "fail")]
    offered = [buttons(web, f"/cases/payout/{case.id}") for case in cases]
    assert offered == [unknown, diverged, standing, failed]
    assert web.get("/needs").text.count('class="card parked"') == 3


def test_a_refused_output_stays_in_the_form_and_a_stale_form_settles_nothing(open_pages):
    app, tries = payout_app()
    board, web = open_pages(app, "approver")
    case = board.run(Payout(trouble="timeout"))
    page = web.get("/needs").text
    assert "The bank hung up" in page
    first = form(page, "/calls/resolve")
    assert first["key"] == tries[0]

    for output, why in ("{<b>", "not JSON"), ('{"nr": 1}', "number"):
        typed = {"happened": "yes", "output": output, "note": "On the statement"}
        refused = web.post("/calls/resolve", data=first | typed)
        assert refused.status_code == 422
        assert why in re.search(r'role="alert">(.*?)</p>', refused.text)[1]
        assert html.unescape(re.search(r">([^>]*)</textarea>", refused.text)[1]) == output
        assert 'value="On the statement"' in refused.text

    for _ in range(2):  # a double click, with the next try already unknown
        answer = web.post("/calls/resolve", data=first | {"happened": "no"})
        board.settle()
    assert "has changed" in answer.text
    assert len(tries) == 2

    said = {"happened": "yes", "output": '{"number": "X"}'}
    answer = web.post("/calls/resolve", data=form(answer.text, "/calls/resolve") | said)
    assert answer.url.path == "/needs"
    board.settle()
    assert case.expect("paid").result(Receipt).number == "X"
    assert "An approver said that the call happened" in web.get("/cases/payout/1").text


def test_retrying_many_decides_nothing_that_is_for_an_approver(open_pages):
    app, tries = payout_app()
    board, web = open_pages(app)
    cases = [board.run(Payout(trouble=each)) for each in ("timeout", "fickle", "fail")]
    answer = web.post("/steer/retry", data={"chosen": [f"payout/{case.id}" for case in cases]})
    assert "Retrying 1 of 3 cases." in answer.text
    board.settle()
    assert ([case.status for case in cases], len(tries)) == (["parked", "parked", "done"], 3)


def test_an_approver_lets_go_on_ends_repeats_and_dismisses(open_pages):
    app, tries = payout_app()
    board, web = open_pages(app, "approver")
    cases = [board.run(Payout(trouble=each)) for each in ("fickle", "undo", "fail")]
    add_discrepancy(cases[2])
    assert "2 parked, 1 discrepancy" in web.get("/").text
    for path, action, more in (
        ("/cases/payout/1", "/calls/retry", {}),
        ("/cases/payout/2", "/calls/end", {}),
        ("/cases/payout/3", "/calls/retry", {"repeat_calls": "1"}),
        ("/needs", "/discrepancies/dismiss", {}),
    ):
        web.post(action, data=form(web.get(path).text, action) | more).raise_for_status()
    board.settle()
    assert ([case.phase for case in cases], len(tries)) == (["paid", "dropped", "failed"], 5)
    assert "Nothing needs you" in web.get("/needs").text


@pytest.mark.parametrize(
    ("event", "title"),
    [
        ({"type": "waiting", "on": "pace"}, "Began to wait for its turn"),
        ({"type": "waiting", "on": "call"}, "Began to wait for a call to end"),
        ({"type": "tool_call", "found_by": "lookup"}, "Its lookup found that it had called"),
        ({"type": "call_not_done"}, "Found that it had not called"),
        (
            {"type": "call_reported", "happened": None},
            "A late worker reported that the call may have happened:",
        ),
    ],
)
def test_the_timeline_puts_what_became_of_a_call_in_words(event, title):
    story = Timeline()
    story.add([{"at": "2031-12-24T10:00:00Z", "actor": "payer", **event}])
    assert [(step.title, step.data) for step in story.steps()] == [(title, {})]
