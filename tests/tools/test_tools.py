import asyncio
import hashlib
import inspect
from datetime import date, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from phaseboard import Misconfigured, Refused, Violation, tool
from phaseboard.testing import crash_at_every_step
from phaseboard.tools.gates import check_input
from tests.support.small_app import Sum, codes, payer, small_app


def in_both_forms(function):
    async def awaited(args):
        return function(args)

    return pytest.mark.parametrize("form", [function, awaited], ids=["sync", "async"])


@pytest.mark.parametrize("plain", [True, False], ids=["sync", "async"])
def test_a_violation_names_contract_rule_input_and_calling_line(open_board, plain):
    pay, paid = payer()
    here = inspect.currentframe().f_lineno

    def sync_agent(case, tools):
        return tools.call_sync(pay, case.input)

    async def async_agent(case, tools):
        return await tools.call(pay, case.input)

    @pay.require
    def large_sums_have_a_memo(args):
        """Say what a large sum is for."""
        return args.amount < 100 or bool(args.memo)

    board = open_board(small_app(pay, act=sync_agent if plain else async_agent))
    board.run(Sum(amount=100, memo="rent")).expect("ok")
    [refusal] = board.run(Sum(amount=200)).expect("bad").events("refusal")
    assert paid == [100]
    assert refusal["message"] == "Say what a large sum is for."
    assert (refusal["contract"], refusal["rule"]) == ("pay", "large_sums_have_a_memo")
    assert refusal["input_hash"] == hashlib.sha256(b'{"amount":200,"memo":""}').hexdigest()[:16]
    assert refusal["line"] == f"{__name__}:{here + (3 if plain else 6)}"


class Rate(BaseModel):
    percent: float
    places: int = Field(2, alias="decimalPlaces")
    day: date | None = None
    fee: Decimal = Decimal(0)


@tool
def set_rate(args: Rate) -> None: ...


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "percent: Field required"),
        ({"percent": 1, "places": 3}, "no argument 'places'"),
        ({"percent": "NaN"}, "finite"),
        ({"percent": float("inf")}, "finite"),
        (Rate.model_construct(percent="much"), "percent"),
        (object(), "wrong"),
    ],
)
@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_wrong_arguments_are_refused_with_the_cause(given, cause):
    with pytest.raises(Violation, match=cause):
        check_input(set_rate, given, [])


def test_corrections_arrive_as_the_models_own_types():
    expected = {"decimalPlaces": 3, "day": "2027-03-01", "fee": Decimal("1.10")}
    refusal = Violation("mismatch", "", contract="c", rule="r", expected=expected)
    right = Rate(percent=1, decimalPlaces=3, day=date(2027, 3, 1), fee=Decimal("1.10"))
    assert refusal.corrected(Rate(percent=1)) == right
    with pytest.raises(Violation):
        Violation("stale", "", contract="c", rule="r").corrected(right)


def test_output_is_normalised_and_then_judged(open_board):
    @tool(read_only=True)
    def look(args: Sum) -> Sum:
        return {"amount": args.amount if args.amount != 3 else "three", "memo": " HI "}

    look.normalize(lambda raw: raw | {"memo": raw["memo"].strip().lower()})
    look.ensure(lambda args, output: output.amount == 1 or "Only one.")
    board = open_board(small_app(look))
    assert board.run(Sum(amount=1)).result(Sum).memo == "hi"
    assert board.run(Sum(amount=2)).expect(reason="output_contract").reason.message == "Only one."
    assert "amount" in board.run(Sum(amount=3)).expect(reason="output_contract").reason.message


def test_gates_run_in_order_and_stop_at_the_first_refusal(open_board):
    pay, paid = payer()
    asked = []
    pay.authority_gate(lambda args: asked.append("authority") or True)
    pay.check_gate(lambda args: asked.append("check") or {"amount": 5})
    pay.state_gate(lambda args: asked.append("state") or args.memo != "old")
    board = open_board(small_app(pay))
    board.run(Sum(amount=6, memo="old")).expect(reason="stale")
    [refusal] = board.run(Sum(amount=6)).expect(reason="mismatch").events("refusal")
    board.run(Sum(amount=5)).expect("ok")
    assert asked == ["state", "state", "check", "state", "check", "authority"]
    assert (refusal["expected"], paid) == ({"amount": 5}, [5])


@in_both_forms(lambda args: [None, 1, "no", {}, {"other": 1}][args.amount])
@pytest.mark.parametrize("kind", ["state_gate", "check_gate", "authority_gate"])
def test_a_gate_that_raises_or_gives_no_clear_yes_stops_the_call(open_board, kind, form):
    pay, paid = payer()
    getattr(pay, kind)(form)
    board = open_board(small_app(pay))
    for amount in range(5):
        board.submit(Sum(amount=amount))
    board.run(Sum(amount=5)).expect(reason="gate_failed")
    assert paid == []


