import asyncio
from datetime import timedelta

import pytest
from pydantic import BaseModel

from bench import misbehaving
from phaseboard import Gateway, Limits, Misconfigured, ModelVerifier, Prompt
from phaseboard.agents.worker import Worker
from phaseboard.testing import crash_at_every_step
from tests.support.llm_refund_app import Books, Claim, Refund, agent, desk, paid, pay, refusals
from tests.support.scripted_models import Script, call, result

READ = call("read_owed")
DAY = timedelta(days=1)


def test_each_kind_of_mistake_comes_back_to_be_corrected(open_board):
    script = Script(
        call("drop_tables"),
        ("pay", '{"amount": '),
        call("pay", amount="lots"),
        call("pay", amount=400),
        call("pay", amount=40),
        "All done!",
        result(amount=None),
        result(amount=40),
    )
    board = open_board(desk(agent(script)))
    case = board.run(Claim()).expect("done")
    assert refusals(case) == [
        *("not_approved", "malformed", "input_contract", "mismatch"),
        *("malformed", "result_contract"),
    ]
    assert script.heard[4][-1]["expected"] == {"amount": 40}
    assert (script.offered, paid(board)) == (["pay", "read_owed"], [40])


def test_a_model_cannot_claim_an_effect_that_it_did_not_have(open_board):
    board = open_board(desk(agent(Script(result(amount=40), call("pay", amount=40)), finish=pay)))
    assert refusals(board.run(Claim()).expect("done")) == ["no_result"]
    assert paid(board) == [40]


def test_after_an_approval_no_answer_is_paid_for_again(open_board):
    script = Script(READ, call("pay", amount=500), result(amount=500))
    board = open_board(desk(agent(script), owed=500))
    case = board.run(Claim()).expect(waiting_on="approval")
    board.restart()
    case.approve().expect("done")
    assert (len(script.heard), len(case.events("model_call")), paid(board)) == (3, 3, [500])
    assert "changed_since" not in str(script.heard)


def test_when_an_approval_lapses_the_model_keeps_its_history_and_hears_what_changed(open_board):
    script = Script(READ, call("pay", amount=500), call("pay", amount=300))
    board = open_board(desk(agent(script, finish=pay), owed=500))
    case = board.run(Claim())
    board.use(Books).owed = 300
    assert case.approve().approval["arguments"]["amount"] == 300
    *_, first_read, refusal, news = script.heard[2]
    assert (first_read["amount"], refusal["refused"]) == (500, "mismatch")
    assert "changed_since_you_read_it" in news and '"amount":300' in news
    case.approve().expect("done")
    assert (len(script.heard), paid(board)) == (3, [300])


def test_a_crash_repeats_no_effect_and_only_an_answer_not_yet_stored_is_asked_again():
    scripts, bills = [], []

    def app():
        async def answer():
            told = script.heard[-1][-1]
            return call("pay", amount=told["amount"]) if isinstance(told, dict) else READ

        scripts.append(script := Script(answer))
        return desk(agent(script, finish=pay, cache=DAY))

    def scenario(board):
        board.run(Claim()).expect("done")
        assert paid(board) == [40]
        bills.append(len(scripts[-1].heard))

    steps = crash_at_every_step(app, scenario)
    twice = [step for step, bill in zip(steps, bills[1:], strict=True) if bill != 2]
    assert twice == ["before an SQL write"] * 2  # that which stores each of the two answers


@pytest.mark.parametrize(
    ("limits", "code", "calls"),
    [(Limits(steps=3), "model_steps", 3), (Limits(tokens=5), "model_tokens", 0)],
)
def test_a_model_that_goes_in_circles_is_stopped(open_board, limits, code, calls):
    script = Script(READ)
    open_board(desk(agent(script, limits=limits))).run(Claim()).expect(status="parked", reason=code)
    assert len(script.heard) == calls


def test_a_model_that_never_answers_is_stopped(open_board):
    silent = agent(Script(asyncio.Event().wait), limits=Limits(time=timedelta(milliseconds=50)))
    open_board(desk(silent)).run(Claim()).expect(status="parked", reason="model_timeout")


def test_a_persons_retry_asks_the_model_afresh_past_the_journal_and_the_cache(open_board):
    script = Script("no", result(amount=1))
    case = open_board(desk(agent(script, cache=DAY, limits=Limits(steps=1)))).run(Claim())
    case.expect(status="parked").retry().expect("done")


