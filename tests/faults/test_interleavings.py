"""Hypothesis chooses the interleaving; the Lua scripts, the agents and the ledgers are real."""

import itertools
from contextlib import suppress
from datetime import timedelta

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from phaseboard import Conflict
from phaseboard.engine.access import Caller
from phaseboard.engine.approvals import decide
from phaseboard.engine.interventions import cancel_case, retry_case
from phaseboard.phases.routing import Route
from phaseboard.testing import TestBoard
from tests.support import board_faults
from tests.support.promises import Told, check_board
from tests.support.shops import buy, shop_app, stock, stock_up
from tests.support.system import ORDER_AGENTS

ON_HAND = 45
ORDERS = st.sampled_from([(1, "ok"), (2, None), (1, "declined"), (41, "ok"), (30, "ok")])
AGENTS = st.sampled_from(ORDER_AGENTS)
ANY = st.integers(0, 7)


class Shop(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.board = TestBoard(shop_app(), partitions=2)
        stock_up(self.board, ON_HAND)
        self.told, self.cases, self.ids = Told(), [], itertools.count()
        # Turns that have been claimed and not yet played, and those whose leases have run out.
        self.held, self.stale = [], []
        self.replica = None

    @initialize(orders=st.lists(st.tuples(ORDERS, st.integers(0, 3)), min_size=2, max_size=3))
    def begin(self, orders):
        for order, steps in orders:
            self.submit(order, heard=True)
            for agent in ORDER_AGENTS[:steps]:
                self.board.step(agent)

    @rule(order=ORDERS, heard=st.booleans())
    def submit(self, order, heard):
        with board_faults.unheard(self.board, None if heard else "create"):
            self.cases.append(buy(self.board, next(self.ids), *order))
        self.told.accepted.add(self.cases[-1].id)

    @rule()
    def each_agent_takes_a_step(self):
        for agent in reversed(ORDER_AGENTS):
            self.board.step(agent)

    @rule(agents=st.sets(AGENTS, min_size=2))
    def claim(self, agents):
        for agent in sorted(agents):
            self.held += board_faults.claim(self.board, agent)

    @precondition(lambda self: self.held)
    @rule(which=ANY)
    def commit(self, which):
        turn = self.held.pop(which % len(self.held))
        assert board_faults.play(self.board, turn) == "committed"

    @precondition(lambda self: self.held)
    @rule(which=ANY)
    def crash_before_the_commit(self, which):
        turn = self.held.pop(which % len(self.held))
        with board_faults.scripts(self.board, _swallow_last_commit):
            board_faults.play(self.board, turn)

    @precondition(lambda self: self.held)
    @rule(which=ANY)
    def leap(self, which):
        turn = self.held.pop(which % len(self.held))
        assert self.board.wait(turn._commit(Route("move", "validating"))) == "illegal_transition"

    @rule()
    def expire(self):
        board_faults.expire_leases(self.board)
        self.stale, self.held = self.stale + self.held, []

    @precondition(lambda self: self.stale)
    @rule(which=ANY)
    def commit_late(self, which):
        turn = self.stale.pop(which % len(self.stale))
        assert board_faults.play(self.board, turn) == "lease_lost"

    @rule(which=ANY, heard=st.booleans())
    def cancel(self, which, heard):
        case = self.cases[which % len(self.cases)]
        with suppress(Conflict), board_faults.unheard(self.board, None if heard else "signal"):
            self.board.wait(
                cancel_case(self.board.engine, Caller("customer", "submitter"), "order", case.id)
            )
            self.told.cancelled.add(case.id)

    @rule(decision=st.sampled_from(["approve", "reject"]), heard=st.booleans())
    def wake(self, decision, heard):
        board, person = self.board, Caller("ann", "approver")
        for request in board.approvals():
            with board_faults.unheard(board, None if heard else "signal"):
                board.wait(decide(board.engine, person, request["id"], decision))
            self.told.decided[request["case_id"]] = decision

    @rule(which=ANY)
    def retry(self, which):
        case = self.cases[which % len(self.cases)]
        with suppress(Conflict):
            self.board.wait(
                retry_case(self.board.engine, Caller("ann", "submitter"), "order", case.id)
            )
            self.told.decided.pop(case.id, None)

    @rule()
    def archive(self):
        self.board.wait(self.board.engine.catch_up())

    @rule()
    def replicate(self):
        self.replica = board_faults.copy_redis(self.board)

    @rule()
    def fail_over(self):
        """To the replica, or to an empty Redis. Leases that it remembers have run out."""
        now = self.board.now
        board_faults.lose_redis(self.board, self.replica)
        board_faults.upkeep(self.board, now + timedelta(minutes=1))
        self.expire()

    @invariant()
    def the_board_counts_and_times_its_cases(self):
        counted = self.board.wait(self.board.engine.board.census()).counts
        with board_faults.raw(self.board) as link:
            found = dict.fromkeys(counted, 0)
            for key in link.keys("*:case:*"):
                group = tuple(
                    map(bytes.decode, link.hmget(key, "table", "current_phase", "status"))
                )
                found[group] += 1
                prefix, _, name = key.partition(b"case:")
                assert group[2] != "working" or link.zscore(prefix + b"timers", name)
        assert found == counted

    def teardown(self):
        with self.board as board:
            self.expire()
            board_faults.upkeep(board)
            board.settle()
            while self.stale:
                self.commit_late(0)
            seen = check_board(board, self.told)
            assert seen["cases"] == len(self.cases)
            on_hand, reserved = stock(board)
            assert 0 <= reserved <= on_hand <= ON_HAND


async def _swallow_last_commit(run, script, args):
    if script == "commit" and args["commits"][0].kind != "note":
        return [["lost"]]
    return await run()


def test_no_interleaving_breaks_a_promise():
    quick = settings(
        max_examples=20,
        stateful_step_count=30,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # shrinking a failure would take many minutes
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(1)(Shop), settings=quick)
