"""The fixtures that several folders use, and the markers. A fixture's name has one meaning."""

import gc
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from phaseboard.cli.main import main
from phaseboard.cli.services import GC_THRESHOLD
from phaseboard.client import Client
from phaseboard.shop.imports.files import Options, read_orders
from phaseboard.storage.redis_server import RedisServer
from phaseboard.testing import TestBoard
from tests.support.api_server import ADMIN_TOKEN, serving
from tests.support.paths import ROOT
from tests.support.promises import check_board
from tests.support.receiver import Receiver
from tests.support.remote_refund_app import Books, Complaint, look_up, refund, refund_app
from tests.support.served_shop import SECRETS, ServedShop
from tests.support.servers import PostgresServer, postgres_programs
from tests.support.shops import shop_app, stock_up
from tests.support.skipping import missing
from tests.support.system import System

SHARED_DATA = ROOT.parent / "shared" / "data"
GREETINGS = """
from pydantic import BaseModel
from phaseboard import PARK, App, Final, Phase, Workflow

class Text(BaseModel):
    text: str

phases = [Phase("greeting", result=Text, edges=["sent"], on_error=PARK), Final("sent")]
app = App(Workflow("greeting", input=Text, phases=phases))

@app.agent("greeting")
async def greeter(case, tools):
    return Text(text=f"Hello, {case.input.text}")
"""


# A test gets a marker if it, or a fixture that it uses, mentions one of these names.
# `make quick` leaves out the marked tests.
MARKERS = {
    "postgres": {"postgres_server"},
    "browser": {"browser"},
    "campaign": {"run_campaign"},
    "processes": {"System", "release", "run_page", "run_python", "subprocess", "open_rig"},
    "exhaustive": {
        "Random",
        "crash_at_every_step",
        "run_state_machine_as_test",
        "schemathesis",
        "shared_data",
    },
}


def pytest_configure():
    gc.set_threshold(*GC_THRESHOLD)  # as the servers do


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = [
            each.func for used in item._fixtureinfo.name2fixturedefs.values() for each in used
        ]
        names = {name for each in (item.function, *fixtures) for name in each.__code__.co_names}
        for marker, signs in MARKERS.items():
            if signs & {*names, *item.fixturenames}:
                item.add_marker(marker)
        if item.path.parent.name == "faults":
            item.add_marker("exhaustive")
        # Such a test asks for its database only once it runs, as database_url does.
        if hasattr(item, "callspec") and "postgres" in item.callspec.params.values():
            item.add_marker("postgres")
    gc.freeze()  # or each collection would scan all that was imported


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real orders, which is kept outside the project."""
    folder = Path(os.environ.get("SHARED_DATA", SHARED_DATA))
    if not folder.is_dir():
        missing(folder)
    return folder


@pytest.fixture
def redis_server(tmp_path_factory):
    """An empty Redis of this test's own, with .url, .kill(), .stop() and .start()."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """The URL of `redis_server`."""
    return redis_server.url


@pytest.fixture
def sqlite_url(tmp_path_factory):
    """The URL of an empty SQLite database."""
    return f"sqlite:///{tmp_path_factory.mktemp('sqlite') / 'phaseboard.db'}"


@pytest.fixture(scope="session")
def postgres_server():
    """The session's PostgreSQL, with .kill(), .stop() and .start()."""
    if not postgres_programs():
        missing("PostgreSQL")
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of an empty database on `postgres_server`."""
    postgres_server.start()  # An earlier test may have left it stopped.
    return postgres_server.create_database()


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """The URL of an empty database: the test runs on SQLite, and again on PostgreSQL."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def open_board():
    """`open_board(app, **options)` gives a TestBoard, which is closed after the test."""
    with ExitStack() as boards:
        yield lambda app, **options: boards.enter_context(TestBoard(app, **options))


@pytest.fixture
def open_checked_board(open_board):
    """Like `open_board`, on two partitions, and the promises are checked after the test."""
    boards = []

    def open_checked(app, **options):
        boards.append(open_board(app, partitions=2, **options))
        return boards[-1]

    yield open_checked
    for board in boards:
        board.settle()
        check_board(board)


@pytest.fixture
def stocked_board(database_url):
    """The shop's TestBoard with 1,000 mugs, on each database. Unchecked, so it may be damaged."""
    with TestBoard(shop_app(), database_url=database_url) as board:
        stock_up(board, 1000)
        yield board


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, in an empty folder. Gives its .status, .out and .err."""
    for name in [name for name in os.environ if name.startswith("PHASEBOARD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PHASEBOARD_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["phaseboard", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ending.value.code, out=out, err=err)

    umask = os.umask(0o022)
    yield run
    os.umask(umask)


@pytest.fixture(scope="session")
def running_shop(tmp_path_factory):
    """The session's `phaseboard up`, which ships by itself and has a greeting workflow too."""
    folder = tmp_path_factory.mktemp("shop")
    (folder / "greetings.py").write_text(GREETINGS)
    settings = {
        "shipping": "auto",
        "payments": "sandbox",
        "approval_limits": "USD=1000,GBP=1000000",
    }
    with System(folder, **settings).up("--app", "greetings:app") as system:
        yield system


