import sqlalchemy as sa

from phaseboard.blackboard.tables import audit
from tests.support.served_shop import ADDRESS, lines, refused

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


def test_a_dismissed_order_is_taken_by_no_retry(shop, shop_command):
    shop.stock_up(MUG=0)
    for id, wanted in {"A": lines(MUG=1), "B": lines(MUG=1), "typo": lines(CUP=1)}.items():
        shop.buy(id, wanted).expect("failed")
    assert "dismiss" in shop.detail("A")["actions"]
    assert shop_command("dismiss-order", "unknown", "A", status=1).out == "Dismissed A.\n"
    for _ in range(2):
        assert shop_command("dismiss-order", "A", "typo").out == "Dismissed A.\nDismissed typo.\n"
    assert len(shop.order("A").expect("cancelled").events("dismissed")) == 1
    shop.order("typo").expect("cancelled")
    shop.client.receive(lines(MUG=2), id="1")
    assert shop.client.retry_all("out_of_stock") == ["B"]
    with refused("cannot_retry"):
        shop.client.retry("A")
    with refused("not_failed"):
        shop.client.dismiss_order("B")
    assert (shop.money("A"), shop.stock()) == (("0.00", "0.00"), (2, 1))


def test_lines_that_need_no_catalog_entry_or_no_shipping(shop):
    shop.stock_up(MUG=5, TICKET=2)
    engraving = {
        "name": "Engraving",
        "quantity": 1,
        "unit_price": 4,
        "custom": True,
        "ships": False,
    }
    ticket = {"sku": "TICKET", "quantity": 2, "ships": False}
    shop.buy("A", [*lines(MUG=2), engraving]).expect(waiting_on="shipment")
    assert shop.client.ship("A", id="1", lines=lines(MUG=1))["lines"] == lines(MUG=1)
    last = shop.client.ship("A", id="2", lines=lines(MUG=1))
    assert last["lines"] == lines(MUG=1, **{"CUSTOM-1": 1})
    shop.order("A").expect("confirmation")
    assert shop.client.take_return("A", id="all", restock=True)["amount"] == "24.00"
    shop.buy("B", [ticket]).expect("confirmation")
    shop.buy("C", [ticket]).expect("failed")
    assert (shop.stock("MUG"), shop.stock("TICKET")) == ((5, 0), (0, 0))
