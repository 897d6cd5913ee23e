import json
from itertools import permutations
from pathlib import Path

import pytest
from pydantic import ValidationError

from phaseboard.shop.settings import ShopSettings
from tests.support.served_shop import at_once, lines, refused


def woo(number, status="processing", minute=0, mugs=2, **more):
    amount = f"{10 * mugs}.00"
    return {
        "id": number + 5000,
        "number": str(number),
        "status": status,
        "currency": "USD",
        "date_created_gmt": "2026-01-10T02:30:00",
        "date_modified_gmt": f"2026-01-10T03:{minute:02}:00",
        "line_items": [{"sku": "MUG", "quantity": mugs, "subtotal": amount, "total": amount}],
        "shipping": {"address_1": "1 Mill Lane", "city": "Leeds"},
        "total": amount,
    } | more


def shopify(number, money="paid", minute=0, **more):
    return {
        "id": 2**60 + number,
        "name": f"#{number}",
        "currency": "USD",
        "financial_status": money,
        "created_at": "2026-01-09T21:30:00-05:00",
        "updated_at": f"2026-01-09T22:{minute:02}:00-05:00",
        "line_items": [{"id": 1, "sku": "MUG", "quantity": 5, "price": "10.00"}],
        "total_discounts": "10.00",
        "total_tax": "8.00",
        "total_price": "48.00",
    } | more


def refund(number, amount="5.00"):
    sent = {"kind": "refund", "status": "success", "amount": amount, "currency": "USD"}
    return {"id": 77, "order_id": 2**60 + number, "transactions": [sent]}


def save(*orders):
    Path("export.json").write_text(json.dumps(orders))
    return "export.json"


def test_only_a_signed_order_comes_in(shop):
    shop.stock_up(MUG=9)
    assert shop.post("woocommerce", data={"webhook_id": 7}).status_code == 200
    assert shop.post("woocommerce", "other", data={"webhook_id": 7}).status_code == 404
    for platform, topic, order in [
        ("woocommerce", "order.created", woo(1)),
        ("shopify", "orders/create", shopify(1)),
    ]:
        assert shop.post(platform, json=order).status_code == 401
        assert shop.deliver(platform, topic, order, signer="eu").status_code == 401
        assert shop.deliver(platform, topic, [order]).status_code == 422
        assert shop.hear(platform, "products/create", order) == "ignored"
    assert shop.hear("woocommerce", "order.created", woo(1, "checkout-draft")) == "ignored"
    assert list(shop.client.orders()) == []
    assert shop.hear("woocommerce", "order.created", woo(1)) == "accepted"


@pytest.mark.parametrize("text", ["just a secret of some length", "web=short", f"a={'x' * 16},a=y"])
def test_a_malformed_secret_is_refused(text):
    with pytest.raises(ValidationError, match="NAME=SECRET"):
        ShopSettings(shopify_secrets=text)


def test_an_order_by_webhook_and_by_file_is_one_order_for_each_shop(
    shop_on_each_database, shop_command
):
    shop = shop_on_each_database
    shop.stock_up(MUG=9)
    twins = [
        lambda t=t: shop.hear("woocommerce", t, woo(1001))
        for t in ("order.created", "order.updated")
    ]
    assert sorted(at_once(*twins * 2)) == ["accepted", *["duplicate"] * 3]
    for _ in range(2):
        answer = shop_command(
            "import", "orders", save(woo(1001, customer_id=3)), "--source", "web", "--json"
        )
        counts = {"accepted": 0, "duplicates": 1, "rejected": []}
        assert json.loads(answer.out) == counts | {"encoding": "utf-8"}
    assert shop.hear("woocommerce", "order.created", woo(1001, mugs=1), "eu") == "accepted"
    assert sorted(order["id"] for order in shop.client.orders()) == ["eu-1001", "web-1001"]
    assert shop.stock() == (9, 3)


def test_a_paid_order_keeps_its_amounts_and_its_time_and_is_not_charged(shop):
    shop.stock_up(MUG=9)
    shop.hear("shopify", "orders/create", shopify(1))
    order = shop.detail("web-1")
    assert (order["total"], order["placed_at"]) == ("48.00", "2026-01-10T02:30:00+00:00")
    assert (order["waiting_on"], shop.money("web-1")) == ("shipment", ("0.00", "0.00"))


