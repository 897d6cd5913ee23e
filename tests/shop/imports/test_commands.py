import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.paths import ROOT
from tests.support.servers import eventually
from tests.support.system import COMMAND, System

AS_INVOICES = ("--currency", "USD", "--payment", "invoice")


def write(name, *rows):
    Path(name).write_text("\n".join([*rows, ""]), encoding="utf-8")
    return name


def test_a_real_day_is_confirmed_once(tmp_path, shared_data):
    day = shared_data / "online-retail/2010-12-01.csv"
    words = ("import", "orders", day, "--currency", "GBP", "--payment", "invoice", "--wait")
    with System(tmp_path, shipping="auto", approval_limits="GBP=1000000").up() as system:
        assert system.run("draft", "products", day, "all.csv", "--currency", "GBP").returncode == 0
        assert system.run("import", "products", "all.csv").returncode == 0
        first = system.run(*words)
        assert first.returncode == 1
        assert "143 orders: 136 accepted, 7 rejected." in first.stdout
        assert "136 confirmed, worth 58,960.79 GBP" in first.stdout
        assert re.search(r"^143 +C536379 .*credit note", first.stdout, re.MULTILINE | re.IGNORECASE)
        second = json.loads(system.run(*words, "--json").stdout)
        assert second | {"rejected": len(second["rejected"])} == {
            "accepted": 0,
            "duplicates": 136,
            "rejected": 7,
            "encoding": "utf-8",
        }
        eventually(lambda: system.client.summary()["confirmed_totals"] == {"GBP": "58960.79"})


@pytest.mark.parametrize(
    ("day", "valid", "invalid", "worth"),
    [
        ("2011-08-12", 56, 5, "32,231.35"),
        ("2011-10-31", 75, 34, "57,369.15"),
        ("2011-12-09", 44, 5, "200,920.60"),
    ],
)
def test_other_real_days_add_up(command, running_client, shared_data, day, valid, invalid, worth):
    file = shared_data / f"online-retail/{day}.csv"
    command("draft", "products", file, "all.csv", "--currency", "GBP")
    assert command("import", "products", "all.csv", "--set-stock").status == 0
    done = command("import", "orders", file, "--currency", "GBP", "--payment", "invoice", "--wait")
    assert done.out.endswith(
        f"{valid} accepted, {invalid} rejected.\n  {valid} confirmed, worth {worth} GBP\n"
    )


def test_rejected_rows_are_saved_and_their_ids_stay_free(command, running_client):
    running_client.put_product("PEN", name="Pen", price="2", currency="USD", tracked=False)
    write("in.csv", "Beleg,sku,quantity", "r1,pen,1", "r2,PEN,1", "r2,PENN,2")
    options = (*AS_INVOICES, "--map", "order_id=Beleg", "--json", "--wait")
    done = command("import", "orders", "in.csv", *options, "--save-rejected", "fix.csv")
    assert done.status == 1
    assert json.loads(done.out)["rejected"] == [
        {"id": "r2", "line": 3, "reason": "The catalog has no PENN."}
    ]
    Path("fix.csv").write_bytes(Path("fix.csv").read_bytes().replace(b"PENN", b"PEN"))
    done = command("import", "orders", "fix.csv", *options)
    assert (done.status, json.loads(done.out)["accepted"]) == (0, 1)
    assert running_client.order("r2")["total"] == "6.00"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_import_names_the_encoding_that_it_read(command, running_client, encoding):
    Path("in.csv").write_text("sku,name,price,currency\nFLAN,Crème,4,USD\n", encoding=encoding)
    assert command("import", "products", "in.csv").err == f"Read as {encoding}.\n"
    assert json.loads(command("import", "products", "in.csv", "--json").out)["encoding"] == encoding


def test_a_dry_run_foresees_the_real_one_and_changes_nothing(command, running_client):
    write("caps.csv", "sku,name,price,currency,on_hand", "CAP,Cap,4,USD,5")
    assert "1 created" in command("import", "products", "caps.csv", "--dry-run").out
    assert running_client.lookup_products(["CAP"]) == []
    command("import", "products", "caps.csv")
    write("in.csv", "order_id,sku,quantity", "d1,CAP,2", "d2,CAP,3", "d2,CAP,3")
    dry = command("import", "orders", "in.csv", *AS_INVOICES, "--dry-run")
    assert "Needs 6 of CAP, and 3 would be left." in dry.out
    assert "1 in stock, worth 8.00 USD" in dry.out
    assert running_client.lookup_orders(["d1", "d2"]) == []
    real = command("import", "orders", "in.csv", *AS_INVOICES, "--wait")
    assert "1 confirmed, worth 8.00 USD" in real.out
    assert re.search("^3 +d2 .*CAP", real.out, re.MULTILINE)
    assert (dry.status, real.status) == (1, 1)


def test_an_old_catalog_does_not_undo_a_sale_unless_asked(command, running_client):
    write("bags.csv", "sku,name,price,currency,on_hand", "BAG,Bag,4,USD,10")
    command("import", "products", "bags.csv")
    assert command("import", "products", "bags.csv").out == "1 product: 1 unchanged.\n"
    write("in.csv", "order_id,sku,quantity", "b1,BAG,4")
    command("import", "orders", "in.csv", *AS_INVOICES, "--wait")
    again = command("import", "products", "bags.csv")
    assert (again.status, running_client.stock("BAG")["on_hand"]) == (0, 6)
    assert re.search("1 undated count left alone.*--set-stock", again.out)
    assert command("import", "products", "bags.csv", "--set-stock").status == 0
    assert running_client.stock("BAG")["on_hand"] == 10


def test_an_id_that_comes_back_with_other_lines_is_rejected(command, running_client):
    running_client.put_product("INK", name="Ink", price="2", currency="USD", tracked=False)
    for quantity, status in ((1, 0), (2, 1)):
        write("in.csv", "order_id,sku,quantity", f"i1,INK,{quantity}")
        assert command("import", "orders", "in.csv", *AS_INVOICES, "--wait").status == status
    assert running_client.order("i1")["total"] == "2.00"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--currency", "USD"], "--payment"),
        (["--currency", "pounds"], "--currency: must be an ISO 4217"),
        (["--map", "sku"], "FIELD=HEADING"),
        (["--timezone", "Mars/Olympus"], "--timezone"),
        (["--save-rejected", "in.csv"], "already exists"),
    ],
)
def test_an_import_that_cannot_run_says_why(command, running_client, options, complaint):
    done = command("import", "orders", write("in.csv", "order_id,sku,quantity", "x,X,1"), *options)
    assert done.status == 2
    assert complaint in done.err
    assert "Traceback" not in done.err


def test_the_manuals_example_prints_what_it_shows(running_shop, tmp_path):
    manual = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    script, shown = re.search(r"```sh\n(.*?)```\s*```text\n(.*?)```", manual, re.DOTALL).groups()
    path = {"PATH": os.pathsep.join([str(Path(COMMAND).parent), os.environ["PATH"]])}
    environment = running_shop.environment() | path
    done = subprocess.run(script, shell=True, cwd=tmp_path, env=environment, capture_output=True)
    assert done.stdout.decode() == shown
