"""An operation refuses a caller by itself, whichever route or page would have called it."""

from phaseboard.ext.cases import Caller
from phaseboard.shop.fulfillment.operations import release_holds
from phaseboard.shop.refunds.operations import take_return
from phaseboard.shop.refunds.requests import Return
from tests.support.served_shop import lines, refused

DOCK, CLERK = Caller("dock", "warehouse"), Caller("clerk", "submitter")


def test_the_warehouse_takes_goods_back_but_refunds_nothing(shop):
    shop.stock_up(MUG=5)
    shop.sell("A", lines(MUG=2))
    wait, engine = shop.board.wait, shop.board.engine
    with refused("forbidden"):
        wait(take_return(engine, DOCK, "A", Return(id="1", restock=True)))
    wait(take_return(engine, DOCK, "A", Return(id="1", restock=True, refund=False)))
    assert (shop.stock(), shop.money("A")) == ((5, 0), ("20.00", "0.00"))


def test_the_warehouse_cannot_release_an_order_that_changed_at_its_source(shop):
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=2))
    shop.client.report_orders([], source=True, changed=["A"])
    wait, engine = shop.board.wait, shop.board.engine
    with refused("forbidden"):
        wait(release_holds(engine, DOCK, "A"))
    [released] = wait(release_holds(engine, CLERK, "A"))
    assert (released["code"], list(shop.client.holds())) == ("changed_at_source", [])
