import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import httpx
import pytest

from phaseboard.blackboard import audit
from phaseboard.client import Client, Conflict, Forbidden, Invalid, Refusal
from tests.support.api_server import serving
from tests.support.promises import check_board

SMALL = {"order": "small", "cents": 500}
LARGE = {"order": "large", "cents": 90_000}


def start(desk, order="small", **options):
    case = desk.board.submit({"order": order})
    return case, desk.agent.claim(**options)["lease"]


def code_of(kind, action, *arguments):
    with pytest.raises(kind) as caught:
        action(*arguments)
    return caught.value.code


def refusals(case):
    return [event["code"] for event in case.events("refusal")]


def refusals_of_no_case(board):
    board.wait(board.engine.catch_up())
    entries = board.wait(board.engine.database.read(audit.history, [""]))[""]
    return [(x.actor, e["code"]) for x in entries for e in x.read_events() if "code" in e]


def test_two_agents_work_a_case_to_its_end_through_two_api_processes(remote_agents):
    assert remote_agents.agent.claim() is None
    case = remote_agents.board.submit({"order": "small"}, id="a/b: ü")
    turn = remote_agents.agent.claim()
    lease = turn["lease"]
    assert (turn["id"], turn["phase"], turn["input"]) == ("a/b: ü", "deciding", {"order": "small"})
    assert [tool["name"] for tool in turn["tools"]] == ["look_up", "note", "refund"]
    with (
        serving(remote_agents.board) as second,
        Client(second.url, remote_agents.token) as elsewhere,
    ):
        assert elsewhere.call_tool(lease, "look_up", turn["input"]) == SMALL
        with pytest.raises(Refusal) as refused:
            remote_agents.agent.call_tool(lease, "refund", SMALL | {"cents": 5000})
        assert (refused.value.code, refused.value.expected) == ("mismatch", {"cents": 500})
        elsewhere.call_tool(lease, "note", {"text": "broken"})
        assert elsewhere.call_tool(lease, "refund", SMALL) == SMALL
        assert remote_agents.agent.call_tool(lease, "refund", SMALL) == SMALL
    assert remote_agents.agent.submit_result(lease, SMALL)["current_phase"] == "telling"
    assert (
        remote_agents.mailer.submit_result(remote_agents.mailer.claim()["lease"])["status"]
        == "done"
    )

    assert (remote_agents.books.refunds, case.state.texts) == ([500], ["broken"])
    assert [event["tool"] for event in case.events("tool_call")] == ["look_up", "note", "refund"]
    assert [event["token"] for event in case.events("claimed")] == ["decider-1", "mailer-1"]
    assert refusals(case) == ["mismatch"]
    check_board(remote_agents.board)


def test_of_calls_that_race_for_one_key_only_one_runs(remote_agents):
    case, lease = start(remote_agents)
    together = Barrier(8)

    def note(number):
        together.wait()
        with suppress(Refusal):
            clients[number % 2].call_tool(lease, "note", {"text": str(number)})
        return clients[number % 2].call_tool(lease, "refund", SMALL)

    with (
        serving(remote_agents.board) as second,
        Client(second.url, remote_agents.token) as elsewhere,
    ):
        clients = [remote_agents.agent, elsewhere]
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(note, range(8))) == [SMALL] * 8
    assert (len(remote_agents.books.notes), remote_agents.books.refunds) == (1, [500])
    assert refusals(case) == ["key_reused"] * 7


def test_a_turn_cannot_be_ended_while_its_call_runs(remote_agents, monkeypatch):
    monkeypatch.setattr("phaseboard.agents.remote.BUSY_SECONDS", 0)
    case, lease = start(remote_agents)
    remote_agents.books.hold = asyncio.Event()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(remote_agents.agent.call_tool, lease, "refund", SMALL)
        remote_agents.board.wait(remote_agents.books.entered.wait())
        try:
            assert code_of(Conflict, remote_agents.agent.fail, lease, "never mind") == "busy"
            held = lease.replace(":", "+:", 1)
            assert code_of(Conflict, remote_agents.agent.renew, held) == "lease_lost"
        finally:
            remote_agents.board.loop.call_soon_threadsafe(remote_agents.books.hold.set)
        assert call.result() == SMALL
    assert refusals(case) == ["busy"]


def test_a_call_whose_api_process_stalls_is_not_run_again(remote_agents):
    case, lease = start(remote_agents)
    remote_agents.books.hold = asyncio.Event()
    with ThreadPoolExecutor() as pool:
        stalled = pool.submit(remote_agents.agent.call_tool, lease, "refund", SMALL)
        remote_agents.board.wait(remote_agents.books.entered.wait())
        try:
            remote_agents.board.advance(seconds=46)  # its timeout, and half a lease
            assert remote_agents.agent.claim() is None
            case.expect(status="parked", reason="outcome_unknown")
        finally:
            remote_agents.board.loop.call_soon_threadsafe(remote_agents.books.hold.set)
        assert code_of(Conflict, stalled.result) == "lease_lost"
    again = remote_agents.agent.claim()  # the stalled process has reported
    assert [call["state"] for call in again["calls"]] == ["done"]
    assert remote_agents.agent.call_tool(again["lease"], "refund", SMALL) == SMALL
    assert remote_agents.books.refunds == [500]


