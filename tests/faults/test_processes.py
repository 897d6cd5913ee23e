"""Faults that need real processes. The campaign mixes them; here each is named and judged alone."""

import signal

import pytest

from bench.campaign.faults import wrong_clock
from phaseboard.storage.redis_server import RedisServer
from tests.support.promises import Told, check_system
from tests.support.servers import eventually
from tests.support.shops import SETTINGS, order, product
from tests.support.system import ORDER_AGENTS, System


@pytest.fixture(scope="module")
def crashable_shop(tmp_path_factory):
    """The module's `phaseboard up` on a Redis that may be killed: (system, redis, told)."""
    folder = tmp_path_factory.mktemp("processes")
    with (
        RedisServer(folder / "redis") as redis,
        System(folder, redis_url=redis.url, partitions=2, lease_seconds=3, **SETTINGS) as system,
    ):
        system.up().client.put_products([product(on_hand=100_000)])
        yield system, redis, Told()


def submit(system, told, count, token="ok"):
    orders = [order(len(told.accepted) + number, 1, token) for number in range(count)]
    told.accepted.update(outcome["id"] for outcome in system.client.submit_orders(orders))
    return [each["id"] for each in orders]


def all_sold(system, told):
    seen = check_system(system, told)
    assert seen["confirmation"] == seen["charges"] == seen["shipments"] == len(told.accepted)
    assert system.client.stock("MUG")["on_hand"] == 100_000 - len(told.accepted)


def charging(system, told):
    """An order that the payment agent is at work on, and will be for some seconds."""
    [order_id] = submit(system, told, 1, "slow")

    def held():
        found = system.client.order(order_id)
        return (found["current_phase"], found["status"]) == ("payment_processing", "working")

    eventually(held)
    return order_id


def test_every_order_finishes_after_any_one_process_is_killed(crashable_shop):
    system, _, told = crashable_shop
    for name in (*ORDER_AGENTS, "controller", "api"):
        submit(system, told, 200)
        system.kill(name)
    all_sold(system, told)


def test_work_goes_on_after_redis_is_killed_and_health_says_so_meanwhile(crashable_shop):
    system, redis, told = crashable_shop
    before = {name: process.pid for name, process in system.processes().items()}
    submit(system, told, 200)
    redis.kill()
    assert not system.client.healthy()
    redis.start()
    eventually(system.client.healthy)
    submit(system, told, 10)
    all_sold(system, told)
    assert {name: process.pid for name, process in system.processes().items()} == before


def test_sigterm_lets_the_turns_under_way_finish(crashable_shop):
    system, _, told = crashable_shop
    order_id = charging(system, told)
    system.kill("payment", signal.SIGTERM)
    assert system.client.order(order_id)["current_phase"] != "payment_processing"
    all_sold(system, told)
    assert "lease_expired" not in [event["type"] for event in system.client.events(order_id)]


@pytest.mark.usefixtures("faketime")
def test_wrong_clocks_take_no_case_early_and_disorder_no_log(crashable_shop):
    system, _, told = crashable_shop
    skews = {"controller#fast": "+120", "payment#slow": "-120"}
    for name, skew in skews.items():
        system.start(name, env=wrong_clock(skew))
    eventually(lambda: all(system.process(name).net_connections("unix")[3:] for name in skews))
    ids = [charging(system, told) for _ in range(4)]
    all_sold(system, told)
    for events in map(system.client.events, ids):
        assert "lease_expired" not in [event["type"] for event in events]
        assert [event["at"] for event in events] == sorted(event["at"] for event in events)
    assert [system.stop(name) for name in skews] == [0, 0]