def test_rules_take_over_and_stay_in_charge_across_an_approval(open_board):
    async def rules(case, tools):
        return await tools.call(pay, Refund(amount=500))

    script = Script("no")
    board = open_board(desk(agent(script, otherwise=rules, limits=Limits(steps=2)), owed=500))
    case = board.run(Claim()).approve().expect("done")
    assert (len(script.heard), len(case.events("model_replaced")), paid(board)) == (2, 1, [500])


def test_two_hundred_slow_cases_are_under_way_at_once_and_hold_up_no_other(open_board):
    all_waiting, release, waiting = asyncio.Event(), asyncio.Event(), []

    async def answer():
        if "quick" not in script.heard[-1][1]:
            waiting.append(1)
            if len(waiting) == 200:
                all_waiting.set()
            await release.wait()
        return result(amount=1)

    async def work(engine):
        stop = asyncio.Event()
        worker = asyncio.create_task(Worker(engine, "refund").run(stop))
        await all_waiting.wait()
        quick = engine.submission(engine.app.workflow("claim"), "q", Claim(text="quick"), "test")
        await engine.submit_and_wait(quick, 60)
        meanwhile = (await engine.sums("claim")).counts
        release.set()
        stop.set()
        await worker
        return meanwhile, (await engine.sums("claim")).counts

    board = open_board(desk(agent(script := Script(answer))))
    for _ in range(200):
        board.submit(Claim())
    meanwhile, at_last = board.wait(work(board.engine))
    assert meanwhile == {("work", "working"): 200, ("done", "done"): 1}
    assert at_last == {("done", "done"): 201}


def test_the_gates_stop_every_wrong_write_of_a_misbehaving_model():
    guarded, bare = (misbehaving.run(40, seed=1, gates=gates) for gates in (True, False))
    assert [guarded[bad] for bad in ("wrong", "unauthorised", "not_corrected", "lost")] == [0] * 4
    assert guarded["right"] + guarded["parked"] == 40 and guarded["corrected"] > 20
    assert bare["wrong"] > 5 and bare["unauthorised"] > 0


class Verdict(BaseModel):
    amount: int
    confidence: float = 1


@pytest.mark.parametrize(
    ("votes", "confidence"),
    [((4, 4, 4), 1), ((9, 4, 4), 2 / 3), ((4, None, 4), 2 / 3), ((4, 5, 6), None)],
)
def test_the_share_of_votes_travels_with_the_result(open_board, votes, confidence):
    first, *others = (Script(result(amount=vote)) for vote in votes)
    voters = [Gateway(script.model, cache=None) for script in others]
    case = open_board(desk(agent(first, voters=voters), result=Verdict)).run(Claim())
    if confidence:
        assert case.result(Verdict) == Verdict(amount=4, confidence=confidence)
    else:
        case.expect(status="parked", reason="low_confidence")


def test_voters_can_have_no_effects(open_board):
    script = Script(call("pay", amount=40), result(amount=40))
    voters = [Gateway(Script(result(amount=40)).model, cache=None)]
    board = open_board(desk(agent(script, voters=voters)))
    assert (refusals(board.run(Claim())), paid(board)) == (["not_offered"], [])
    with pytest.raises(Misconfigured, match="vote on an effect"):
        agent(script, voters=voters, finish=pay)


@pytest.mark.parametrize(
    ("stated", "judged", "kept"), [(1, 0.8, 0.8), (0.7, 0.9, 0.7), (1, 0.2, 0)]
)
def test_verifiers_run_in_order_and_the_least_confident_counts(open_board, stated, judged, kept):
    def was_read(verdict, evidence):
        """Give the amount that you read."""
        return verdict.amount in [read["amount"] for read in evidence.outputs.get("read_owed", [])]

    judge = Script(
        result(objection="Look again.", confidence=1), result(objection="", confidence=judged)
    )
    rubric = Prompt(name="judge", version=1, instructions="Judge it.", rubric=("It is fair.",))
    verify = [was_read, ModelVerifier(Gateway(judge.model, cache=None), rubric)]
    script = Script(result(amount=40), READ, result(amount=40, confidence=stated))
    case = open_board(desk(agent(script, verify=verify), result=Verdict)).run(Claim())
    told = [event["message"] for event in case.events("refusal")]
    assert told == ["Give the amount that you read.", "Look again."]
    assert len(judge.heard) == 2 and "It is fair." in judge.heard[0][0]
    if kept:
        assert case.result(Verdict).confidence == kept
    else:
        case.expect(status="parked", reason="low_confidence")
