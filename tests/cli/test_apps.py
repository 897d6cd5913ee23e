"""A user's App with settings and commands of its own, in real processes."""

import json
from pathlib import Path

import pytest

from tests.support.servers import eventually
from tests.support.system import System

HERE = Path(__file__).parent
APP = "claims_app:make_app"
LOGIN = "open sesame"
DECLARING = """
from phaseboard import App
from phaseboard.ext.commands import Command, Commands, say

app = App()
COMMANDS = Commands({{"Mine": [Command({name!r}, "mine:run", "Mine.", replaces={replaces})]}})

def run():
    say("This is mine.")
"""


@pytest.fixture(scope="module")
def claims_up(tmp_path_factory):
    """`up` with the claims App alone. Commands run in another folder, with no variable set."""
    settings = {"approval_limit": " 70 ", "approvers": "ada, bo", "payroll_login": LOGIN}
    system = System(tmp_path_factory.mktemp("claims"), cwd=HERE, **settings)
    with system.up("--app", APP, "--no-orders"):
        system.cwd, system.settings = system.folder, {}
        yield system


@pytest.fixture
def stopped_system(tmp_path):
    """A System on which nothing runs."""
    return System(tmp_path)


def imported_by(system, *words, **settings):
    tracing = System(system.folder, env={"PYTHONVERBOSE": "1"})
    lines = tracing.run(*words, **settings).stderr.splitlines()
    return {line.split("'")[1] for line in lines if line.startswith("import '")}


def test_a_command_is_found_through_the_running_up(claims_up):
    assert claims_up.run("claims", "file", "a", 90).stdout == "Paid 70.\n"


@pytest.mark.parametrize("option", ["--data {}", "--data={}"])
def test_a_command_is_found_through_the_up_that_data_names(claims_up, stopped_system, option):
    assert stopped_system.run("claims", "limit").returncode == 2
    words = [word.format(claims_up.data) for word in option.split()]
    assert stopped_system.run("claims", "limit", *words).stdout == "70, set by ada and bo\n"
    assert "Expense claims:" in stopped_system.run("--help", *words).stdout


def test_a_command_is_found_through_the_variable(stopped_system):
    done = stopped_system.run("claims", "limit", app=APP, app_dir=HERE, approvers=" ")
    assert done.stdout == "100, set by nobody\n"


def test_the_environment_wins_over_the_running_up(claims_up):
    assert claims_up.run("claims", "limit", approval_limit=5).stdout == "5, set by ada and bo\n"


def test_the_help_lists_an_apps_commands_in_a_section_of_their_own(claims_up, stopped_system):
    alone = claims_up.run("--help").stdout
    beside_the_shop = stopped_system.run("--help", app=APP, app_dir=HERE).stdout
    for text in (alone, beside_the_shop):
        assert "\n\nExpense claims:\n  claims file       File a claim.\n" in text
    assert "The warehouse:" in beside_the_shop
    assert "order" not in alone.lower()
    own_help = claims_up.run("claims", "file", "--help").stdout
    assert own_help.startswith("Usage: phaseboard claims file ")


def test_a_server_elsewhere_is_not_taken_to_run_the_apps_of_the_up(claims_up, running_shop):
    assert claims_up.run("stock").returncode == 2
    assert claims_up.run("stock", url=running_shop.url, token=running_shop.token).returncode == 0


def test_only_what_runs_is_imported(claims_up, stopped_system):
    slow = {"claims_app", "pydantic_settings", "sqlalchemy"}
    assert not imported_by(claims_up, "--help") & {*slow, "typer", "pydantic", "claims_commands"}
    assert not imported_by(claims_up, "list") & {*slow, "claims_commands", "phaseboard.shop"}
    assert not imported_by(stopped_system, "stock", app=APP, app_dir=HERE) & slow
    filing = imported_by(claims_up, "claims", "file", "b", 1)
    assert "claims_commands" in filing and not filing & slow


def test_the_engines_commands_mean_the_workflow_that_the_app_declares(claims_up):
    claims_up.run("claims", "file", "c", 5)
    assert claims_up.run("show", "c").stdout.startswith("Case    c\nPhase   paid\n")
    assert json.loads(claims_up.run("show", "c", "--json").stdout)["input"] == {"amount": 5}
    eventually(lambda: "c   paid   done" in claims_up.run("list", "--search", "c").stdout)
    assert "paid" in claims_up.run("audit", "replay", "c").stdout
    assert [claims_up.run(verb, "c").returncode for verb in ("cancel", "retry")] == [1, 1]


