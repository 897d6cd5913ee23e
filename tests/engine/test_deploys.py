"""Starting a changed App while cases are open, and beside processes of the last release."""

from dataclasses import replace

import pytest
from pydantic import BaseModel, Field
from structlog.testing import capture_logs

from phaseboard import PARK, App, Final, Misconfigured, Phase, State, Wait, Workflow, tool
from phaseboard.agents.worker import Worker
from phaseboard.blackboard import tables
from phaseboard.blackboard.calls import Record, add_rows
from phaseboard.engine import deploys
from phaseboard.engine.engine import Engine


class Payment(BaseModel):
    cents: int


class WithMemo(Payment):
    memo: str = ""


class WithAccount(Payment):
    account: str


class InFloats(BaseModel):
    cents: float


class Capped(Payment):
    cents: int = Field(lt=10)


def release(
    paid=None,
    *,
    names=("pay",),
    versions=(1,),
    agent="payer",
    takes=Payment,
    gives=Payment,
    input=Payment,
    result=Payment,
    state=None,
    **options,
):
    """Its cases pass "checking", pay, and then wait in the same phase."""

    @tool(**{"key": ["cents"]} | options)
    async def send(args: takes) -> gives:
        paid.append(args.cents)
        return gives(cents=args.cents)

    async def check(case, tools):
        if case.workflow.state:
            case.update(note)
        return result(cents=1)

    async def pay(case, tools):
        await tools.call(send, {"cents": case.input.cents})
        if not case.signal("settled"):
            raise Wait("settled")

    def note(state):
        state.cents = 80

    if state := state and State(state):
        state.update(note)
    phases = [
        Phase("checking", result=result, edges=["paying"], on_error=PARK),
        Phase("paying", tools=[send], edges=["paid"], on_error=PARK),
        Final("paid"),
    ]
    parts = {"input": input, "phases": phases, "state": state, "signals": ["settled"]}
    workflows = [Workflow(name, version=v, **parts) for name in names for v in versions]
    app = App(*workflows)
    for workflow in workflows:
        app.agent("checking", name=agent, workflow=workflow)(check)
        app.agent("paying", name=agent, workflow=workflow)(pay)
    return app


def start(board, changed, **settings):
    """Start and stop another process. Returns its refusal, if there is one."""

    async def run():
        async with Engine(changed, replace(board.config, **settings)):
            return

    try:
        return board.wait(run())
    except Misconfigured as refusal:
        return refusal


def deploy(board, app):
    board.app = app
    board.restart()


def test_a_change_that_would_repeat_or_strand_work_is_refused_until_the_case_ends(
    open_board, database_url, monkeypatch
):
    monkeypatch.setattr(deploys, "PAGE", 2)
    state = Payment(cents=0)
    board = open_board(release([], state=state), database_url=database_url)
    cases = [board.run({"cents": 80}, id=f"a/b[{n}]") for n in range(3)]
    harms = {
        "key changed from ['cents'] to []": {"key": []},
        "began being idempotent": {"idempotent": True},
        "began being read_only": {"read_only": True},
        "began being local": {"local": True},
        "stored arguments or output": {"takes": WithAccount},
        "arguments or output the new": {"gives": WithAccount},
        "another key": {"takes": InFloats},
        "its input": {"input": Capped},
        "its results": {"result": WithAccount},
        "its state": {"state": WithAccount(cents=0, account="")},
    }
    for harm, change in harms.items():
        refusal = start(board, release(**{"state": state} | change))
        assert refusal, harm
        assert refusal.code == "change_breaks_cases"
        assert harm in refusal.message
        assert all(f"pay/{case.id}:" in refusal.message for case in cases)
    for case in cases:
        case.signal("settled").expect("paid")
    assert start(board, release(key=[], result=WithAccount)) is None


def test_an_added_optional_field_starts_and_pays_once(open_board):
    board = open_board(release(paid := []))
    case = board.run({"cents": 80})
    deploy(board, release(paid, takes=WithMemo, gives=WithMemo, input=WithMemo, result=WithMemo))
    case.signal("settled").expect("paid")
    assert paid == [80]


def test_a_tool_may_change_while_no_open_case_has_called_it(open_board):
    board = open_board(release())
    board.submit({"cents": 80})
    assert start(board, release(key=[], idempotent=True)) is None


def test_a_call_that_a_killed_worker_began_counts_too(open_board):
    board = open_board(release([]))
    case = board.submit({"cents": 80})
    board.step("payer")
    begun = Record("begun", "send", '{"cents":80}')
    row = ("try", f"pay/{case.id}/1/paying/1/send[80]", begun)
    board.engine.database.transact(add_rows, f"pay/{case.id}", [row])
    assert "key changed" in start(board, release(key=[])).message


def test_no_case_is_read_if_nothing_changed_or_nothing_was_recorded(open_board, monkeypatch):
    board = open_board(release([]))
    board.run({"cents": 80})
    monkeypatch.delattr(deploys, "_open_cases")
    assert start(board, release()) is None
    name = tables.facts.c.name
    recorded = name.startswith("fingerprint:") | name.startswith("release:")
    board.engine.database.transact(lambda conn: conn.execute(tables.facts.delete().where(recorded)))
    assert start(board, release()) is None


def test_a_workflow_may_not_leave_its_app_but_an_app_may_run_elsewhere(open_board):
    board = open_board(release([], names=["pay", "refund"]))
    case = board.run({"cents": 80}, id="open", workflow="refund")
    refusal = start(board, release())
    assert (refusal.code, "refund/open" in refusal.message) == ("workflow_in_use", True)

    assert start(board, board.app, app="pay:app,refund:app", no_orders=True) is None
    assert start(board, release(), app="pay:app", no_orders=True) is None
    assert start(board, release(), no_orders=True) is None
    renamed = release(names=["pay", "repay"])
    assert start(board, renamed, app="refund:app,pay:app").code == "workflow_in_use"

    case.signal("settled").expect("paid")
    assert start(board, release()) is None


@pytest.mark.parametrize("added", [{"versions": [1, 2]}, {"names": ["pay", "refund"]}])
def test_the_old_release_starts_while_cases_of_the_new_one_are_open(open_board, added):
    board = open_board(release())
    deploy(board, release([], **added))
    board.run({"cents": 80}, workflow=list(board.app.workflows)[-1])
    with capture_logs() as logs:
        assert start(board, release()) is None
    assert [log["event"] for log in logs] == ["cases_not_served"]


def test_an_agent_works_under_its_old_name_and_its_new_one(open_board):
    board = open_board(release([]))
    new = board.wait(Engine(release([], agent="cashier"), board.config).__aenter__())
    case = board.submit({"cents": 80})
    assert board.step("payer") == 1
    board.restart()
    assert board.wait(Worker(new, "cashier").step()) == 1
    board.wait(new.close())
    case.signal("settled").expect("paid")
    assert case.events("refusal") == []
