import random
from datetime import timedelta
from pathlib import Path

from phaseboard.agents.worker import Worker
from tests.support.served_shop import at_once, lines, refused


def test_two_agents_never_sell_the_same_units(shop_on_each_database):
    shop, board = shop_on_each_database, shop_on_each_database.board
    shop.stock_up(**{f"MUG{n}": 5 for n in range(100)})
    payment = {"method": "card", "token": "ok"}
    for side in "AB":
        shop.client.submit_orders(
            [
                {"id": f"{side}{n}", "currency": "USD", "payment": payment}
                | {"lines": lines(**{f"MUG{n}": 3})}
                for n in range(100)
            ]
        )
    while board.step("validation"):
        pass
    agents = [Worker(board.engine, "inventory", slots=100) for _ in "AB"]
    assert at_once(*(lambda agent=agent: board.wait(agent.step()) for agent in agents)) == [100] * 2
    board.settle()
    failed = list(shop.client.orders(phase="failed", limit=200))
    assert sorted(int(order["id"][1:]) for order in failed) == list(range(100))
    assert {(o["reason"]["code"], o["payment"]["charged"]) for o in failed} == {
        ("out_of_stock", "0.00")
    }
    assert {(p["reserved"], p["available"]) for p in shop.client.products()} == {(3, 2)}


def test_lines_of_one_sku_are_added_up_and_an_early_cancel_frees_nothing(shop):
    shop.stock_up(MUG=5)
    refusal = shop.buy("A", lines(MUG=3) * 2).expect("failed").reason
    assert (refusal.message, shop.stock()) == ("MUG needs 6 and has 5.", (5, 0))
    shop.buy("B", lines(MUG=2) + lines(MUG=3))
    early = shop.place("C", lines(MUG=3))
    shop.board.step("validation")
    early.cancel().expect("cancelled")
    assert shop.stock() == (5, 5)
    shop.client.ship("B", id="1")
    assert shop.stock() == (0, 0)


def test_a_delivery_is_received_whole_and_once(shop):
    shop.stock_up(MUG=1, CAP=0)
    with refused("unknown_sku"):
        shop.client.receive(lines(MUG=5, CUP=1), id="DN-1")
    assert [p["sku"] for p in shop.client.products(short=True)] == ["CAP"]
    for _ in range(2):
        shop.client.receive(lines(mug=5, CAP=2), id="DN-1")
    with refused("id_taken"):
        shop.client.receive(lines(MUG=6), id="DN-1")
    assert (shop.stock("MUG"), shop.stock("CAP")) == ((6, 0), (2, 0))
    assert [p["sku"] for p in shop.client.products(q="ug")] == ["MUG"]


def test_an_old_count_never_undoes_a_sale(shop_on_each_database, shop_command):
    shop = shop_on_each_database
    shop.stock_up(MUG=10)
    shop_command("export", "stock", "first.csv")
    shop.buy("A", lines(MUG=4))
    shop_command("import", "products", "first.csv")
    assert shop.stock() == (10, 4)
    shop_command("export", "stock", "second.csv")
    before = shop.board.now - timedelta(seconds=1)
    shop.client.ship("A", id="1")
    Path("second.csv").touch()
    assert "1 outdated count left alone" in shop_command("import", "products", "second.csv").out
    with refused("stale"):
        shop.client.count_stock("MUG", 9, counted_at=before)
    assert shop.stock() == (6, 0)
    shop_command("export", "stock", "third.csv")
    Path("third.csv").write_bytes(Path("third.csv").read_bytes().replace(b'"6"', b'"5"', 1))
    shop_command("import", "products", "third.csv")
    assert shop.stock() == (5, 0)
    shop_command("import", "products", "second.csv", "--force")
    assert shop.stock() == (10, 0)


def test_orders_wait_for_stock_strictly_oldest_first(open_shop, database_url):
    shop = open_shop(database_url, short_stock="wait")
    shop.stock_up(MUG=2, CAP=0)
    wanted = {
        "big": lines(MUG=5),
        "both": lines(MUG=1, CAP=1),
        "x": lines(MUG=1),
        "y": lines(MUG=1),
    }
    big, both, x, y = (shop.buy(id, each).expect(waiting_on="stock") for id, each in wanted.items())
    shop.client.receive(lines(MUG=2), id="1")
    assert shop.stock() == (4, 0)
    shop.client.receive(lines(MUG=3), id="2")
    assert shop.stock() == (7, 6)
    assert [case.waiting_on for case in (big, both, x, y)] == ["shipment", "stock"] * 2
    assert y.events("stock_arrived") == []
    shop.client.count_stock("MUG", 6)  # the mug set aside for "both" is gone
    shop.client.receive(lines(CAP=1), id="3")
    assert shop.stock("CAP") == (1, 0)
    x.cancel()
    assert [case.waiting_on for case in (both, y)] == ["shipment", "stock"]
    y.cancel().expect("cancelled")
    assert shop.client.stock("MUG")["awaited"] == 0


def test_no_order_waits_for_stock_that_is_there_for_it(open_shop):
    shop, chance, skus = open_shop(short_stock="wait"), random.Random(7), ["A", "B", "C"]
    shop.stock_up(A=0, B=0, C=0)
    waiting = {}
    for step in range(40):
        some = {sku: chance.randint(1, 4) for sku in chance.sample(skus, chance.randint(1, 2))}
        if (luck := chance.random()) < 0.5:
            shop.place(str(step), lines(**some), "invoice")
            waiting[str(step)] = some
        elif luck < 0.6 and waiting:
            shop.client.cancel(gone := chance.choice(list(waiting)))
            del waiting[gone]
        else:
            shop.client.receive(lines(**some), id=str(step))
        shop.board.settle()
        still = {o["id"] for o in shop.client.lookup_orders(waiting) if o["waiting_on"] == "stock"}
        free = {p["sku"]: p["available"] for p in shop.client.products()}
        for id, units in list(waiting.items()):
            if id in still:
                free = {sku: n - units.get(sku, 0) for sku, n in free.items()}
                assert any(free[sku] < 0 for sku in units), f"{id} waits in vain"
            else:
                assert all(free[sku] >= 0 for sku in waiting.pop(id)), f"{id} jumped the queue"


def test_a_price_list_changes_only_prices(shop, shop_command, tmp_path):
    shop.stock_up(MUG=9)
    shop.client.put_product("POST", name="Postage", price="3", currency="USD", tracked=False)
    (tmp_path / "prices.csv").write_text("sku,price\nMUG,10.00\nPOST,3.50\nCAP,8\n")
    words = ("import", "products", "prices.csv", "--currency", "USD", "--json")
    assert shop_command(*words, "--dry-run").out == shop_command(*words).out
    shown = [(row["name"], row["price"], row["on_hand"]) for row in shop.export("stock")]
    assert shown == [("CAP", "8.00", "0"), ("Mug", "10.00", "9"), ("Postage", "3.50", "")]
    (tmp_path / "prices.csv").write_text("sku,price\nMUG,free\n")
    shop_command(*words, status=1)
