import pytest

from phaseboard.blackboard import audit
from phaseboard.client import Client, Forbidden


def test_a_paused_phase_and_a_tool_that_is_off_hold_a_case_up(refund_board, refund_admin, command):
    assert "refund/deciding  paused  admin" in command("pause", "deciding").out
    assert command("pause", "refund/deciding").status == 0
    case = refund_board.run({"order": "small"}).expect("deciding", status="ready")

    command("tool", "off", "refund")
    command("resume", "deciding")
    assert refund_admin.controls() == {"paused": {}, "tools_off": {"refund": "admin"}}
    refund_board.settle()
    case.expect("deciding", waiting_on="retry", reason="tool_off")

    assert "no tool is off" in command("tool", "on", "refund").out
    refund_board.advance(seconds=30)
    case.expect("telling")
    refund_board.wait(refund_board.engine.catch_up())
    entries = refund_board.wait(refund_board.engine.database.read(audit.history, [""]))[""]
    assert [(e["name"], e["on"]) for x in entries for e in x.read_events() if "switch" in e] == [
        ("refund/deciding", True),
        ("refund", True),
        ("refund/deciding", False),
        ("refund", False),
    ]


def test_an_unknown_name_is_refused_with_the_known_ones(refund_admin, command):
    for words, hint in (
        (("pause", "decidng"), "refund/deciding"),
        (("pause", "closed"), "refund/telling"),
        (("resume", "order/deciding"), "refund/deciding"),
        (("tool", "off", "refnd"), "send_mail"),
    ):
        ran = command(*words)
        assert ran.status == 1 and hint in ran.err
    assert refund_admin.controls() == {"paused": {}, "tools_off": {}}


def test_a_token_is_made_listed_held_to_its_role_and_revoked(refund_admin, command):
    token = command("token", "create", "night shift", "--role", "approver").out.strip()
    listed = command("token", "list").out
    assert "night shift  approver" in listed and token not in listed
    with Client(refund_admin.url, token) as approver:
        assert approver.controls()["paused"] == {}
        with pytest.raises(Forbidden, match="role admin"):
            approver.pause("deciding")
        assert command("token", "revoke", "night shift").status == 0
        with pytest.raises(Forbidden, match="valid token"):
            approver.controls()
    assert command("token", "revoke", "night shift").status == 1
    assert "decider, mailer" in command("token", "create", "bot", "--role", "agent").err
