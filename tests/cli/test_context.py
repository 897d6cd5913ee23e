import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from phaseboard.api.settings import ApiSettings
from phaseboard.blackboard.config import Config
from phaseboard.cli.context import Setup, connect, data_folder, demo_folder
from phaseboard.contracts.errors import Misconfigured
from phaseboard.shop.settings import ShopSettings
from tests.support.paths import ROOT

POSTED = {
    "url": "http://127.0.0.1:1",
    "token": "the-admin-token",
    "redis_url": "unix:///up/redis.sock",
    "database_url": "sqlite:////up/phaseboard.db",
    "lease_seconds": "3",
}


@pytest.fixture
def empty_data_folder(command):
    """The DataFolder that `command` uses."""
    return data_folder()


@pytest.fixture
def posted_notice(empty_data_folder):
    """Makes `empty_data_folder` look as if `up` were running in it."""
    with empty_data_folder.lock("up"):
        empty_data_folder.post("up", POSTED)
        yield


def test_a_process_joins_the_running_up_with_its_settings(posted_notice):
    config = Setup.read().config
    assert (config.redis_url, config.lease_seconds) == (POSTED["redis_url"], 3)


def test_a_process_never_pairs_ups_database_with_another_redis(posted_notice, monkeypatch):
    monkeypatch.setenv("PHASEBOARD_REDIS_URL", "unix:///other/redis.sock")
    with pytest.raises(Misconfigured, match="set both"):
        _ = Setup.read().config


def test_the_folders_token_goes_only_to_the_folders_server(posted_notice, monkeypatch):
    monkeypatch.setenv("PHASEBOARD_URL", "http://localhost:1/")
    connect().close()
    monkeypatch.setenv("PHASEBOARD_URL", "http://127.0.0.1:2")
    with pytest.raises(Misconfigured, match="Set PHASEBOARD_TOKEN"):
        connect()


def test_what_a_killed_up_left_behind_is_ignored(empty_data_folder, command):
    with empty_data_folder.lock("up"):
        pass
    empty_data_folder.post("up", POSTED)
    done = command("list")
    assert done.status == 2
    assert "No phaseboard is running" in done.err


def test_processes_that_start_together_get_one_secret(empty_data_folder):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(empty_data_folder.secret, ["audit.key"] * 8))) == 1
    assert (empty_data_folder.path / "audit.key").stat().st_mode & 0o777 == 0o600


def test_a_folder_that_holds_other_things_keeps_its_permissions(empty_data_folder):
    (empty_data_folder.path / "holiday photos").mkdir(parents=True)
    empty_data_folder.create()
    assert empty_data_folder.path.stat().st_mode & 0o777 == 0o755


def test_the_demo_stays_out_of_a_real_shops_folder(empty_data_folder):
    assert demo_folder() == empty_data_folder
    empty_data_folder.secret("audit.key")
    assert demo_folder().path == empty_data_folder.path / "demo"


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("SHIPPING", "pigeon", "PHASEBOARD_SHIPPING: "),
        ("LEASE_SECONDS", "soon", "PHASEBOARD_LEASE_SECONDS: "),
        ("APPROVAL_LIMIT", "USD=5", "Did you mean PHASEBOARD_APPROVAL_LIMITS?"),
        ("AUDIT_KEY", "short", "at least 16 characters"),
        ("APP", "nowhere:app", "There is no module 'nowhere'"),
        ("APP", "json:loads", "is not a phaseboard App"),
        ("APP", "os:getcwd", "is not a phaseboard App. It returned str."),
        ("PARTITIONS", "0", "The setting partitions must be above zero."),
        ("LEASE_SECOND", "5", "Did you mean PHASEBOARD_LEASE_SECONDS?"),
        ("NO_ORDERS", "1", "nothing to run"),
    ],
)
def test_a_wrong_setting_is_named(posted_notice, monkeypatch, name, value, complaint):
    monkeypatch.setenv(f"PHASEBOARD_{name}", value)
    monkeypatch.syspath_prepend(Path.cwd())
    setup = Setup.read()
    with pytest.raises(Misconfigured, match=re.escape(complaint)):
        _ = setup.app, setup.config


def test_every_setting_is_in_the_manual():
    manual = (ROOT / "docs/settings.md").read_text(encoding="utf-8")
    names = [*Config.__dataclass_fields__, *ShopSettings.model_fields, *ApiSettings.model_fields]
    assert [name for name in names if f"`PHASEBOARD_{name.upper()}`" not in manual] == []
