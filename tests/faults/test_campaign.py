"""The short form of bench/campaign: it passes, and it fails without each safeguard."""

import json
import subprocess
import sys

import pytest

from tests.support.paths import ROOT


@pytest.fixture
def run_campaign():
    """Runs bench/campaign with these arguments, and gives its result."""

    def run(arguments):
        command = [sys.executable, "-m", "bench.campaign", *arguments.split()]
        ended = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")
        assert ended.stdout, ended.stderr
        result = json.loads(ended.stdout)
        assert ended.returncode == (not result["passed"])
        return result

    return run


@pytest.mark.usefixtures("postgres_server", "faketime")
def test_the_promises_hold_through_every_kind_of_fault(run_campaign):
    result = run_campaign("--database postgres --orders 1500 --cases 500 --faults 25")
    assert result["broken"] == {}
    assert len(result["kinds"]) >= 20
    assert result["payouts"]["effects"]
    assert result["seen"]["board_lost"]


@pytest.mark.usefixtures("postgres_server")
def test_the_promises_hold_through_a_failover_of_redis_cluster(run_campaign):
    result = run_campaign(
        "--cluster --orders 600 --cases 0 --faults 2 --kinds fail_over lose_redis"
    )
    assert (result["broken"], result["faults"]) == ({}, 2)


@pytest.mark.parametrize(
    ("safeguard", "rule"),
    [
        ("fencing", "2 moved_without_lease"),
        ("idempotency_key", "4 charged_twice"),
        ("undo_mark", "5 money_kept"),
    ],
)
def test_taking_out_a_safeguard_is_caught(run_campaign, safeguard, rule):
    options = "--database sqlite --orders 300 --cases 0 --faults 1 --kinds stall_worker"
    assert rule in run_campaign(f"{options} --without {safeguard}")["broken"]