@pytest.fixture
def running_client(running_shop, command, monkeypatch):
    """The client of `running_shop`, which `command` reaches too. Use ids and SKUs of your own."""
    monkeypatch.setenv("PHASEBOARD_DATA", str(running_shop.data))
    return running_shop.client


@pytest.fixture(scope="session")
def jobs_shop(tmp_path_factory):
    """The session's `phaseboard up` for jobs: mugs in stock, local webhooks and isolated tools."""
    settings = {"webhook_networks": "127.0.0.1", "lease_seconds": 2, "payments": "sandbox"}
    system = System(tmp_path_factory.mktemp("shop"), cwd=ROOT / "tests/jobs", **settings)
    with system.up("--app", "isolated_app:app"):
        mug = {"sku": "MUG", "name": "Mug", "price": "12.50", "currency": "USD", "on_hand": 10_000}
        system.client.put_products([mug])
        yield system


@pytest.fixture
def receiver():
    """An HTTP server on loopback that keeps what it is sent."""
    with Receiver() as receiver:
        yield receiver


async def decide(case, tools):
    return await tools.call(refund, await tools.call(look_up, Complaint(order=case.input.order)))


@pytest.fixture
def deciding_app():
    """The refund App, with an agent in this process that refunds what it looks up."""
    return refund_app(Books(), decide)


@pytest.fixture
def refund_board(deciding_app):
    """A TestBoard of `deciding_app`."""
    with TestBoard(deciding_app) as board:
        yield board


@pytest.fixture
def refund_admin(refund_board, command, monkeypatch):
    """The admin's client of an API over `refund_board`, which `command` reaches too."""
    with serving(refund_board) as client:
        monkeypatch.setenv("PHASEBOARD_URL", client.url)
        monkeypatch.setenv("PHASEBOARD_TOKEN", ADMIN_TOKEN)
        yield client


@pytest.fixture
def remote_agents():
    """The refund App left to remote agents: its .board, .books, .admin, .agent and .mailer."""
    books = Books()
    with ExitStack() as stack:
        board = stack.enter_context(TestBoard(refund_app(books), partitions=2, skip_backoff=False))
        admin = stack.enter_context(serving(board))
        tokens = {n: admin.create_token(f"{n}-1", "agent", agent=n) for n in ("decider", "mailer")}
        decider, mailer = (stack.enter_context(Client(admin.url, t)) for t in tokens.values())
        yield SimpleNamespace(
            board=board,
            books=books,
            admin=admin,
            agent=decider,
            mailer=mailer,
            token=tokens["decider"],
        )


@pytest.fixture
def save_file(tmp_path):
    """Saves text or bytes as a file, and gives its path."""

    def save(content, name="orders.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read_entries(save_file):
    """The entries of a file with this content, in euros and on invoice unless told otherwise."""

    def entries(content, name="orders.csv", **options):
        options = Options(**{"currency": "EUR", "payment": "invoice", **options})
        return list(read_orders(save_file(content, name), options))

    return entries


@pytest.fixture
def open_shop(command, monkeypatch):
    """Opens a ServedShop that `command` reaches. It must end with clean books and promises kept."""
    shops = []
    with ExitStack() as stack:

        def open_shop(database_url=None, now=None, **settings):
            app = shop_app(**{"shipping": "warehouse", "timezone": "UTC"} | SECRETS | settings)
            board = stack.enter_context(TestBoard(app, database_url=database_url, now=now))
            shops.append(ServedShop(board, stack.enter_context(serving(board))))
            monkeypatch.setenv("PHASEBOARD_URL", shops[-1].client.url)
            monkeypatch.setenv("PHASEBOARD_TOKEN", ADMIN_TOKEN)
            return shops[-1]

        yield open_shop
        for shop in shops:
            shop.board.settle()
            assert shop.client.reconcile() == []
            check_board(shop.board)


@pytest.fixture
def shop(open_shop):
    """A ServedShop on SQLite: a TestBoard behind the real API."""
    return open_shop()


@pytest.fixture
def shop_on_each_database(open_shop, database_url):
    """Like `shop`, on SQLite and again on PostgreSQL."""
    return open_shop(database_url)


@pytest.fixture
def shop_command(command):
    """Like `command`, and asserts the exit status: 0 unless `status=` says otherwise."""

    def run(*words, status=0):
        ran = command(*words)
        assert ran.status == status, ran.out + ran.err
        return ran

    return run
