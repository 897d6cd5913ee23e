"""A data folder and a backup that a release made open whole under today's code, and finish."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
import sqlalchemy as sa

from phaseboard.storage.schema import REVISIONS
from phaseboard.testing import TestBoard
from tests.releases.releases import RELEASES
from tests.support.audits import another_database, sql
from tests.support.promises import Told, check_system
from tests.support.servers import eventually
from tests.support.shops import buy, order, product, shop_app, stock_up
from tests.support.system import System

SETTINGS = {"payments": "sandbox", "approval_limits": "USD=500", "partitions": 2}
APP = ("--app", "letters:app")
LETTERS = """
from pydantic import BaseModel
from phaseboard import PARK, App, Final, Phase, Wait, Workflow

class Letter(BaseModel):
    text: str

phases = [Phase("signing", result=Letter, edges=["sent"], on_error=PARK), Final("sent")]
app = App(Workflow("letter", input=Letter, phases=phases, signals=["signed"]))

@app.agent("signing")
async def clerk(case, tools):
    if not case.signal("signed"):
        raise Wait("signed")
    return case.input
"""
# Each order's phase and status, and what it waits for, as the release leaves it.
LEFT = {
    "shipped": ("confirmation", "done", None),
    "refunded": ("confirmation", "done", None),
    "declined": ("failed", "done", None),
    "parked": ("inventory_check", "parked", None),
    "to-approve": ("payment_processing", "waiting", "approval"),
    "to-pay": ("payment_processing", "waiting", "payment"),
    "to-ship": ("fulfillment", "waiting", "shipment"),
}
OLDER_FORMATS = [commit for commit, format in RELEASES.items() if format < REVISIONS[-1]]
OPEN = [id for id, (_, status, _) in LEFT.items() if status != "done"]


@dataclass
class Stored:
    folder: Path  # with the App's file, `data` and `shop.backup`
    seen: dict  # what the release's own server showed of it


def places(client):
    found = client.lookup_orders(LEFT)
    return {o["id"]: (o["current_phase"], o["status"], o["waiting_on"]) for o in found}


def look(client):
    """All of it is the same after a restore, which only adds holds."""
    return {
        "places": {id: place[:2] for id, place in places(client).items()},
        "money": {o["id"]: (o["total"], o["payment"]) for o in client.lookup_orders(LEFT)},
        "stock": client.stock("MUG"),
        "summary": client.summary(),
        "approvals": client.approvals(),
        "history": client.events("refunded"),
        "letter": client.case("letter", "l1")["waiting_on"],
        "by reason": {
            code: [found["id"] for found in client.orders(reason=code)]
            for code in ("declined", "out_of_stock")
        },
    }


def sell(client):
    client.put_products([product(on_hand=100)])
    prepaid = {"payment": {"method": "prepaid"}}
    for each in (
        order("shipped"),
        order("refunded"),
        order("declined", token="declined"),
        order("parked", 500) | prepaid,
        order("to-approve", 50),
        order("to-pay") | {"payment": {"method": "prepaid", "paid": False}},
        order("to-ship"),
    ):
        client.submit_order(each, wait=30)
    for id in ("shipped", "refunded"):
        client.ship(id, id="parcel")
        eventually(lambda id=id: client.order(id)["status"] == "done")
    client.refund("refunded", "10.00", id="scratched")
    eventually(lambda: client.order("refunded")["payment"]["refunded"] == "10.00")
    eventually(lambda: client.summary("order_refund")["statuses"] == {"done": 1})
    client.submit_case("letter", "l1", {"text": "Dear customer"}, wait=30)


@pytest.fixture(scope="session")
def stored(release, tmp_path_factory):
    """A data folder and a backup that the release made, with cases under way."""
    folder = tmp_path_factory.mktemp("stored")
    (folder / "letters.py").write_text(LETTERS)
    with System(folder, env=release.env, **SETTINGS).up(*APP) as old:
        sell(old.client)
        assert places(old.client) == LEFT
        succeed(old, "backup", "shop.backup")
        seen = look(old.client)
        assert old.stop("up") == 0
    assert seen["letter"] == "signed"
    assert seen["by reason"] == {"declined": ["declined"], "out_of_stock": ["parked"]}
    with closing(sqlite3.connect(old.data / "phaseboard.db")) as database:
        assert database.execute("SELECT * FROM alembic_version").fetchall() == [(release.format,)]
    return Stored(folder, seen)


def succeed(system, *words, **settings):
    done = system.run(*words, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def finish(system, **settings):
    client = system.client
    [approval] = client.approvals()
    client.decide(approval["id"], "approve")
    client.mark_paid("to-pay")
    client.adjust_stock("MUG", 500, id="delivery", reason="A delivery")
    client.retry("parked")
    client.signal("letter", "l1", "signed")
    for id in OPEN:
        eventually(lambda id=id: client.order(id)["waiting_on"] == "shipment")
        client.ship(id, id="parcel")
    eventually(lambda: client.summary()["statuses"] == {"done": len(LEFT)})
    eventually(lambda: client.case("letter", "l1")["current_phase"] == "sent")

    assert {places(client)[id][0] for id in OPEN} == {"confirmation"}
    mugs = client.stock("MUG")
    assert (mugs["on_hand"], mugs["reserved"]) == (100 + 500 - (500 + 50 + 4 * 2), 0)
    assert client.reconcile() == []
    assert check_system(system, Told(set(LEFT), refunded={"refunded": 1000}))["charges"] == 4
    succeed(system, "audit", "verify", **settings)


def test_a_data_folder_opens_whole_and_finishes(stored, tmp_path):
    shutil.copytree(stored.folder / "data", tmp_path / "data")
    with System(tmp_path, cwd=stored.folder, **SETTINGS).up(*APP) as system:
        assert places(system.client) == LEFT
        assert look(system.client) == stored.seen
        finish(system)


@pytest.mark.parametrize("target", ["sqlite", "postgres"])
def test_a_backup_opens_whole_and_finishes(stored, target, request, tmp_path):
    database = {"database_url": another_database(request, target)}
    with System(tmp_path, cwd=stored.folder, **SETTINGS, **database) as system:
        printed = succeed(system, "restore", "shop.backup", *APP, **database)
        assert "Of 5 cases under way, 4 are orders held as possibly shipped.\n" in printed
        client = system.up(*APP).client
        eventually(lambda: look(client) == stored.seen)  # once Redis is filled from SQL
        assert sorted(held["id"] for held in client.holds()) == sorted(OPEN)
        for id in OPEN:
            client.release(id)
        finish(system, **database)


@pytest.mark.parametrize("release", OLDER_FORMATS, indirect=True)
def test_the_release_refuses_a_database_that_was_upgraded(release, database_url, tmp_path):
    key = {"audit_key": "a key for tests only"}
    old = System(tmp_path, env=release.env, database_url=database_url, **key)
    opening = (
        "from phaseboard.storage import database, schema\n"
        f"database.Database({database_url!r}).transact(schema.migrate)"
    )
    subprocess.run([sys.executable, "-c", opening], cwd=tmp_path, env=old.environment(), check=True)

    with TestBoard(shop_app(), database_url=database_url) as board:
        stock_up(board)
        buy(board, "sold")
        board.settle()
        board.wait(board.engine.catch_up())
        before = everything(board)
        stores = key | {"database_url": database_url, "redis_url": board.config.redis_url}
        for words in (["controller"], ["backup", "file"]):
            refusal = old.run(*words, **stores)
            assert refusal.returncode and "Upgrade phaseboard" in refusal.stderr
        assert everything(board) == before


def everything(board):
    names = sa.inspect(board.engine.database.engine).get_table_names()
    return {name: sql(board, f"SELECT * FROM {name}") for name in names}
