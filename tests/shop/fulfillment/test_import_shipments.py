"""Recording shipments from a carrier's file."""

import json

import pytest

from phaseboard.client import Client
from phaseboard.shop.fulfillment import importing
from tests.support.served_shop import at_once, lines

WHOLE, BY_LINE = "order,tracking\n", "order,tracking,sku,quantity\n"


@pytest.fixture
def import_labels(shop_command, save_file):
    """Imports a carrier's file with this content, and gives what --json says happened."""

    def run(content, *options, status=0):
        file = save_file(content, "labels.csv")
        said = shop_command("import", "shipments", file, "--json", *options, status=status)
        return {name: n for name, n in json.loads(said.out).items() if n and name != "encoding"}

    return run


def parcels(shop, id):
    return [
        (each["tracking"], {line["sku"]: line["quantity"] for line in each["lines"]})
        for each in shop.detail(id)["shipments"]
    ]


def reasons(said):
    return {each["id"]: each["reason"] for each in said["rejected"]}


def test_every_parcel_is_kept_once(shop_on_each_database, import_labels, monkeypatch):
    shop = shop_on_each_database
    shop.stock_up(MUG=20, CAP=20)
    for id in "ABCD":
        shop.buy(id, lines(MUG=3, CAP=1))
    monkeypatch.setenv("PHASEBOARD_TOKEN", shop.client.create_token("dock", "warehouse"))
    monkeypatch.setattr(importing, "BATCH_ROWS", 3)
    file = BY_LINE + "A,A2,,\nA,A1,mug,1\nB,B1,,\nA,A1,CAP,1\nB,B2,,\nC,BOTH,,\nD,BOTH,MUG,2\n"
    assert import_labels(file, "--dry-run") == {"recorded": 6}
    assert (shop.stock(), parcels(shop, "A")) == ((20, 12), [])
    assert import_labels(file, "--carrier", "DHL") == {"recorded": 6}
    assert import_labels(file) == {"duplicates": 6}
    assert parcels(shop, "A") == [("A1", {"MUG": 1, "CAP": 1}), ("A2", {"MUG": 2})]
    assert parcels(shop, "B") == [("B1", {"MUG": 3, "CAP": 1}), ("B2", {})]
    sent = shop.order("B").expect("confirmation").events("shipment")
    assert [(each["carrier"], each["tracking"]) for each in sent] == [("DHL", "B1"), ("DHL", "B2")]
    assert ([pick["id"] for pick in shop.client.picks()], shop.stock()) == (["D"], (9, 1))


def test_two_imports_at_once_ship_once(shop_on_each_database):
    shop = shop_on_each_database
    shop.stock_up(MUG=20)
    shop.buy("A", lines(MUG=3))
    label = {"order_id": "A", "tracking": "T1", "lines": lines(MUG=1)}
    with Client(shop.client.url, shop.client.create_token("dock", "warehouse")) as dock:
        both = at_once(*[lambda: dock.ship_orders([7, label, {"order_id": "A"}])] * 2)
    assert sorted([each["outcome"] for each in results] for results in both) == [
        ["refused", "duplicate", "refused"],
        ["refused", "recorded", "refused"],
    ]
    assert shop.stock() == (19, 2)


def test_a_bad_order_holds_up_no_other_and_its_rows_are_saved(shop, import_labels, shop_command):
    shop.stock_up(MUG=20)
    for id in ("good", "held", "cancelled", "over", "rounded", "blank"):
        shop.buy(id, lines(MUG=1))
    shop.buy("unpaid", lines(MUG=1), payment={"method": "prepaid", "paid": False})
    shop.client.report_orders([], source=True, changed=["held"])
    shop.order("cancelled").cancel()
    rows = "held,T1,,\ncancelled,T2,,\nover,T3,MUG,2\nrounded,9.4001E+21,,\nblank,,,\n"
    rows += "unpaid,T4,,\nnobody,T5,,\ngood,T6,,\n"
    said = import_labels(BY_LINE + rows, "--save-rejected", "bad.csv", status=1)
    causes = {
        "held": "must not ship",
        "cancelled": "was cancelled",
        "over": "has 1 of MUG left",
        "rounded": "A spreadsheet has rounded",
        "blank": "no tracking number",
        "unpaid": "is in 'payment_processing'",
        "nobody": "There is no order",
    }
    assert (said["recorded"], list(reasons(said))) == (1, list(causes))
    assert all(causes[id] in reason for id, reason in reasons(said).items())
    shop.client.release("held")
    again = shop_command("import", "shipments", "bad.csv", status=1)
    assert "7 labels: 1 recorded, 6 rejected." in again.out
    assert parcels(shop, "held") == [("T1", {"MUG": 1})]


