"""What loading a catalog does to stock, and what its preview says."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from phaseboard.shop.inventory import counts
from tests.support.served_shop import lines

HEADER = "sku,price,currency,on_hand,counted_at,tracked"


@pytest.fixture
def load(shop_command):
    """Imports rows, or a file, and gives the report. Its dry run must have said the same."""

    def run(rows, *options, status=0):
        file = rows if isinstance(rows, Path) else Path("in.csv")
        if file is not rows:
            file.write_text(f"{HEADER}\n{rows}\n")
        words = ("import", "products", file, "--json", *options)
        stock = shop_command("stock", "--json").out
        foreseen = shop_command(*words, "--dry-run", status=status).out
        assert shop_command("stock", "--json").out == stock
        assert shop_command(*words, status=status).out == foreseen
        return json.loads(foreseen)

    return run


def shelf(shop, sku="MUG"):
    found = shop.client.stock(sku)
    return found["price"], found["on_hand"]


def sell_30_of_100(shop):
    """Gives a moment at which there were still 100."""
    shop.stock_up(MUG=100)
    shop.board.advance(minutes=1)
    moment = shop.board.now.isoformat()
    shop.board.advance(minutes=1)
    shop.sell("A", lines(MUG=30), "invoice")
    shop.board.advance(minutes=1)
    return moment


def test_an_undated_count_stocks_only_a_new_product(shop, load):
    sell_30_of_100(shop)
    shop.client.put_product("PEN", name="Pen", price="1", currency="USD")
    report = load("CAP,4,USD,5,,\nMUG,13,USD,100,,\nPEN,1,USD,9,,")
    assert [shelf(shop, sku) for sku in ("MUG", "CAP", "PEN")] == [
        ("13.00", 70),
        ("4.00", 5),
        ("1.00", 0),
    ]
    assert report["counts_left"] == {"undated": 2, "outdated": 0}
    assert [change["id"] for change in report["changes"]] == ["MUG", "CAP", "PEN"]
    assert report["changes"][0] == {
        "id": "MUG",
        "line": 3,
        "old_price": "10.00",
        "new_price": "13.00",
        "old_currency": "USD",
        "new_currency": "USD",
        "old_on_hand": 70,
        "new_on_hand": 70,
        "counted": 100,
        "count_left": "undated",
    }


@pytest.mark.parametrize(
    ("count", "options", "status", "after"),
    [
        ("65,", ["--set-stock"], 0, ("13.00", 65)),
        ("65,", ["--force"], 0, ("13.00", 65)),
        ("65,{now}", [], 0, ("13.00", 65)),
        ("70,{old}", [], 0, ("13.00", 70)),
        ("100,{old}", [], 0, ("13.00", 70)),
        ("100,{old}", ["--set-stock"], 0, ("13.00", 70)),
        ("100,{old}", ["--force"], 0, ("13.00", 100)),
        ("98,{old}", [], 1, ("10.00", 70)),
        ("98,{old}", ["--set-stock"], 1, ("10.00", 70)),
        ("98,{old}", ["--map", "on_hand="], 0, ("13.00", 70)),
        ("98,{old}", ["--force"], 0, ("13.00", 98)),
        ("100,2999-01-01", [], 1, ("10.00", 70)),
        ("4,", [], 0, ("13.00", 70)),
        ("4,", ["--force"], 1, ("10.00", 70)),
        ("4,{now}", [], 1, ("10.00", 70)),
    ],
)
def test_a_row_is_taken_whole_or_not_at_all(shop, load, count, options, status, after):
    old = sell_30_of_100(shop)
    shop.buy("B", lines(MUG=5), "invoice")
    count = count.format(old=old, now=shop.board.now.isoformat())
    load(f"MUG,13,USD,{count},", *options, status=status)
    assert shelf(shop) == after


def test_a_saved_reject_is_rejected_again(shop, shop_command, load):
    Path("in.csv").write_text(f"{HEADER}\nMUG,13,USD,98,{sell_30_of_100(shop)},\n")
    done = shop_command("import", "products", "in.csv", "--save-rejected", "fix.csv", status=1)
    assert "--map on_hand=" in done.err
    [rejected] = load(Path("fix.csv"), status=1)["rejected"]
    assert "older than its last movement" in rejected["reason"]
    assert shelf(shop) == ("10.00", 70)


def test_a_stocktake_can_be_loaded_again_with_new_prices(shop_on_each_database, shop_command, load):
    shop, file = shop_on_each_database, Path("stock.csv")
    shop.stock_up(MUG=100, CAP=50)
    shop.board.advance(minutes=5)
    shop_command("export", "stock", file)
    file.write_bytes(file.read_bytes().replace(b'"50"', b'"48"', 1))
    assert load(file)["updated"] == 1
    shop.sell("A", lines(MUG=30, CAP=8), "invoice")
    shop.client.receive(lines(MUG=5), id="DN-1")
    file.write_bytes(file.read_bytes().replace(b"10.00", b"11.00"))
    assert load(file)["counts_left"] == {"undated": 0, "outdated": 2}
    assert (shelf(shop), shelf(shop, "CAP")) == (("11.00", 75), ("11.00", 40))


def test_a_count_from_before_the_movements_that_are_read_is_rejected(shop, load, monkeypatch):
    old = sell_30_of_100(shop)
    shop.client.receive(lines(MUG=5), id="DN-1")
    monkeypatch.setattr(counts, "LOOK_BACK", 1)
    load(f"MUG,13,USD,100,{old},", status=1)
    assert shelf(shop) == ("10.00", 75)


def test_a_product_takes_a_count_when_it_is_first_tracked(shop, load):
    sell_30_of_100(shop)
    load("MUG,10,USD,100,,no\nPEN,1,USD,9,,no")
    assert load("PEN,1,USD,9,,")["unchanged"] == 1
    load("MUG,10,USD,100,,yes\nPEN,1,USD,9,,yes")
    assert (shelf(shop), shelf(shop, "PEN")) == (("10.00", 70), ("1.00", 9))


def test_a_long_preview_is_cut_short_after_the_known_products(shop, shop_command):
    shop.stock_up(MUG=1)
    new = "".join(f"N{number},1,USD,1,,\n" for number in range(600))
    Path("in.csv").write_text(f"{HEADER}\n{new}MUG,9,EUR,1,,\n")
    shown = shop_command("import", "products", "in.csv", "--dry-run").out.splitlines()
    assert shown[1].split() == ["602", "MUG", "10.00", "USD", "9.00", "EUR", "1", "1"]
    assert shown[101] == "and 501 more, which --json lists."


def test_a_programs_count_is_as_of_now_and_a_refused_product_changes_nothing(shop):
    old = sell_30_of_100(shop)
    shop.buy("B", lines(MUG=5), "invoice")
    mug = {"sku": "MUG", "name": "Mug", "price": "13", "currency": "USD"}
    batch = [mug | {"on_hand": 100, "counted_at": old}, {"sku": 7}, mug | {"on_hand": 4}]
    outcomes = [each["outcome"] for each in shop.client.put_products(batch)]
    assert (outcomes, shelf(shop)) == (["stale", "invalid", "invalid"], ("10.00", 70))
    [saved] = shop.client.put_products([mug | {"on_hand": 65}])
    assert (saved["before"]["on_hand"], saved["after"]["on_hand"]) == (70, 65)
    assert shelf(shop) == ("13.00", 65)


def test_a_forced_count_lets_no_older_one_in(shop, load):
    old = sell_30_of_100(shop)
    load(f"MUG,10,USD,68,{old},", "--force")
    load(f"MUG,10,USD,99,{(shop.board.now - timedelta(seconds=90)).isoformat()},", status=1)
    assert shelf(shop) == ("10.00", 68)


def test_custom_lines_are_not_drafted_and_need_no_stock(shop, shop_command):
    engraving = {"name": "Engraving", "quantity": 9, "unit_price": "1.00", "custom": True}
    order = {"id": "A", "currency": "USD", "payment": {"method": "invoice"}}
    mugs = {"sku": "MUG", "quantity": 2, "unit_price": "5.00"}
    Path("both.json").write_text(json.dumps([order | {"lines": [mugs, engraving]}]))
    assert "Wrote 1 product " in shop_command("draft", "products", "both.json", "all.csv").out
    shop_command("import", "products", "all.csv")
    foreseen = shop_command("import", "orders", "both.json", "--dry-run").out
    assert "1 in stock, worth 19.00 USD" in foreseen
    Path("custom.json").write_text(json.dumps([order | {"lines": [engraving]}]))
    refusal = shop_command("draft", "products", "custom.json", "none.csv", status=2).err
    assert "only custom lines" in refusal
