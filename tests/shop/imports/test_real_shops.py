import json
from decimal import Decimal


def total(rows, column):
    return sum(Decimal(row[column]) for row in rows)


def test_northwinds_lines_all_ship_and_add_up(open_shop, shop_command, shared_data):
    shop, details = (
        open_shop(shipping="auto", approval_limits="USD=20000"),
        shared_data / "northwind" / "order_details.csv",
    )
    shop_command("draft", "products", details, "catalog.csv", "--currency", "USD")
    shop_command("import", "products", "catalog.csv")
    shop_command("import", "orders", details, "--currency", "USD", "--payment", "invoice")
    orders = shop.export("orders")
    assert (len(orders), total(orders, "net")) == (830, Decimal("1265793.29"))
    assert {row["phase"] for row in orders} == {"confirmation"}


def test_northwinds_history_is_recorded_and_touches_no_stock(open_shop, shop_command, shared_data):
    shop, folder = open_shop(short_stock="wait"), shared_data / "northwind"
    shop_command("import", "products", folder / "products.csv", "--currency", "USD")
    before = [product["on_hand"] for product in shop.client.products()]
    files = (folder / "order_details.csv", "--orders", folder / "orders.csv")
    shop_command("import", "orders", *files, "--currency", "USD", "--payment", "invoice")
    orders = shop.export("orders")
    assert (len(orders), total(orders, "net")) == (830, Decimal("1265793.29"))
    assert sum(row["phase"] == "confirmation" for row in orders) == 809
    assert sum(row["status"] == "waiting" for row in orders) == 21
    assert [product["on_hand"] for product in shop.client.products()] == before
    assert len(shop.export("payments", since="1996-07-01", until="1996-07-31")) == 22


def test_each_sample_of_a_web_shop_is_treated_as_its_status_says(shop, shared_data, monkeypatch):
    def sample(name):
        return json.loads((shared_data / name).read_text())

    monkeypatch.setattr("phaseboard.shop.storefronts.refunds.SETTLE_SECONDS", 0)
    shop.stock_up(**dict.fromkeys(("IPOD2008PINK", "93", "BAR3", "87", "34"), 5))
    for topic in ("refunds/create", "orders/create", "orders/cancelled"):
        shop.hear("shopify", topic, sample(f"shopify/{topic.replace('/', '.')}.json"))
    shop.order("web-9999").expect("cancelled")
    order = sample("shopify/order.json")
    assert shop.hear("shopify", "orders/create", order.get("order", order)) == "held"
    [held] = shop.client.holds()
    assert (held["id"], "597.00" in held["holds"][0]["message"]) == ("web-1001", True)

    for topic in ("order.created", "order.updated"):
        for order in sample("woocommerce/orders.json"):
            shop.hear("woocommerce", topic, order, "eu")
        shop.board.settle()
    done = shop.detail("eu-723")
    assert (done["current_phase"], done["money"]["credited"]) == ("confirmation", "19.00")
    assert [pick["id"] for pick in shop.client.picks()] == ["eu-727"]
    assert {p["sku"]: p["reserved"] for p in shop.client.products() if p["available"] != 5} == {
        "93": 2,
        "BAR3": 1,
    }
