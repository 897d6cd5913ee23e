"""What was approved is what runs, and no secret is shown on the way."""

import json
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, SecretStr

from phaseboard import (
    PARK,
    App,
    Final,
    Invalid,
    Phase,
    PlanAgent,
    Reason,
    State,
    Violation,
    Wait,
    Workflow,
    tool,
)
from phaseboard.agents import requests
from phaseboard.agents.remote import RemoteAgent
from phaseboard.blackboard import tables
from phaseboard.blackboard.records import as_text
from phaseboard.contracts.codec import MAX_VALUE_BYTES
from phaseboard.contracts.sealing import MASK
from phaseboard.engine.cases import case_answer
from phaseboard.engine.engine import Engine
from tests.support.board_faults import lose_redis, upkeep
from tests.support.llm_refund_app import agent
from tests.support.scripted_models import Script, call, result
from tests.support.small_app import Sum, codes, payer, small_app

IBAN, OTHER = "DE89370400440532013000", "GB33BUKB20201555555555"
Cents = Annotated[int, AfterValidator(lambda units: units * 100)]


class Payment(BaseModel):
    cents: Cents
    iban: SecretStr


class Run(BaseModel):
    payments: list[Payment]


def payouts(act=None, state=None, **options):
    """An App that pays its input, its tool, and what that has paid."""
    paid = []

    @tool(**options)
    def pay(args: Payment) -> Payment:
        paid.append((args.cents, args.iban.get_secret_value()))
        return args

    async def pass_on(case, tools):
        return await tools.call(pay, case.input)

    paying = Phase("paying", tools=[pay], result=Payment, edges=["paid"], on_error=PARK, attempts=1)
    app = App(Workflow("payout", input=Payment, state=state, phases=[paying, Final("paid")]))
    app.agent("paying")(act or pass_on)
    return app, pay, paid


def all_that_is_kept(board):
    def read(conn):
        kept = (tables.audit, tables.cases, tables.approvals, tables.ledger)
        return repr([conn.execute(table.select()).all() for table in kept])

    board.wait(board.engine.catch_up())
    return board.wait(board.engine.read(read))


def test_the_approved_value_runs_after_redis_is_lost_and_its_secret_is_never_shown(open_board):
    app, pay, paid = payouts()
    pay.authority_gate(lambda args: f"Is {args.iban.get_secret_value()} right?")
    board = open_board(app)
    case = board.run(Payment(cents=500, iban=IBAN))
    assert case.approval["arguments"] == {"cents": 50_000, "iban": MASK}
    lose_redis(board)
    upkeep(board)
    board.restart()
    case.approve().expect("paid")
    assert paid == [(50_000, IBAN)]
    assert case.result(Payment) == case.read().input == Payment(cents=500, iban=IBAN)
    answer = json.loads(as_text(case_answer(case.read())))
    shown = [answer["input"], answer["results"]["paying"], case.events("tool_call")[0]["output"]]
    assert shown == [{"cents": 50_000, "iban": MASK}] * 3
    assert IBAN not in all_that_is_kept(board)


@pytest.mark.parametrize(
    ("edit", "runs"),
    [
        ({"cents": 40_000}, (40_000, IBAN)),
        ({"cents": 40_000, "iban": MASK}, (40_000, IBAN)),
        ({"iban": OTHER}, (50_000, OTHER)),
    ],
)
def test_an_edit_runs_as_it_was_typed(open_board, edit, runs):
    app, pay, paid = payouts()
    pay.authority_gate(lambda args: False)
    board = open_board(app)
    case = board.run(Payment(cents=500, iban=IBAN))
    with pytest.raises(Invalid, match="valid integer"):
        case.approve(edit={"cents": "many", "iban": OTHER})
    case.approve(edit=edit).expect("paid")
    assert paid == [runs]
    assert not any(secret in all_that_is_kept(board) for secret in (IBAN, OTHER))