def test_with_no_workflow_declared_one_must_be_named(claims_up):
    done = claims_up.run("list", app="json:none")
    assert (done.returncode, done.stderr) == (2, "Name the workflow with --workflow.\n")


def test_an_apps_command_ends_as_the_engines_do(claims_up):
    claims_up.run("claims", "file", "d", 1)
    conflict = claims_up.run("claims", "file", "d", 2)
    assert conflict.returncode == 1 and "Traceback" not in conflict.stderr
    wrong = claims_up.run("claims", "limit", approval_limit="lots")
    assert wrong.returncode == 2 and wrong.stderr.startswith("PHASEBOARD_APPROVAL_LIMIT: ")
    lost = claims_up.run("claims", "lost")
    assert lost.returncode == 2 and lost.stderr.startswith("claims_commands:lost names nothing")
    crashed = claims_up.run("claims", "crash")
    assert crashed.returncode == 2 and "RuntimeError: No [hidden] here." in crashed.stderr


def test_an_agent_that_joins_takes_the_apps_settings_and_hides_its_secrets(claims_up):
    claims_up.freeze("clerk")
    try:
        joined = claims_up.start("clerk#2")
        assert claims_up.run("claims", "file", "e", 90).stdout == "Paid 70.\n"
        assert LOGIN not in str(claims_up.process("clerk#2").environ())
        assert claims_up.stop("clerk#2") == joined.returncode == 0
    finally:
        claims_up.thaw("clerk")
    assert "paying as [hidden]" in claims_up.log() and LOGIN not in claims_up.log()


def test_a_misspelt_setting_is_told_from_that_of_another_app(stopped_system):
    both = {"app": APP, "app_dir": HERE, "approval_limit": 5, "approval_limits": "USD=5"}
    assert stopped_system.run("check", **both).returncode == 0
    done = stopped_system.run("check", aprovers="ada", **both)
    assert done.returncode == 2 and "Did you mean PHASEBOARD_APPROVERS?" in done.stderr


def test_a_broken_app_is_named_and_other_commands_still_work(running_shop, stopped_system):
    (stopped_system.folder / "broken.py").write_text('raise KeyError("redis://a:s3cr3t@b")')
    settings = {"app": "broken:app", "url": running_shop.url, "token": running_shop.token}
    told = "The commands of broken:app cannot be loaded. KeyError: 'redis://a:[hidden]@b'\n"
    own = stopped_system.run("claims", "file", **settings)
    assert own.returncode == 2 and own.stderr.startswith(told)
    listing = stopped_system.run("--help", **settings)
    assert (listing.returncode, listing.stderr) == (0, told) and "  approvals " in listing.stdout
    for words in (["approvals"], ["list", "--limit", 0], ["stock", "--limit", 0]):
        done = stopped_system.run(*words, **settings)
        assert (done.returncode, done.stderr) == (0, "")
    alone = stopped_system.run("list", "--workflow", "greeting", no_orders=1, **settings)
    assert (alone.returncode, alone.stderr) == (0, told)


@pytest.mark.parametrize(
    ("name", "replaces", "complaint"),
    [
        ("stock", False, "'stock' of mine:app clashes with 'stock' of phaseboard.shop:order_app"),
        ("token", False, "'token' of mine:app clashes with 'token create' of phaseboard."),
        ("list", True, "mine:app cannot replace the command 'list'"),
    ],
)
def test_a_clash_of_names_is_an_error(stopped_system, name, replaces, complaint):
    (stopped_system.folder / "mine.py").write_text(DECLARING.format(name=name, replaces=replaces))
    for words, status in ((["--help"], 2), (["up", "--port", 0], 2), (["check"], 1)):
        done = stopped_system.run(*words, app="mine:app")
        assert done.returncode == status and complaint in done.stdout + done.stderr


def test_the_main_app_may_replace_a_command_for_cases(stopped_system):
    (stopped_system.folder / "mine.py").write_text(DECLARING.format(name="list", replaces=True))
    assert stopped_system.run("list", app="mine:app", no_orders=1).stdout == "This is mine.\n"


def test_an_app_with_no_demo_says_so(stopped_system):
    done = stopped_system.run("up", "--demo", "--port", 0, app=APP, app_dir=HERE, no_orders=1)
    assert done.returncode == 2 and "declares no demo" in done.stderr


def test_a_data_folder_that_is_a_file_does_not_stop_the_help(stopped_system):
    stopped_system.data.touch()
    assert "The warehouse:" in stopped_system.run("--help").stdout