@pytest.mark.parametrize(
    ("last", "phase"), [("cancelled", "cancelled"), ("completed", "confirmation")]
)
def test_the_latest_word_wins_in_any_order_of_delivery(shop, last, phase):
    shop.stock_up(MUG=99)
    for number, story in enumerate(permutations(enumerate(["pending", "processing", last]))):
        for minute, status in story:
            shop.hear("woocommerce", "order.updated", woo(number, status, minute))
            if number % 2:
                shop.board.settle()
        shop.order(f"web-{number}").expect(phase)
    assert shop.stock()[1] == 0


def test_a_later_file_says_paid_cancelled_or_shipped(shop, shop_command):
    shop.stock_up(MUG=9)
    rows = "order_id,sku,quantity,status\nA,MUG,1,{}\nB,MUG,2,{}\nC,MUG,3,{}\nD,MUG,{},unpaid\n"
    words = ("import", "orders", "orders.csv", "--currency", "USD", "--payment", "prepaid")
    Path("orders.csv").write_text(rows.format("unpaid", "paid", "paid", 1))
    shop_command(*words)
    shop.order("A").expect(waiting_on="payment")
    Path("orders.csv").write_bytes(
        rows.format("paid", "cancelled", "shipped", 2).replace("\n", "\r\n").encode("utf-8-sig")
    )
    said = shop_command(*words, status=1).out
    assert "3 of those known are now" in said
    assert "with other content" in said
    assert [shop.order(id).phase for id in "ABC"] == ["fulfillment", "cancelled", "confirmation"]
    assert (shop.stock(), list(shop.client.holds())) == ((6, 2), [])
    assert "of those known" not in shop_command(*words, status=1).out


def test_an_unpaid_order_frees_its_stock_in_time_and_a_late_payment_is_not_lost(shop):
    shop.stock_up(MUG=9)
    shop.hear("woocommerce", "order.created", woo(1, "on-hold"))
    order = shop.order("web-1")
    shop.board.advance(days=13)
    shop.hear(
        "woocommerce", "order.updated", woo(1, "on-hold", 1, shipping={"address_1": "2 Quay"})
    )
    assert (shop.order("web-1").waiting_on, shop.stock()) == ("payment", (9, 2))
    shop.board.advance(days=1, seconds=1)
    order.expect("failed", reason="payment_expired")
    assert shop.stock() == (9, 0)
    with refused("already_ended"):
        shop.client.mark_paid("web-1")

    assert shop.hear("woocommerce", "order.updated", woo(1, minute=2)) == "held"
    assert len(list(shop.client.holds())) == 1
    order.retry().expect(waiting_on="payment")
    shop.client.mark_paid("web-1")
    shop.client.release("web-1")
    shop.order("web-1").expect(waiting_on="shipment")


def test_a_change_at_the_source_waits_for_a_person_once(open_shop, shop_command):
    shop = open_shop(shipping="auto")
    shop.stock_up(MUG=9)
    for number in (1, 2):
        shop.hear("woocommerce", "order.created", woo(number, "on-hold"))
        assert shop.hear("woocommerce", "order.updated", woo(number, minute=1, mugs=3)) == "held"
        shop.order(f"web-{number}").expect("fulfillment", waiting_on="hold")
    shop.client.release("web-1")
    shop.client.revise("web-2", lines(MUG=3), id="web-2r")
    shop.order("web-2r").expect(waiting_on="payment")
    for number in (1, 2):
        shop.hear("woocommerce", "order.updated", woo(number, minute=1, mugs=3))
    assert [shop.order(id).phase for id in ("web-1", "web-2r")] == ["confirmation"] * 2
    assert (shop.stock(), list(shop.client.holds())) == ((4, 0), [])


def test_a_file_that_shows_a_change_holds_the_order(shop, shop_command):
    shop.stock_up(MUG=9)
    shop_command("import", "orders", save(woo(1), woo(2)), "--source", "web")
    changed = save(woo(1, mugs=1), woo(2, refunds=[{"id": 9, "total": "-1.00"}]))
    shop_command("import", "orders", changed, "--source", "web", status=1)
    shop.board.settle()
    assert [order["id"] for order in shop.client.holds()] == ["web-1", "web-2"]
    with refused("on_hold"):
        shop.client.ship("web-1", id="1")
    shop.client.release("web-1")
    shop_command("import", "orders", changed, "--source", "web", status=1)
    shop.client.ship("web-1", id="1")