def test_observing_logs_rules_and_gates_but_never_relaxes_whitelist_or_authority(open_board):
    pay, paid = payer()
    other, paid_otherwise = payer(name="other", observe=True)
    pay.require(observe=True)(lambda args: False)
    pay.state_gate(observe=True)(lambda args: False)
    pay.check_gate(observe=True)(lambda args: {"amount": 0})
    pay.authority_gate(lambda args, limit=100: args.amount < limit)
    pay.ensure(observe=True)(lambda args, output: False)

    async def act(case, tools):
        return await tools.call(case.input.memo or "pay", case.input)

    app = small_app(pay, act=act)
    app.tools["other"] = other
    board = open_board(app)
    observed = codes(board.run(Sum(amount=1)).expect("ok"), "observed")
    assert observed == ["input_contract", "stale", "mismatch", "output_contract"]
    board.run(Sum(amount=100)).expect(waiting_on="approval")
    board.run(Sum(amount=2, memo="other")).expect(reason="not_approved")
    assert (paid, paid_otherwise) == ([1], [])


def test_a_deterministic_tool_is_cached_by_input_and_version_but_still_gated(open_board):
    price, runs = payer(deterministic=True)
    price.state_gate(lambda args, call: call.case.id != "stale")
    board = open_board(small_app(price))
    cases = [board.run(Sum(amount=amount)) for amount in (1, 2, 1)]
    board.run(Sum(amount=1), id="stale").expect(reason="stale")
    assert [case.events("tool_call")[0].get("cached") for case in cases] == [None, None, True]
    price.version += 1
    board.run(Sum(amount=1))
    assert runs == [1, 2, 1]


def test_an_effect_runs_once_per_key_however_often_its_agent_does(open_board):
    pay, paid = payer(key=["memo"])

    async def act(case, tools):
        await tools.call(pay, Sum(amount=1, memo="a"))
        await tools.call(pay, Sum(amount=2, memo="b"))
        with pytest.raises(Refused, match="other arguments"):
            await tools.call(pay, Sum(amount=3, memo="a"))
        if case.attempt < 3:
            raise ConnectionError
        return case.input

    open_board(small_app(pay, act=act, attempts=3)).run(Sum(amount=0)).expect("ok")
    assert paid == [1, 2]


def test_no_crash_reruns_a_tool_that_is_not_idempotent_without_a_person():
    pay, paid = payer()
    endings = set()

    def scenario(board):
        paid.clear()
        case = board.run(Sum(amount=7))
        endings.add((case.status, len(paid)))
        if case.status == "parked":
            case.expect(reason="outcome_unknown")
            if not paid:
                assert case.retry().phase == "ok" and paid == [7]

    steps = crash_at_every_step(small_app(pay), scenario)
    assert {"before pay runs for 1", "after pay runs for 1", "after an SQL write"} <= set(steps)
    assert endings == {("done", 1), ("parked", 0), ("parked", 1)}


@pytest.mark.parametrize(("idempotent", "runs"), [(True, 2), (False, 1)])
def test_a_timeout_is_retried_only_if_that_is_safe(open_board, idempotent, runs):
    begun = []

    @tool(timeout=timedelta(milliseconds=10), idempotent=idempotent)
    async def hang(args: Sum) -> Sum:
        begun.append(args)
        await asyncio.Event().wait()

    case = open_board(small_app(hang, attempts=2)).run(Sum(amount=1))
    case.expect(status="parked", reason="outcome_unknown")
    assert "hang gave no answer" in case.reason.message
    assert len(begun) == runs


@pytest.mark.parametrize("decorator", ["require", "ensure", "normalize"])
def test_a_rule_that_would_never_be_awaited_is_refused(decorator):
    async def later(*_):
        return False

    with pytest.raises(Misconfigured, match="'later' must be a plain function"):
        getattr(payer()[0], decorator)(later)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("plain", [True, False], ids=["sync", "async"])
def test_a_forgotten_await_does_not_pass_for_a_payment(open_board, plain):
    pay, paid = payer()

    def sync_agent(case, tools):
        tools.call(pay, case.input)
        return case.input

    async def async_agent(case, tools):
        return sync_agent(case, tools)

    board = open_board(small_app(pay, act=sync_agent if plain else async_agent))
    case = board.run(Sum(amount=1)).expect("bad", reason="not_awaited")
    assert "pay never ran" in case.reason.message and paid == []


@pytest.mark.parametrize("fee", [60.1, "60.10"])
def test_a_check_gate_that_gives_money_as_no_decimal_is_blamed_for_it(open_board, fee):
    rate = tool(set_rate.function)
    rate.check_gate(lambda _: {"fee": fee})

    async def act(case, tools):
        await tools.call(rate, Rate(percent=1, fee="60.10"))

    case = (
        open_board(small_app(rate, act=act)).run(Sum(amount=1)).expect("bad", reason="gate_failed")
    )
    assert "fee as a Decimal" in case.reason.message
