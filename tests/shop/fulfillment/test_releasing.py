"""Releasing the holds of many orders at once."""

from phaseboard.client import Client
from phaseboard.shop.fulfillment import operations
from phaseboard.shop.inventory.ledger import Warehouse
from tests.support.served_shop import at_once, lines, refused

MAYBE, CHANGED = "possibly_shipped", "changed_at_source"


def hold(shop, **codes):
    def place(conn, outbox):
        warehouse = Warehouse(conn, outbox, codes)
        for id, some in codes.items():
            for code in some:
                warehouse.hold(warehouse.order(id, 1), code, code, "Have a look.")
        warehouse.save()

    shop.stock_up(MUG=50)
    for id in codes:
        shop.buy(id, lines(MUG=1))
    shop.board.wait(shop.board.engine.write(place))


def held(shop):
    return {order["id"]: [why["code"] for why in order["holds"]] for order in shop.client.holds()}


def errors(outcomes):
    return {each["id"]: each["error"]["code"] for each in outcomes if "error" in each}


def test_each_order_is_judged_by_itself(shop_on_each_database):
    shop = shop_on_each_database
    hold(shop, A=[MAYBE, CHANGED], B=["rest_cancelling"], C=["revising", MAYBE], D=[])
    outcomes = shop.client.release_orders(["B", "A", "C", "D", "nobody", "A"])
    assert [len(each["released"]) for each in outcomes] == [0, 2, 0, 0, 0, 2]
    assert errors(outcomes) == {
        "B": "rest_cancelling",
        "C": "revising",
        "D": "not_on_hold",
        "nobody": "not_on_hold",
    }
    assert errors(shop.client.release_orders(code="revising")) == {"C": "revising"}
    assert (list(held(shop)), len(shop.order("A").events("holds_released"))) == (["B", "C"], 1)
    with refused("nothing_chosen"):
        shop.client.release_orders()
    assert shop.client.release_orders([], code=MAYBE) == []


def test_a_code_takes_off_only_that_hold_on_every_page(shop_on_each_database, monkeypatch):
    monkeypatch.setattr(operations, "RELEASE_PAGE", 2)
    shop = shop_on_each_database
    hold(shop, A=[MAYBE], B=[CHANGED], C=[CHANGED, MAYBE], D=[MAYBE, "revising"], E=[MAYBE])
    with Client(shop.client.url, shop.client.create_token("dock", "warehouse")) as dock:
        assert errors(dock.release_orders(["B", "C"])) == {"B": "forbidden", "C": "forbidden"}
        twice = at_once(*[lambda: dock.release_orders(code=MAYBE)] * 2)
    assert sorted(each["id"] for one in twice for each in one if each["released"]) == list("ACDE")
    assert held(shop) == {"B": [CHANGED], "C": [CHANGED], "D": ["revising"]}


def test_the_command_names_the_orders_that_it_could_not_release(shop, shop_command):
    hold(shop, A=[CHANGED], B=[CHANGED], C=[MAYBE, CHANGED], D=[MAYBE], E=[MAYBE])
    said = shop_command("release", "A", "Z", "B", status=1).out
    assert said.splitlines()[1:] == ["Z   Order Z is not on hold.", "Released 2 orders."]
    assert shop_command("release", "C", "--code", MAYBE).out == "Released 1 order.\n"
    assert shop_command("release", "--code", MAYBE).out == "Released 2 orders.\n"
    assert "No order is on hold as" in shop_command("release", "--code", MAYBE).out
    assert "Name the orders" in shop_command("release", status=2).err
    assert held(shop) == {"C": [CHANGED]}
