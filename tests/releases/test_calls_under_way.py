"""Calls that a release left under way finish once under today's code, with the keys they had."""

import json
from collections import Counter

import pytest

from phaseboard.client import Conflict
from tests.support.servers import eventually
from tests.support.system import System

APP = ("--app", "payouts:app", "--no-orders")
PAYOUTS = """
import asyncio, json
from pathlib import Path
from pydantic import BaseModel, SecretStr
from phaseboard import PARK, App, Final, Outage, Phase, Undo, Wait, Workflow, tool

class Payout(BaseModel):
    tool: str
    fate: str

class Payment(BaseModel):
    fate: str
    account: SecretStr = SecretStr("")

def upgraded():
    return Path("upgraded").exists()

async def send(args: Payment, call) -> int:
    with open("bank.jsonl", "a") as books:
        print(json.dumps([call.case.id, call.key]), file=books)
    if args.fate == "hangs" and not upgraded():
        await asyncio.sleep(60)
    if args.fate == "lost" and not upgraded():
        raise Outage("bank_down", "The reply was lost.")
    return 7

class Plain(BaseModel):
    fate: str

async def send_plainly(args: Plain, call) -> int:
    return await send(args, call)

tools = [
    tool(name="once")(send_plainly),
    tool(name="again", idempotent=True)(send_plainly),
    tool(name="secret", key=["account"])(send),
]
tools[0].authority_gate(lambda args: args.fate != "asks")
paying = Phase("paying", tools=tools, edges=["paid"], undo="dropped", on_error=PARK)
phases = [paying, Final("paid"), Final("dropped", failed=True)]
app = App(Workflow("payout", input=Payout, phases=phases, signals=["go"]))

@app.agent("paying")
async def payer(case, tools):
    secret = {"account": "DE89 3704 0044"} if case.input.tool == "secret" else {}
    await tools.call(case.input.tool, {"fate": case.input.fate} | secret)
    if case.input.fate == "waits" and not case.signal("go"):
        raise Wait("go")
    if case.input.fate == "gives_up" and not upgraded():
        raise Undo("changed_mind", "It gave up after paying.")
"""
LEFT = {
    "once-waits": "waiting",
    "secret-waits": "waiting",
    "once-asks": "waiting",
    "once-lost": "parked",
    "once-gives_up": "done",
    "again-lost": "waiting",
    "again-hangs": "working",
}


def test_each_finishes_once_under_its_key(release, tmp_path):
    def statuses(system):
        return {id: system.client.case("payout", id)["status"] for id in LEFT}

    def books():
        lines = (tmp_path / "bank.jsonl").read_text().splitlines()
        return [tuple(json.loads(line)) for line in lines]

    (tmp_path / "payouts.py").write_text(PAYOUTS)
    with System(tmp_path, env=release.env, lease_seconds=2).up(*APP) as old:
        for id in LEFT:
            old.client.submit_case(
                "payout", id, dict(zip(("tool", "fate"), id.split("-"), strict=True))
            )
        eventually(lambda: statuses(old) == LEFT and len(dict(books())) == len(LEFT) - 1)
        old.kill("payer")
        old.stop("up")
    keys = dict(books())

    (tmp_path / "upgraded").touch()
    with System(tmp_path, lease_seconds=2).up(*APP) as new:
        client = new.client
        client.cancel("once-waits", workflow="payout")
        eventually(lambda: "cancel_dropped" in str(client.events("once-waits", workflow="payout")))
        for id in ("once-waits", "secret-waits"):
            client.signal("payout", id, "go")
        client.decide(client.approvals()[0]["id"], "approve")
        client.resolve("once-lost", happened=True, output=7, workflow="payout")
        with pytest.raises(Conflict):
            client.resolve("once-lost", happened=False, workflow="payout")
        client.retry("once-gives_up", workflow="payout")
        eventually(lambda: client.summary("payout")["phases"] == {"paid": len(LEFT)})
        assert new.run("audit", "verify").returncode == 0
    tries = Counter(id for id, _ in books())
    assert {id for id, count in tries.items() if count > 1} == {"again-lost", "again-hangs"}
    assert set(books()) == {*keys.items(), ("once-asks", "payout/once-asks/1/1/once")}