def test_an_edit_cannot_give_one_payee_the_secret_of_another(open_board):
    runs = []

    @tool
    def pay_all(args: Run) -> None:
        runs.extend((each.cents, each.iban.get_secret_value()) for each in args.payments)

    async def act(case, tools):
        both = [{"cents": 1, "iban": IBAN}, {"cents": 2, "iban": OTHER}]
        await tools.call(pay_all, {"payments": both})

    pay_all.authority_gate(lambda args: False)
    case = open_board(small_app(pay_all, act=act, result=None)).run(Sum(amount=1))
    first, second = case.approval["arguments"]["payments"]
    for unclear in ([second], [second, first]):
        with pytest.raises(Invalid, match="Type them in"):
            case.approve(edit={"payments": unclear})
    case.approve(edit={"payments": [first, second | {"cents": 150}]}).expect("ok")
    assert runs == [(100, IBAN), (150, OTHER)]


def test_the_same_id_with_another_secret_is_a_conflict(open_board):
    engine = (board := open_board(payouts()[0])).engine
    workflow = engine.app.workflow("payout")
    given = [Payment(cents=1, iban=iban) for iban in (IBAN, IBAN, OTHER)]
    outcomes = [
        board.wait(engine.submit([engine.submission(workflow, "1", g, "t")])) for g in given
    ]
    assert outcomes == [["accepted"], ["duplicate"], ["conflict"]]


def test_calls_that_differ_in_a_secret_have_keys_that_differ(open_board):
    async def act(case, tools):
        for iban in (IBAN, OTHER, IBAN):
            done = await tools.call("pay", {"cents": 1, "iban": iban})
        return done

    app, _, paid = payouts(act, key=["iban"])
    (board := open_board(app)).run(Payment(cents=1, iban="")).expect("paid")
    assert paid == [(100, IBAN), (100, OTHER)]
    assert IBAN not in all_that_is_kept(board)


def test_a_corrected_call_has_the_right_values_and_a_refusal_shows_no_secret(open_board):
    async def act(case, tools):
        for wrong in ({"cents": "many", "iban": OTHER}, {"cents": 1, "iban": MASK}):
            with pytest.raises(Violation):
                await tools.call("pay", wrong)
        try:
            await tools.call("pay", guess := Payment(cents=1, iban=OTHER))
        except Violation as refusal:
            return await tools.call("pay", refusal.corrected(guess))

    app, pay, paid = payouts(act)
    pay.check_gate(lambda args: {"cents": 700, "iban": IBAN})
    case = (board := open_board(app)).run(Payment(cents=1, iban="")).expect("paid")
    assert codes(case) == ["input_contract", "input_contract", "mismatch"]
    assert paid == [(700, IBAN)]
    assert not any(secret in all_that_is_kept(board) for secret in (IBAN, OTHER))


def test_an_update_leaves_the_rest_of_the_state_as_it_was(open_board):
    state = State(Payment(cents=5, iban=IBAN))

    @state.update
    def spend(left: Payment) -> None:
        left.cents -= 1

    async def act(case, tools):
        case.update(spend)
        case.update(spend)
        return case.input

    board = open_board(payouts(act, state)[0])
    left = board.run(Payment(cents=1, iban="")).expect("paid").state
    assert (left.cents, left.iban.get_secret_value()) == (498, IBAN)
    assert IBAN not in all_that_is_kept(board)


@pytest.mark.parametrize("where", ["tool", "gate", "agent", "reason"])
def test_an_error_that_quotes_a_secret_does_not_show_it(open_board, where):
    class Ended(BaseModel):
        reason: Reason

    def said(args):
        return f"No account {args.iban.get_secret_value()} at https://b.example/?key=Zq81xx"

    def fail(args):
        raise RuntimeError(said(args))

    @tool(idempotent=True)
    def pay(args: Payment) -> None:
        fail(args)

    def act(case, tools):
        if where == "reason":
            return Ended(reason=Reason(code="declined", message=said(case.input)))
        if where == "agent":
            fail(case.input)
        return tools.call_sync(pay, {"cents": 1, "iban": IBAN})

    if where == "gate":
        pay.state_gate(fail)
    work = Phase("work", tools=[pay], result=Ended, edges=["ok"], on_error=PARK, attempts=1)
    app = App(Workflow("w", input=Payment, phases=[work, Final("ok")]))
    app.agent("work")(act)
    board = open_board(app)
    case = board.run(Payment(cents=1, iban=IBAN if where in ("agent", "reason") else ""))
    assert "No account [hidden] at https://b.example/?key=[hidden]" in case.reason.message
    assert not any(secret in all_that_is_kept(board) for secret in (IBAN, "Zq81xx"))


