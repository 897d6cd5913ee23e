"""Limits and paces as an App's agents meet them."""

import asyncio
from datetime import timedelta

import pytest
from pydantic import BaseModel

from phaseboard import PARK, App, Final, Limit, Misconfigured, Pace, Phase, Refused, Workflow, tool
from phaseboard.testing import crash_at_every_step
from phaseboard.tools import pacer


class Claim(BaseModel):
    customer: str = "ann"
    parts: list[int]


class Payment(BaseModel):
    part: int
    cents: int


def customer_of(case):
    return case.input.customer


def claims_app(paid, **options):
    """Pays a claim's parts together, up to 100 a day for each customer. The bank refuses 66."""

    @tool(key=["part"], idempotent=True, **options)
    async def pay(payment: Payment, call) -> None:
        if payment.cents == 66:
            raise Refused("declined", "The bank declines it.")
        paid[call.key] = payment.cents

    @pay.spends(Limit("refunds", at_most=100, per=customer_of, window=timedelta(days=1)))
    def cents(payment: Payment) -> int:
        return payment.cents

    paying = Phase("paying", tools=[pay], edges=["paid"], undo="no", on_error=PARK, attempts=1)
    app = App(Workflow("claim", input=Claim, phases=[paying, Final("paid"), Final("no")]))

    @app.agent("paying")
    async def payer(case, tools):
        payments = (Payment(part=part, cents=cents) for part, cents in enumerate(case.input.parts))
        await asyncio.gather(*(tools.call(pay, payment) for payment in payments))

    return app


def test_a_limit_holds_across_cases_and_calls_made_at_once(open_board, database_url):
    board = open_board(claims_app(paid := {}), database_url=database_url)
    board.run(Claim(parts=[66])).expect(reason="declined")  # which is given back
    cases = [board.submit(Claim(parts=[30])) for _ in range(4)]
    split = board.run(Claim(customer="bob", parts=[40, 40, 40])).expect(waiting_on="approval")
    [held] = [case for case in cases if case.waiting_on == "approval"]
    assert sum(paid.values()) == 90 + 80
    assert (
        held.approval["reason"] == "The limit 'refunds' has 10 of 100 left, and this call needs 30."
    )

    held.reject().expect("no")
    split.approve().expect("paid")
    board.run(Claim(parts=[10])).expect("paid")
    board.run(Claim(customer="bob", parts=[1])).expect(waiting_on="approval")
    board.advance(days=1)
    board.run(Claim(parts=[100])).expect("paid")
    board.run(Claim(parts=[-5])).expect(reason="gate_failed")


def test_a_crash_at_any_step_spends_once():
    def scenario(board):
        board.run(Claim(parts=[60])).expect("paid")
        assert "has 40 of" in board.run(Claim(parts=[41])).approval["reason"]

    crash_at_every_step(lambda: claims_app({}), scenario)


def test_paced_cases_go_in_order_and_use_no_attempt(open_board):
    board = open_board(claims_app(paid := {}, per_second=1 / 60), skip_backoff=False)
    cases = [board.run(Claim(parts=[1])) for _ in range(4)]
    assert [case.waiting_on for case in cases] == [None, "pace", "pace", "pace"]
    cases[1].cancel().expect("no")
    for count in (1, 2, 3):
        board.advance(seconds=60)
        assert len(paid) == count
    assert [key.split("/")[1] for key in paid] == ["1", "3", "4"]
    assert len(cases[3].expect("paid").events("waiting", "error")) == 1


def test_a_freed_place_wakes_the_case_that_waits_for_it(open_board, monkeypatch):
    monkeypatch.setattr(pacer, "PATIENCE_SECONDS", 0.05)
    pace = Pace("bank", at_once=1)
    board = open_board(claims_app({}, pace=pace), skip_backoff=False)
    place = board.wait(board.engine.toolbox.pacer.enter(pace, "a job", 30))
    case = board.run(Claim(parts=[1])).expect(waiting_on="pace")
    board.wait(place.leave())
    board.settle()
    assert len(case.expect("paid").events("pace_reached")) == 1


def test_an_app_with_two_limits_of_one_name_is_refused():
    app = claims_app({})
    app.tools["pay"].spends(Limit("refunds", at_most=5))(lambda payment: 1)
    with pytest.raises(Misconfigured, match="different limits named 'refunds'"):
        app.check()
