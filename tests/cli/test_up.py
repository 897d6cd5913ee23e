import json
import os
import signal

import pytest

from phaseboard.storage.redis_server import RedisServer
from tests.support.servers import eventually
from tests.support.system import ORDER_AGENTS, System, alive

EVERYTHING = {"up", "redis", "api", "controller", "jobs", *ORDER_AGENTS}


def sell(system, id):
    system.client.put_product("MUG", name="Mug", price="5", currency="USD", tracked=False)
    lines, payment = [{"sku": "MUG", "quantity": 1}], {"method": "invoice"}
    system.client.submit_order({"id": id, "currency": "USD", "lines": lines, "payment": payment})
    eventually(lambda: system.client.order(id, wait=5)["current_phase"] == "confirmation")


@pytest.fixture
def new_system(tmp_path):
    """A System that is not started yet, in a folder with a long and awkward name."""
    with System(tmp_path / ("a deep folder ?#%41 é" * 5), shipping="auto", lease_seconds=1) as made:
        yield made


def test_up_restarts_whatever_dies_and_leaves_nothing_when_stopped(new_system):
    first = new_system.up().processes()
    assert first.keys() == EVERYTHING
    assert " ".join(first["inventory"].cmdline()).strip() == "phaseboard agent inventory"
    sell(new_system, "before")
    for name in EVERYTHING - {"up"}:
        new_system.kill(name)
    sell(new_system, "after")
    second = {name: new_system.process(name) for name in EVERYTHING}
    assert [name for name in EVERYTHING if second[name] == first[name]] == ["up"]

    os.killpg(new_system.started["up"].pid, signal.SIGINT)  # As Ctrl-C does.
    assert new_system.started["up"].wait(60) == 0
    assert not any(map(alive, second.values()))
    assert "before it drained" not in new_system.log()
    logged = [json.loads(line) for line in new_system.log().splitlines() if line.startswith("{")]
    died = {line["name"].split()[-1] for line in logged if line["event"] == "process died"}
    assert died == EVERYTHING - {"up"}
    assert new_system.token not in json.dumps(logged)


def test_after_up_is_killed_the_next_one_takes_over_alone(new_system):
    sell(new_system.up(), "before")
    old = new_system.processes()
    new_system.kill("up")
    new_system.up()
    sell(new_system, "after")
    eventually(lambda: not any(map(alive, old.values())))
    assert new_system.client.order("before")["current_phase"] == "confirmation"
    assert new_system.stop("up") == 0


def test_the_data_folder_is_private_and_has_one_up(running_shop):
    assert running_shop.data.stat().st_mode & 0o777 == 0o700
    assert [path for path in running_shop.data.rglob("*") if path.stat().st_mode & 0o077] == []
    second = running_shop.run("up", "--port", 0)
    assert second.returncode == 2
    assert (
        second.stderr
        == f"phaseboard is already running on {running_shop.data}, at {running_shop.url}.\n"
    )
    assert running_shop.client.healthy()


def test_a_taken_port_stops_the_start(running_shop, new_system):
    done = new_system.run("up", "--port", running_shop.url.rpartition(":")[2])
    assert done.returncode == 2
    assert "Choose another --port" in done.stderr


def test_a_redis_that_would_drop_orders_stops_the_start(new_system, tmp_path):
    with RedisServer(tmp_path / "lossy", ["--maxmemory-policy", "allkeys-lru"]) as redis:
        done = new_system.run("up", "--port", 0, redis_url=redis.url)
    assert done.returncode == 2
    assert done.stderr.count("allkeys-lru") == 1
    assert "Traceback" not in done.stderr


def test_a_further_agent_joins_through_the_data_folder(new_system):
    new_system.up().freeze("fulfillment")
    new_system.start("fulfillment#2", shipping=None, lease_seconds=None)
    sell(new_system, "1")
    assert new_system.stop("fulfillment#2") == 0


def test_separate_processes_run_on_your_own_servers(tmp_path, redis_url, postgres_url):
    urls = {"redis_url": redis_url, "database_url": postgres_url}
    with System(tmp_path, shipping="auto", **urls).start_all() as system:
        sell(system, "1")
        assert "confirmation" in system.run("show", "1").stdout
        assert {system.stop(name) for name in system.started} == {0}


def test_your_own_workflow_runs_alone(running_shop, tmp_path):
    with System(tmp_path, cwd=running_shop.folder).up(
        "--app", "greetings:app", "--no-orders"
    ) as system:
        assert system.processes().keys() == {"up", "redis", "api", "controller", "jobs", "greeter"}
        case = system.client.submit_case("greeting", "1", {"text": "Ada"}, wait=30)
        assert case["results"] == {"greeting": {"text": "Hello, Ada"}}


def test_the_demo_feeds_itself_and_leaves_your_database_alone(tmp_path):
    real = tmp_path / "real.db"
    with System(tmp_path, database_url=f"sqlite:///{real}").up("--demo") as system:
        eventually(lambda: system.client.summary()["phases"].get("confirmation"))
        assert system.stop("up") == 0
        assert "holds a demo" in system.run("up", "--port", 0).stderr
    assert not real.exists()