def test_a_refund_holds_the_order_even_if_it_comes_first_and_is_credited_once(
    shop_on_each_database,
):
    shop = shop_on_each_database
    shop.stock_up(MUG=19)
    assert shop.hear("shopify", "refunds/create", refund(1)) == "kept"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("phaseboard.shop.storefronts.refunds.SETTLE_SECONDS", 0)
        assert shop.hear("shopify", "orders/create", shopify(1)) == "held"
    shop.order("web-1").expect(waiting_on="hold")
    shop.client.release("web-1")
    shop.board.settle()
    later = shopify(1, "partially_refunded", 5, refunds=[refund(1)])
    for topic, payload in [("orders/updated", later), ("refunds/create", refund(1))] * 2:
        assert shop.hear("shopify", topic, payload) == "duplicate"
    order = shop.detail("web-1")
    assert (order["money"]["credited"], order["holds"]) == ("5.00", [])


def test_other_news_is_followed_or_held(shop):
    shop.stock_up(MUG=99)
    moved = {"shipping": {"address_1": "9 Quay Street", "city": "Hull"}}
    for number in (1, 2, 3):
        shop.hear("woocommerce", "order.created", woo(number))
    shop.hear("woocommerce", "order.updated", woo(1, minute=2, **moved))
    shop.hear("woocommerce", "order.updated", woo(1, minute=1))
    assert shop.detail("web-1")["ship_to"]["city"] == "Hull"
    assert shop.hear("woocommerce", "order.updated", woo(1, "on-hold", 3, **moved)) == "held"
    shop.client.ship("web-2", id="1", lines=lines(MUG=1))
    assert shop.hear("woocommerce", "order.updated", woo(2, "cancelled", 1)) == "held"
    shop.hear("woocommerce", "order.deleted", {"id": 5003})
    shop.order("web-3").expect("cancelled")

    edited = [{"id": 1, "sku": "MUG", "quantity": 5, "current_quantity": 4, "price": "10.00"}]
    assert shop.hear("shopify", "orders/updated", shopify(4, line_items=edited)) == "held"
    assert shop.hear("shopify", "orders/create", shopify(5, total_price="1.00")) == "held"
    assert [order["id"] for order in shop.client.holds()] == ["web-1", "web-2", "web-4", "web-5"]
    assert shop.hear("shopify", "orders/updated", shopify(5, minute=1)) == "accepted"
    shop.order("web-5").expect(waiting_on="shipment")
    shop.client.ship("web-5", id="1", lines=lines(MUG=1))
    echo = shopify(5, minute=2, fulfillment_status="partial")
    assert shop.hear("shopify", "orders/partially_fulfilled", echo) == "duplicate"


def test_units_taken_off_in_shopify_keep_their_share_of_the_discount(shop):
    shop.stock_up(MUG=9)
    mugs = {"id": 1, "sku": "MUG", "quantity": 3, "price": "48.00"}
    sold = {"line_items": [mugs], "total_discounts": "28.80", "total_price": "115.20"}
    sold["total_tax"] = "0.00"

    def edit(number, minute, left, total):
        now = {"line_items": [mugs | {"current_quantity": left}], "current_total_price": total}
        return shop.hear("shopify", "orders/updated", shopify(number, minute=minute, **sold | now))

    for number in 1, 2:
        shop.hear("shopify", "orders/create", shopify(number, **sold))
    for minute, left, total in (1, 2, "76.80"), (2, 1, "38.40"):
        shop.board.settle()
        assert [edit(1, minute, left, total) for _ in range(2)] == ["updated", "duplicate"]
    assert edit(2, 1, 1, "40.00") == "held"
    assert shop.detail("web-1-e2")["total"] == "38.40"
    assert [pick["id"] for pick in shop.client.picks() if not pick["holds"]] == ["web-1-e2"]
    assert shop.stock() == (9, 4)


def test_news_of_an_edited_order_reaches_its_revision(shop):
    shop.stock_up(MUG=20)
    edited = {"id": 1, "sku": "MUG", "quantity": 5, "current_quantity": 4, "price": "10.00"}
    now = {"line_items": [edited], "current_total_price": "38.40"}
    for number, money in (1, "paid"), (2, "pending"):
        shop.hear("shopify", "orders/create", shopify(number, money))
        shop.board.settle()
        shop.hear("shopify", "orders/updated", shopify(number, money, 1, **now))
    shop.hear("shopify", "orders/paid", shopify(2, "paid", 2, **now))
    shop.order("web-2-e1").expect(waiting_on="shipment")

    shop.client.ship("web-1-e1", id="1")
    for id, amount, left in (1, "5.00", "38.40"), (2, "10.00", "33.00"), (3, "33.00", "0.00"):
        for _ in range(2):
            shop.hear("shopify", "refunds/create", refund(1, amount) | {"id": id})
        assert shop.detail("web-1-e1")["money"]["refundable"] == left