def test_nothing_runs_under_an_expired_lease_and_the_next_claim_sees_what_ran(remote_agents):
    case, lease = start(remote_agents)
    remote_agents.agent.call_tool(lease, "refund", SMALL)
    remote_agents.board.advance(seconds=61)
    again = remote_agents.agent.claim()
    assert (
        code_of(Conflict, remote_agents.agent.call_tool, lease, "note", {"text": "late"})
        == "lease_lost"
    )
    assert code_of(Conflict, remote_agents.agent.submit_result, lease, SMALL) == "lease_lost"
    assert (remote_agents.books.notes, refusals(case)) == ([], ["lease_lost"] * 2)
    assert again["calls"] == [
        {"tool": "refund", "state": "done", "arguments": SMALL, "output": SMALL}
    ]
    assert remote_agents.agent.submit_result(again["lease"], SMALL)["current_phase"] == "telling"


def test_renewing_keeps_a_case_only_until_the_phases_timeout(remote_agents):
    _, lease = start(remote_agents, lease_seconds=100)
    for _ in range(3):
        remote_agents.board.advance(seconds=80)
        remote_agents.agent.renew(lease)
    remote_agents.board.advance(seconds=61)
    assert code_of(Conflict, remote_agents.agent.renew, lease) == "lease_lost"


def test_an_agent_is_refused_outside_its_phase(remote_agents):
    case, lease = start(remote_agents)
    assert remote_agents.mailer.claim() is None
    assert (
        code_of(Forbidden, remote_agents.mailer.call_tool, lease, "refund", SMALL) == "wrong_agent"
    )
    assert code_of(Refusal, remote_agents.agent.call_tool, lease, "send_mail", {}) == "not_approved"
    assert code_of(Forbidden, remote_agents.agent.case, "refund", case.id) == "forbidden"
    assert code_of(Forbidden, remote_agents.admin.claim) == "forbidden"
    assert [(e["actor"], e["code"]) for e in case.events("refusal")] == [
        ("mailer-1", "wrong_agent"),
        ("decider", "not_approved"),
    ]
    assert remote_agents.books.refunds == []


@pytest.mark.parametrize("called", [False, True])
def test_a_result_that_lies_does_not_move_the_case_on(remote_agents, called):
    case, lease = start(remote_agents)
    if called:
        remote_agents.agent.call_tool(lease, "refund", SMALL)
    assert (
        code_of(Refusal, remote_agents.agent.submit_result, lease, {"cents": "x"})
        == "result_contract"
    )
    remote_agents.agent.submit_result(lease, SMALL | {"cents": 499} if called else SMALL)
    case.expect("deciding", status="parked", reason="edge_contract")
    assert refusals(case) == ["result_contract", "edge_contract"]


@pytest.mark.parametrize("approved", [True, False])
def test_a_person_decides_a_large_refund(remote_agents, approved):
    case, lease = start(remote_agents, "large")
    assert code_of(Conflict, remote_agents.agent.call_tool, lease, "refund", LARGE) == "turn_over"
    assert code_of(Conflict, remote_agents.agent.submit_result, lease, LARGE) == "lease_lost"
    case.expect(waiting_on="approval")
    if approved:
        case.approve()
        turn = remote_agents.agent.claim()
        [asked] = turn["calls"]
        assert (
            remote_agents.agent.call_tool(turn["lease"], asked["tool"], asked["arguments"]) == LARGE
        )
    else:
        case.reject()
        assert remote_agents.agent.claim() is None
        case.expect("dropped", reason="rejected")
    assert remote_agents.books.refunds == [90_000] * approved


def test_a_cancel_stops_the_agents_next_call(remote_agents):
    case, lease = start(remote_agents)
    case.cancel()
    assert code_of(Conflict, remote_agents.agent.call_tool, lease, "refund", SMALL) == "turn_over"
    case.expect("dropped", reason="cancelled")
    assert remote_agents.books.refunds == []


def test_cancelled_cases_in_the_queue_do_not_hide_a_ready_one(remote_agents):
    for _ in range(5):
        remote_agents.board.submit({"order": "small"}).cancel()
    case = remote_agents.board.submit({"order": "small"})
    assert remote_agents.agent.claim()["id"] == case.id


def test_a_case_that_is_always_dropped_is_offered_until_it_parks(remote_agents):
    case = remote_agents.board.submit({"order": "small"})
    for _ in range(3):
        assert remote_agents.agent.claim()["id"] == case.id
        remote_agents.board.advance(seconds=61)
    case.expect(status="parked", reason="crashed")