def test_an_order_is_found_under_its_shops_name_and_as_revised(shop, import_labels):
    shop.stock_up(MUG=20)
    for id in ("web-1001", "web-#1002", "web-1003", "web-1004"):
        shop.buy(id, lines(MUG=1), "invoice")
    for old, new in (("web-1004", "R1"), ("R1", "R2")):
        shop.client.revise(old, id=new, lines=lines(MUG=2))
        shop.board.settle()
    file = WHOLE + "#1001,T1\n#1002,T2\nweb-1003,T3\n1004.0,T4\n"
    said = import_labels(file, "--source", "web")
    assert (said["recorded"], parcels(shop, "R2")) == (4, [("T4", {"MUG": 2})])
    assert [note["reason"] for note in said["notes"]] == [
        "T4 goes to R2, which replaced this order."
    ]
    assert import_labels(file, "--source", "web") == {"duplicates": 4}


def test_an_order_that_left_without_tracking_gains_it(shop, import_labels):
    shop.stock_up(MUG=20, CAP=20)
    for id in "AB":
        shop.sell(id, lines(MUG=2, CAP=1))
    shop.buy("C", lines(MUG=2))
    shop.client.ship("C", id="first", lines=lines(MUG=1))
    shop.buy("D", lines(MUG=1), "invoice", source_status="shipped")
    file = BY_LINE + "A,A1,,\nB,B1,MUG,2\nB,B2,CAP,1\nC,C1,MUG,1\nD,D1,MUG,1\n"
    assert import_labels(file) == {"updated": 3, "recorded": 2}
    assert import_labels(file) == {"duplicates": 5}
    tracked = [number for id in "ABCD" for number, _ in parcels(shop, id)]
    assert (tracked, shop.stock()) == (["A1", "B1", "B2", "C1", "D1"], (15, 1))
    assert "none of these goods" in reasons(import_labels(BY_LINE + "B,B3,MUG,1", status=1))["B"]


def test_a_label_that_could_be_for_either_part_of_an_order_is_not_guessed_at(shop, import_labels):
    shop.stock_up(MUG=20)
    for id in "AB":
        shop.buy(id, lines(MUG=5))
    shop.client.ship("A", id="first", lines=lines(MUG=2))
    shop.client.ship("B", tracking="B1", lines=lines(MUG=2))
    assert "other lines" in reasons(import_labels(BY_LINE + "B,B1,MUG,3\n", status=1))["B"]
    shop.credit(shop.client.cancel_rest("B", id="rest"))
    said = reasons(import_labels(WHOLE + "A,A1\nB,B2\n", status=1))
    assert "that part or for the rest" in said["A"]
    assert "was cancelled" in said["B"]
    shop.client.correct_tracking("A", tracking="A1")
    assert import_labels(WHOLE + "A,A1\nA,A2\n") == {"duplicates": 1, "recorded": 1}
    assert parcels(shop, "A") == [("A1", {"MUG": 2}), ("A2", {"MUG": 3})]


@pytest.mark.parametrize("first", ["file", "by hand", "untracked"])
def test_an_old_file_does_not_undo_a_correction(shop, import_labels, first):
    shop.stock_up(MUG=20)
    shop.buy("A", lines(MUG=2))
    if first != "file":
        tracking = "0012 34" if first == "by hand" else None
        shop.client.ship("A", id="box", tracking=tracking, lines=lines(MUG=1))
    import_labels(BY_LINE + "A,'001234,MUG,1\n")
    shop.client.correct_tracking("A", tracking="RIGHT")
    for number in ("001234", "1234", "right"):
        assert import_labels(BY_LINE + f"A,{number},MUG,1\n") == {"duplicates": 1}
    assert parcels(shop, "A") == [("RIGHT", {"MUG": 1})]


def test_a_voided_label_ships_nothing_and_gives_way_to_its_replacement(shop, import_labels):
    shop.stock_up(MUG=20)
    for id in "AB":
        shop.buy(id, lines(MUG=2))
    monday = WHOLE + "A,OLD\n"
    tuesday = "order,tracking,voided\nA,NEW,no\nA,OLD,yes\nB,B1,yes\nnobody,X,yes\n"
    import_labels(monday)
    said = import_labels(tuesday)
    assert (said["voided"], said["updated"], said["skipped"]) == (1, 1, 2)
    assert import_labels(monday) == {"duplicates": 1}
    assert (parcels(shop, "A"), parcels(shop, "B")) == ([("NEW", {"MUG": 2})], [])
    assert [each["tracking"] for each in shop.order("A").events("tracking_corrected")] == ["NEW"]
    shop.client.correct_tracking("A", tracking="OLD")
    assert import_labels(tuesday) == {"duplicates": 1, "skipped": 3}