def test_an_input_is_measured_in_bytes(open_board):
    with pytest.raises(Invalid) as refused:
        open_board(small_app(payer()[0])).submit(Sum(amount=1, memo="é" * 4_000_000))
    assert refused.value.code == "too_large"


@pytest.mark.parametrize("what", ["result", "state", "output"])
def test_a_value_that_is_too_large_is_refused(open_board, what):
    huge, state = Sum(amount=1, memo="x" * MAX_VALUE_BYTES), State(Sum(amount=0))

    @state.update
    def grow(kept: Sum) -> None:
        kept.memo = huge.memo

    @tool(read_only=True)
    def read(args: Sum) -> Sum:
        return huge

    async def act(case, tools):
        if what == "state":
            case.update(grow)
        return await tools.call(read, case.input) if what == "output" else huge

    case = open_board(small_app(read, act=act, state=state)).run(Sum(amount=1))
    assert "may take 16,000,000 bytes" in case.expect(reason=f"{what}_contract").reason.message


@pytest.mark.parametrize("planned", [False, True])
def test_a_model_passes_on_a_value_whose_secret_it_never_sees(open_board, planned):
    @tool(read_only=True)
    def payee(args: Sum) -> Payment:
        return Payment(cents=args.amount, iban=IBAN)

    step = {"tool": "payee", "arguments": {"amount": 5}}
    if planned:
        script = Script(result(steps=[step], on_error="ask_a_person"))
        act = agent(script, kind=PlanAgent)
    else:
        act = agent(script := Script(call("payee", amount=5)), finish=payee)
    board = open_board(small_app(payee, act=act, result=Payment))
    assert board.run(Sum(amount=1)).result(Payment) == Payment(cents=5, iban=IBAN)
    assert IBAN not in f"{script.heard} {all_that_is_kept(board)}"


def test_a_remote_agent_is_offered_no_secret(open_board):
    app, _, _ = payouts()
    (board := open_board(app)).submit(Payment(cents=5, iban=IBAN))

    async def there():
        return False

    def ask(kind, **body):
        remote = RemoteAgent(board.engine, app.agent_names[0], "far")
        return json.loads(as_text(board.wait(remote.serve(kind, as_text(body).encode(), there))))

    offer = ask(requests.Claim)["turn"]
    assert offer["input"] == {"cents": 500, "iban": MASK}
    with pytest.raises(Violation, match="asterisks"):
        ask(requests.CallTool, lease=offer["lease"], tool="pay", arguments=offer["input"])
    own = {"cents": 5, "iban": OTHER}
    paid = ask(requests.CallTool, lease=offer["lease"], tool="pay", arguments=own)
    assert paid["output"] == {"cents": 500, "iban": MASK}


def test_an_older_process_reads_a_case_that_is_under_way_on_a_newer_table(open_board):
    async def wait(case, tools):
        raise Wait("go")

    def version(number, *later):
        names = ["work", *later]
        phases = [
            Phase(name, result=Sum, edges=[to], on_error=PARK)
            for name, to in zip(names, [*later, "ok"], strict=True)
        ]
        app = App(Workflow("w", version=number, input=Sum, phases=[*phases, Final("ok")]))
        for name in names:
            app.agent(name, name=name)(wait if name in later else lambda case, tools: case.input)
        return app

    board = open_board(version(2, "added"))
    board.run(Sum(amount=3), id="1").expect("added")
    old = Engine(version(1), board.config)
    try:
        case = board.wait(old.case("w", "1"))
    finally:
        board.wait(old.close())
    assert (case.status, list(case.workflow.finals)) == ("waiting", ["ok"])
    assert case.result(Sum, "work") == case.input == Sum(amount=3)
    assert case_answer(case)["workflow_version"] == 2