def test_failing_and_waiting(remote_agents):
    case, lease = start(remote_agents)
    assert code_of(Invalid, remote_agents.agent.wait_for, lease, "approval") == "invalid_request"
    assert remote_agents.agent.wait_for(lease, "photo")["waiting_on"] == "photo"
    remote_agents.admin.signal("refund", case.id, "photo", {"url": "x"})
    turn = remote_agents.agent.claim()
    assert turn["signals"] == {"photo": {"url": "x"}}
    assert remote_agents.agent.fail(turn["lease"], "The model is down.")["waiting_on"] == "retry"
    remote_agents.board.advance(seconds=2)
    turn = remote_agents.agent.claim()
    assert turn["attempt"] == 2
    remote_agents.agent.fail(turn["lease"], "Ask a person.", code="unsure", then="park")
    case.expect(status="parked", reason="unsure")


def test_what_a_tool_or_a_gate_raises_is_audited_but_not_told(remote_agents):
    case, lease = start(remote_agents, "private")
    with pytest.raises(Refusal) as refused:
        remote_agents.agent.call_tool(lease, "refund", SMALL)
    with pytest.raises(Conflict) as ended:
        remote_agents.agent.call_tool(lease, "look_up", {"order": "private"})
    assert "KeyError" not in refused.value.message + ended.value.message
    assert all("KeyError" in e["message"] for e in case.events("refusal", "error"))
    case.expect(waiting_on="retry")


def test_controls_hold_for_remote_agents(remote_agents):
    case, lease = start(remote_agents)
    remote_agents.admin.switch_tool("refund", on=False)
    assert code_of(Conflict, remote_agents.agent.call_tool, lease, "refund", SMALL) == "turn_over"
    remote_agents.admin.pause("deciding")
    remote_agents.board.advance(seconds=1)
    assert (remote_agents.agent.claim(), remote_agents.books.refunds) == (None, [])
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(remote_agents.agent.claim, wait=30)
        remote_agents.admin.resume("deciding")
        assert waiting.result()["id"] == case.id


def test_an_agent_that_goes_in_circles_loses_its_turn(remote_agents, monkeypatch):
    monkeypatch.setattr("phaseboard.agents.remote.MAX_REQUESTS_PER_TURN", 2)
    case, lease = start(remote_agents)
    for kind in (Refusal, Refusal, Conflict):
        code_of(kind, remote_agents.agent.call_tool, lease, "refund", {})
    case.expect(waiting_on="retry", reason="too_many_requests")


def test_malformed_and_huge_requests_are_refused_and_audited(remote_agents):
    bodies = [
        (b"{", "invalid_json"),
        (b"[" * 100_000, "invalid_json"),
        (b'{"lease": "x", "tool": "note", "arguments": NaN}', "invalid_json"),
        (b'{"lease": "x"}', "invalid_request"),
        (b'{"lease": "9.0123456789abcdef:refund/1", "tool": "note"}', "lease_lost"),
        (b'{"lease": "0.0123456789abcdef:no/case", "tool": "note"}', "lease_lost"),
        (b" " * 1_100_000, "too_large"),
    ]
    with httpx.Client(
        headers={"Authorization": f"Bearer {remote_agents.token}"}, trust_env=False
    ) as http:
        for body, code in bodies:
            assert (
                http.post(f"{remote_agents.admin.url}/v1/agent/call", content=body).json()["code"]
                == code
            )
    assert refusals_of_no_case(remote_agents.board) == [("decider-1", code) for _, code in bodies]


def test_an_agent_that_acts_at_random_refunds_nothing_wrong(remote_agents):
    dice, agent, leases = random.Random(3), remote_agents.agent, ["none"]
    cases = [
        remote_agents.board.submit({"order": dice.choice(["small", "large"])}) for _ in range(20)
    ]
    values = [SMALL, SMALL, LARGE, SMALL | {"cents": 501}, {"text": "x"}, [], None]
    moves = [
        lambda _: leases.append((agent.claim() or {"lease": "none"})["lease"]),
        lambda lease: agent.call_tool(lease, "refund", dice.choice(values)),
        lambda lease: agent.call_tool(lease, dice.choice(["note", "x"]), dice.choice(values)),
        lambda lease: agent.submit_result(lease, dice.choice(values)),
        lambda _: remote_agents.board.advance(seconds=25),
    ]
    for move in dice.choices(moves, [3, 8, 2, 3, 1], k=200):
        with suppress(Conflict, Refusal):
            move(dice.choice(leases[-2:]))
    refunded = [c for c in cases if any(e["tool"] == "refund" for e in c.events("tool_call"))]
    assert refunded and remote_agents.books.refunds == [500] * len(refunded)
    assert all(case.read().input.order == "small" for case in refunded)
    assert all(case in refunded for case in cases if case.phase == "telling")
