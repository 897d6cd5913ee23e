"""A backup of a running system restores whole, on either database, or not at all."""

import gzip
import random
import threading
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from phaseboard.cli import backups
from phaseboard.contracts.errors import Error, Misconfigured
from phaseboard.shop.imports import uploads
from phaseboard.shop.orders.model import Order
from phaseboard.storage.database import Database
from tests.support.audits import another_database, back_up, restore, restored_board, settings, sql
from tests.support.promises import Told, check_board, check_system
from tests.support.shops import buy, order, product, shop_app
from tests.support.system import System


def contents(url):
    """Of every table that a restore does not itself write to."""
    database, metadata = Database(url), sa.MetaData()
    with database.connect() as conn:
        metadata.reflect(conn)
        names = metadata.tables.keys() - {"facts", "partitions", "orders"}
        read = {name: conn.execute(sa.select(metadata.tables[name])).all() for name in names}
    database.close()
    read["audit"] = [row for row in read["audit"] if '"restored"' not in row.entries]
    read["ledger"] = [row for row in read["ledger"] if row.kind != "restored"]
    return {name: sorted(map(tuple, rows), key=str) for name, rows in read.items()}


def test_a_backup_taken_under_load_becomes_a_working_shop(tmp_path):
    shop, file = {"payments": "sandbox", "partitions": 2}, tmp_path / "shop.backup"
    with System(tmp_path / "old", **shop).up() as old:
        old.client.put_products([product(on_hand=100_000)])
        old.client.submit_order(order("open"), wait=30)
        told, stop = [], threading.Event()

        def keep_selling():
            while not stop.wait(0.02):
                told.append(old.client.submit_order(order(len(told)))["id"])

        (selling := threading.Thread(target=keep_selling)).start()
        try:
            old.client.submit_order(order("before"))
            before = {"open", "before", *told}
            assert old.run("backup", file).returncode == 0
        finally:
            stop.set()
            selling.join()
    assert file.stat().st_mode & 0o077 == 0
    assert old.token.encode() not in gzip.decompress(file.read_bytes())

    with System(tmp_path / "new", **shop) as new:
        assert new.run("restore", file, "--data", new.data).returncode == 0
        assert new.run("audit", "verify").returncode == 0  # before it has ever run
        new.up()
        assert new.token != old.token
        new.client.submit_order(order("after"), wait=30)
        check_system(new, Told(before))
        marked = {pick["id"]: pick["possibly_shipped"] for pick in new.client.picks()}
        assert not marked.pop("after")
        assert marked.keys() >= before and all(marked.values())


@pytest.mark.parametrize("target", ["sqlite", "postgres"])
def test_every_row_comes_back_on_either_database(stocked_board, target, request, tmp_path):
    for id, token in (("sold \\ 'é' 😀", "ok"), ("declined", "declined")):
        buy(stocked_board, id, 2, token)
    buy(stocked_board, "large", 50)
    stocked_board.settle()
    stocked_board.engine.database.transact(uploads.add_chunk, "file", 0, bytes(range(256)), 0)
    file = back_up(stocked_board, tmp_path / "backup")

    url = restore(file, tmp_path / "data", another_database(request, target))
    assert contents(url) == contents(stocked_board.config.database_url)
    with restored_board(shop_app(), url) as again:
        assert sql(again, "SELECT 1 FROM facts WHERE name = 'restored_ms'")
        [approval] = again.approvals()
        large = again.case("large", workflow="order").approve()
        large.expect("fulfillment", waiting_on="hold")  # shipping is automatic, and still waits
        assert (approval["case_id"], check_board(again)["restored"]) == ("large", 1)
    with pytest.raises(Misconfigured, match="already"):
        restore(file, tmp_path / "other", url)
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize("database_url", [None])
def test_a_bad_backup_is_refused_and_leaves_nothing(stocked_board, tmp_path):
    buy(stocked_board, 1)
    whole, chance = back_up(stocked_board, tmp_path / "backup").read_bytes(), random.Random(5)
    text = gzip.decompress(whole)
    bad = [
        (b"", "not_a_backup"),
        (b"order_id,sku\n", "not_a_backup"),
        (gzip.compress(text.replace(b"12.50", b"02.50")), "damaged_backup"),
        (gzip.compress(text[: text.rindex(b"\n", 0, -1) + 1]), "damaged_backup"),
        (gzip.compress(text.replace(b'"format":1', b'"format":2')), "newer_data"),
        (gzip.compress(text.replace(b'"revision":"0', b'"revision":"9')), "newer_data"),
        (whole[:-1], "damaged_backup"),
    ]
    for at in chance.sample(range(10, len(whole)), 30):
        flipped = whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :]
        bad += [(whole[:at], None), (flipped, None)]
    for content, code in bad:
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(Error) as refusal:
            restore(tmp_path / "bad", tmp_path / "new" / "data")
        assert refusal.value.code == (code or refusal.value.code)
        assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("database_url", [None])
def test_a_key_that_is_kept_apart_stays_out_of_the_backup(stocked_board, tmp_path):
    file = back_up(stocked_board, tmp_path / "backup")
    assert stocked_board.config.audit_key not in gzip.decompress(file.read_bytes())
    for key in (None, "some other key entirely"):
        with pytest.raises(Misconfigured, match="PHASEBOARD_AUDIT_KEY"):
            restore(file, tmp_path / "data", audit_key=key)
    restore(file, tmp_path / "data")
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["phaseboard.db"]


@pytest.mark.parametrize("database_url", [None])
def test_nothing_but_an_older_backup_is_ever_overwritten(stocked_board, tmp_path):
    file = back_up(stocked_board, back_up(stocked_board, tmp_path / "backup"))
    restore(file, tmp_path / "data")
    database = tmp_path / "data" / "phaseboard.db"
    before = database.read_bytes()
    with pytest.raises(Misconfigured, match="already holds"):
        restore(file, tmp_path / "data")
    with settings(), pytest.raises(Misconfigured, match="is no backup"):
        backups.backup(database, data=tmp_path / "data")
    assert database.read_bytes() == before


@pytest.mark.parametrize("database_url", [None])
def test_an_older_order_that_comes_after_a_restore_is_held_as_possibly_shipped(
    stocked_board, tmp_path
):
    url = restore(back_up(stocked_board, tmp_path / "backup"), tmp_path / "data")
    with restored_board(shop_app(), url) as again:

        def sent(id, hours, **more):
            placed_at = datetime.now(UTC) + timedelta(hours=hours)
            return again.run(Order(**order(id, token=None), placed_at=placed_at, **more), id=id)

        sent("older", -1).expect("fulfillment", waiting_on="hold")
        sent("newer", 1).expect("confirmation")
        sent("history", -1, source_status="shipped").expect("confirmation")
