import subprocess
import sys

import psutil
import pytest
import redis

from phaseboard.contracts.errors import Misconfigured
from phaseboard.storage import redis_server as module
from phaseboard.storage.redis_server import RedisServer
from tests.support.servers import eventually


def test_acknowledged_writes_survive_a_crash_that_tore_the_last_one(redis_server):
    redis.from_url(redis_server.url).set("kept", "yes")
    redis_server.kill()
    [log] = redis_server.folder.glob("appendonlydir/*.incr.aof")
    log.write_bytes(log.read_bytes() + b"*3\r\n$3\r\nSET\r\n$4\r\nto")
    redis_server.start()
    link = redis.from_url(redis_server.url, decode_responses=True)
    assert link.keys() == ["kept"]
    assert link.config_get("appendfsync", "maxmemory-policy", "port") == {
        "appendfsync": "always",
        "maxmemory-policy": "noeviction",
        "port": "0",
    }


@pytest.mark.parametrize("name", ["é %41?#", "a deep folder/" * 12])
def test_any_folder_gets_a_socket_for_its_owner_alone(tmp_path_factory, name):
    with RedisServer(tmp_path_factory.mktemp("r") / name) as server:
        assert redis.from_url(server.url).ping()
        assert server.socket.parent.stat().st_mode & 0o077 == 0
    assert not server.socket.exists()


def test_a_second_server_on_the_same_files_is_refused(redis_server, monkeypatch):
    monkeypatch.setattr(module, "HANDOVER_SECONDS", 0)
    second = RedisServer(redis_server.folder)
    with pytest.raises(Misconfigured, match="Another redis-server"):
        second.start()
    second.stop()
    assert redis.from_url(redis_server.url).ping()


def test_the_server_ends_when_its_owner_is_killed(tmp_path):
    script = (
        "import os, pathlib; from phaseboard.storage.redis_server import RedisServer;"
        "server = RedisServer(pathlib.Path()); server.start();"
        "print(server.pid, flush=True); os.kill(os.getpid(), 9)"
    )
    pid = int(subprocess.run([sys.executable, "-c", script], cwd=tmp_path, stdout=-1).stdout)

    def ended():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(ended)


def test_a_server_that_cannot_start_is_reported_with_its_log(tmp_path):
    with pytest.raises(Misconfigured, match="no-such-setting"):
        RedisServer(tmp_path, ["--no-such-setting", "1"]).start()


def test_a_missing_program_is_reported_with_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(Misconfigured, match="apt install redis-server"):
        RedisServer(tmp_path).start()


def test_no_part_of_a_half_written_script_is_ever_applied(redis_server):
    both = "redis.call('SET', KEYS[1], 1); redis.call('SET', KEYS[2], string.rep('x', 100))"
    with redis.from_url(redis_server.url) as link:
        link.eval(both, 2, "case", "log")
    redis_server.kill()
    [written] = redis_server.folder.glob("appendonlydir/*.incr.aof")
    written.write_bytes(written.read_bytes()[:-50])
    for _ in range(2):
        redis_server.start()
        with redis.from_url(redis_server.url) as link:
            assert link.mget("case", "log") == [None, None]
            link.eval(both, 2, "next", "one")
