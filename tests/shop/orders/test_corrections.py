import sqlalchemy as sa

from phaseboard.blackboard.tables import audit
from tests.support.served_shop import ADDRESS, at_once, lines, refused

UNPAID = {"method": "prepaid", "paid": False}


def test_an_address_is_corrected_until_it_ships_and_stays_out_of_the_audit_log(shop):
    shop.stock_up(MUG=5)
    order = shop.buy("A", lines(MUG=2), ship_to=ADDRESS)
    shop.client.ship("A", id="1", lines=lines(MUG=1))
    shop.client.correct_address("A", moved := ADDRESS | {"line1": "9 Quay Street"})
    assert [pick["ship_to"] for pick in shop.client.picks()] == [moved]
    shop.client.ship("A", id="2")
    with refused("already_shipped"):
        shop.client.correct_address("A", ADDRESS)
    assert len(order.events("address_corrected")) == 1
    with shop.board.engine.database.connect() as conn:
        logged = "".join(conn.scalars(sa.select(audit.c.entries)))
    assert [word for word in ("Quay", "Quill", "Leeds") if word in logged] == []


def test_a_revision_takes_over_the_stock_the_prices_and_the_address(open_shop, database_url):
    shop = open_shop(database_url, short_stock="wait")
    shop.stock_up(MUG=3, CAP=1)
    agreed = [{"sku": "MUG", "quantity": 3, "unit_price": "8.00", "discount": "3.00"}]
    shop.buy("A", agreed, shipping="4.00")
    rival = shop.buy("B", lines(MUG=3)).expect(waiting_on="stock")
    shop.client.correct_address("A", ADDRESS)
    for _ in range(2):
        shop.client.revise("A", lines(MUG=2, CAP=1), id="A2")
    old, new = shop.detail("A"), shop.detail("A2")
    assert (old["current_phase"], old["replaced_by"], new["replaces"]) == ("cancelled", "A2", "A")
    assert (shop.money("A"), shop.money("A2")) == (("25.00", "25.00"), ("28.00", "0.00"))
    assert (new["waiting_on"], new["ship_to"], rival.waiting_on) == ("shipment", ADDRESS, "stock")
    with refused("cancelled"):
        shop.client.revise("A", lines(MUG=1), id="A3")


def test_a_revision_that_cannot_be_served_leaves_the_order_alone(shop):
    shop.stock_up(MUG=3)
    order = shop.buy("A", lines(MUG=2), tax="4.00")
    shop.buy("failed", lines(MUG=9)).expect("failed")
    for code, wanted, more in [
        ("tax_needed", lines(MUG=1), {}),
        ("out_of_stock", lines(MUG=4), {"tax": "8.00"}),
        ("unknown_sku", lines(CUP=1), {"tax": "2.00"}),
        ("id_taken", lines(MUG=1), {"tax": "2.00", "id": "failed"}),
    ]:
        with refused(code):
            shop.client.revise("A", wanted, **{"id": "A2"} | more)
    with refused("use_revisions"):
        shop.place("A2", lines(MUG=1), replaces="A")
    assert (shop.stock(), order.waiting_on) == ((3, 2), "shipment")
    shop.client.revise("failed", lines(MUG=1), id="less")
    shop.order("failed").retry().expect("cancelled")
    assert shop.stock() == (3, 3)


def test_an_order_is_either_shipped_or_revised(shop_on_each_database):
    shop = shop_on_each_database
    shop.stock_up(MUG=50)
    for id in "ABCD":
        shop.buy(id, lines(MUG=2))
        outcomes = at_once(
            lambda id=id: shop.client.ship(id, id="1"),
            lambda id=id: shop.client.revise(id, lines(MUG=1), id=f"{id}2"),
        )
        assert [each for each in outcomes if isinstance(each, str)] in (
            ["cancelled"],
            ["already_shipped"],
        )


def test_an_unpaid_order_waits_until_it_is_marked_paid(shop):
    shop.stock_up(MUG=9)
    shop.buy("A", lines(MUG=2), payment=UNPAID).expect(waiting_on="payment")
    with refused("not_ready"):
        shop.client.ship("A", id="1")
    for _ in range(2):
        shop.client.mark_paid("A")
    assert len(shop.order("A").expect(waiting_on="shipment").events("marked_paid")) == 1
    shop.client.revise("A", lines(MUG=1), id="less")
    shop.order("less").expect(waiting_on="shipment")
    shop.client.revise("less", lines(MUG=3), id="more")
    shop.order("more").expect(waiting_on="payment").cancel()
    with refused("already_ended"):
        shop.client.mark_paid("more")


def test_all_that_failed_for_one_reason_is_retried_oldest_first(shop, monkeypatch):
    monkeypatch.setattr("phaseboard.shop.orders.operations.RETRY_PAGE", 2)
    shop.stock_up(MUG=0)
    orders = [shop.buy("C", lines(MUG=1)), shop.buy("B", lines(MUG=1), "prepaid")]
    orders += [shop.buy("A", lines(MUG=1)), shop.buy("other", lines(CUP=1))]
    shop.client.receive(lines(MUG=3), id="1")
    assert shop.client.retry_all("out_of_stock") == ["C", "B", "A"]
    shop.board.settle()
    assert [order.phase for order in orders] == ["fulfillment"] * 3 + ["failed"]
