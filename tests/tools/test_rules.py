import pytest

from phaseboard import Edge, Limit, Misconfigured, State, backed_by, tool
from tests.support.small_app import Sum, codes, payer, small_app


def test_a_rule_may_take_the_call_and_its_no_comes_before_the_gates(open_board):
    pay, paid = payer()
    pay.state_gate(lambda args, call: call.case.id != "barred")
    pay.require(lambda args, call: call.case.id != "barred" or "This case is barred.")
    board = open_board(small_app(pay))
    reason = board.run(Sum(amount=1), id="barred").reason
    assert (reason.code, reason.message) == ("input_contract", "This case is barred.")
    board.run(Sum(amount=2)).expect("ok")
    assert paid == [2]


def test_a_rule_that_observes_leaves_the_others_in_force(open_board):
    pay, paid = payer()
    state = State(Sum(amount=0))

    @pay.require(observe=True)
    def on_trial(args):
        return False

    @state.invariant(observe=True)
    def never(kept):
        return False

    @state.update
    def add(kept, amount):
        kept.amount += amount

    async def act(case, tools):
        case.update(add, case.input.amount)
        return await tools.call(pay, case.input)

    pay.check_gate(lambda args: {"amount": 25})
    state.invariant(lambda kept: kept.amount < 100)
    board = open_board(app := small_app(pay, act=act, state=state))
    case = board.run(Sum(amount=25)).expect("ok")
    assert codes(case, "observed") == ["state_contract", "input_contract"]
    board.run(Sum(amount=99)).expect(reason="mismatch")
    board.run(Sum(amount=100)).expect(reason="state_contract")
    assert paid == [25]
    listed = ["the input rule on_trial", "the invariant never"]
    assert sorted(e for each in app.export_contracts() for e in each.header.observe_only) == listed
    assert all(each in " ".join(app.notes()) for each in listed)


def test_a_whole_tool_may_observe_only_while_it_has_one_rule(open_board):
    pay, paid = payer(observe=True)
    pay.require(lambda args: False)
    open_board(small_app(pay)).run(Sum(amount=1)).expect("ok")
    assert paid == [1]
    pay.check_gate(lambda args: {"amount": 25})
    with pytest.raises(Misconfigured, match=r"@pay.require\(observe=True\)"):
        small_app(pay).check()


def test_a_lookup_and_an_amount_with_the_wrong_signature_are_found_at_start():
    pay, _ = payer()
    pay.lookup(lambda: None)
    pay.spends(Limit("daily", at_most=1))(lambda a, b, c: 1)
    lookup, amount = small_app(pay).problems()
    assert "its lookup" in lookup and "its amount to spend" in amount


@tool(idempotent=True, needs_undo=False)
def find(args: Sum) -> str:
    return "alice"


@tool(idempotent=True, needs_undo=False)
def find_loosely(args: Sum) -> dict[str, str]:
    return {"name": "alice"}


def claiming(finder, **how):
    async def act(case, tools):
        await tools.call(finder, case.input)
        return case.input

    return small_app(finder, act=act, edges=[Edge("ok", after=[backed_by(finder, **how)])])


@pytest.mark.parametrize("how", [{}, {"field": "user"}])
def test_backed_by_that_could_compare_nothing_is_refused_at_start(how):
    with pytest.raises(Misconfigured, match=r"work->ok, backed_by\(find\)"):
        claiming(find, **how).check()


@pytest.mark.parametrize(
    ("finder", "how", "ends"),
    [
        (find, {"field": "memo"}, ["ok", "bad"]),
        (find, {"compare": False}, ["ok", "ok"]),
        (find_loosely, {}, ["bad", "bad"]),
    ],
)
def test_backed_by_passes_only_a_claim_that_it_has_compared(open_board, finder, how, ends):
    board = open_board(claiming(finder, **how))
    assert [board.run(Sum(amount=1, memo=name)).phase for name in ("alice", "bob")] == ends
