from decimal import Decimal

from phaseboard.agents.worker import Worker
from phaseboard.client import Client
from phaseboard.contracts.errors import Outage, Refused
from phaseboard.ext.cases import Caller
from phaseboard.shop.books.reconcile import reconcile
from phaseboard.shop.payment.providers.provider import Provider
from phaseboard.shop.payment.providers.sandbox import Sandbox
from phaseboard.shop.refunds.operations import take_return
from phaseboard.shop.refunds.requests import Return
from phaseboard.testing import crash_at_every_step
from tests.support import shops
from tests.support.promises import check_board
from tests.support.served_shop import at_once, lines, refused

AGENTS = ("validation", "inventory", "payment", "fulfillment")


def test_refunds_by_line_add_up_to_a_discounted_charge(shop):
    shop.stock_up(MUG=1, CAP=1, PEN=1)
    shop.sell("A", lines(MUG=1, CAP=1, PEN=1), discount="10.00")
    each = [
        shop.client.refund("A", id=sku, lines=lines(**{sku: 1})) for sku in ("MUG", "CAP", "PEN")
    ]
    assert [credit["amount"] for credit in each] == ["6.66", "6.67", "6.67"]
    assert shop.money("A") == ("20.00", "20.00")
    with refused("beyond_order"):
        shop.client.refund("A", id="again", lines=lines(MUG=1))


def test_each_currency_keeps_its_own_decimals(open_shop):
    shop = open_shop(approval_limits="JPY=9999,KWD=99,UGX=99999,USD=99")
    shop.stock_up(TEA=9)
    for currency, price, back, money in [
        ("JPY", "750", "500", ("1500", "500")),
        ("KWD", "6.1725", "0.005", ("12.345", "0.005")),
        ("UGX", "12500", "1", ("25000", "1")),
    ]:
        shop.sell(currency, [{"sku": "TEA", "quantity": 2, "unit_price": price}], currency=currency)
        shop.client.refund(currency, back, id="1")
        assert shop.money(currency) == money
    with refused("too_many_decimals"):
        shop.client.refund("JPY", "0.5", id="2")


def test_a_total_is_never_negative_and_included_tax_is_not_added(shop):
    shop.stock_up(price="15.00", MUG=9)
    goods = [{"sku": "MUG", "quantity": 1, "unit_price": "15.00"}]
    with refused("discount_too_large"):
        shop.place("A", goods, discount="25.00", shipping="4.00")
    with refused("invalid_request"):
        shop.place("A", goods, total="-6.00")
    shop.sell("A", lines(MUG=4), tax="10.00", taxes_included=True, total="60.00")
    assert shop.client.refund("A", id="1", lines=lines(MUG=1))["amount"] == "15.00"
    assert shop.money("A") == ("60.00", "15.00")


def test_refunds_at_the_same_moment_never_exceed_the_payment(shop_on_each_database):
    shop = shop_on_each_database
    shop.stock_up(MUG=9)
    shop.sell("A", lines(MUG=4))
    outcomes = at_once(*(lambda id=id: shop.client.refund("A", 15, id=id) for id in "aabbccdd"))
    taken = sorted(each["id"] for each in outcomes if each != "beyond_payment")
    assert (len(taken), len(set(taken)), shop.money("A")) == (4, 2, ("40.00", "30.00"))
    with refused("id_taken"):
        shop.client.refund("A", 5, id=taken[0])


def test_only_what_was_paid_or_invoiced_can_be_refunded(shop):
    shop.stock_up(MUG=9)
    shop.buy("declined", lines(MUG=1), payment={"method": "card", "token": "declined"})
    with refused("nothing_paid"):
        shop.client.refund("declined", 1, id="1")
    shop.sell("A", lines(MUG=2), "invoice")
    for amount in (0, -1, None):
        with refused("invalid_request"):
            shop.client.refund("A", amount, id="1")
    shop.credit(shop.client.refund("A", "5.00", id="1")).expect("credited")
    money = shop.detail("A")["money"]
    assert (money["credited"], money["refundable"]) == ("5.00", "15.00")
    assert shop.money("A") == ("0.00", "0.00")


def test_small_refunds_do_not_slip_under_the_approval_limit(shop):
    shop.stock_up(MUG=90)
    shop.buy("A", lines(MUG=90)).approve()
    shop.credit(shop.client.refund("A", 400, id="1")).expect("credited")
    second = shop.credit(shop.client.refund("A", 400, id="2")).expect(waiting_on="approval")
    with refused("mismatch"):
        second.approve(edit={"amount_minor": 50_000})
    second.reject().expect("withdrawn")
    with refused("cannot_retry"):
        shop.client.retry(second.id, workflow=second.workflow)
    shop.credit(shop.client.refund("A", 450, id="3")).approve().expect("credited")
    waiting = shop.credit(shop.client.refund("A", 50, id="4"))
    shop.order("A").cancel()
    assert (waiting.phase, shop.board.approvals()) == ("withdrawn", [])
    assert shop.money("A") == ("900.00", "900.00")


def test_the_routes_of_any_workflow_and_the_warehouse_give_no_money_away(shop):
    shop.stock_up(MUG=9)
    shop.sell("A", lines(MUG=2))
    credit = shop.client.refund("A", 5, id="1")
    given = shop.client.case("order_refund", credit["case_id"])["input"]
    for workflow in ("order_refund", "order_return", "order_rest"):
        with refused("use_order_route"):
            shop.client.submit_case(workflow, "A/2", given)
        assert shop.client.submit_cases(workflow, {"A/2": given})[0]["outcome"] == "invalid"
    shop.client.cancel(credit["case_id"], workflow="order_refund")
    with Client(shop.client.url, shop.client.create_token("dock", "warehouse")) as dock:
        with refused("forbidden"):
            dock.take_return("A", id="2")
        dock.take_return("A", id="2", refund=False, restock=True)
    assert (shop.money("A"), shop.stock()) == (("20.00", "0.00"), (9, 0))


def test_a_cancel_lets_a_refund_in_flight_land_and_gives_back_the_rest(
    shop_on_each_database, monkeypatch
):
    shop, real = shop_on_each_database, Sandbox.refund

    async def unanswered(*call):
        await real(*call)
        raise Outage("provider_down", "No answer.")

    shop.stock_up(MUG=9)
    order = shop.buy("A", lines(MUG=4))
    monkeypatch.setattr(Sandbox, "refund", unanswered)
    refund = shop.credit(shop.client.refund("A", 15, id="1"))
    with refused("already_paying"):
        refund.cancel()
    order.cancel().expect("payment_reversal", waiting_on="payment")
    with refused("cancelled"):
        shop.client.refund("A", 1, id="2")
    assert shop.client.reconcile() == []
    monkeypatch.setattr(Sandbox, "refund", real)
    for _ in range(2):
        shop.board.advance(minutes=1)
    assert (refund.phase, order.phase) == ("credited", "cancelled")
    assert shop.money("A") == ("40.00", "40.00")


def test_a_refund_that_the_provider_refuses_goes_to_a_person(shop, monkeypatch):
    async def refuse(*_):
        raise Refused("refund_refused", "The charge is disputed.")

    shop.stock_up(MUG=9)
    shop.sell("A", lines(MUG=4))
    monkeypatch.setattr(shop.board.use(Provider), "refund", refuse)
    refund = shop.credit(shop.client.refund("A", 15, id="1"))
    refund.expect(status="parked", reason="refund_refused").cancel().expect("withdrawn")
    assert shop.detail("A")["money"]["refundable"] == "40.00"


def test_returns_are_refunded_once_and_restocked_only_if_asked(shop_on_each_database):
    shop = shop_on_each_database
    shop.stock_up(MUG=9)
    shop.buy("A", lines(MUG=3), shipping="5.00", tax="1.00")
    with refused("beyond_order"):
        shop.client.take_return("A", id="early")
    shop.client.ship("A", id="1")
    assert shop.client.take_return("A", lines(MUG=1), id="broken")["amount"] == "10.33"
    assert shop.client.refund("A", id="late", lines=lines(MUG=1))["amount"] == "10.33"
    with refused("beyond_order"):
        shop.client.take_return("A", lines(MUG=3), id="too many")
    assert shop.client.take_return("A", id="rest", restock=True)["amount"] == "10.34"
    assert (shop.money("A"), shop.stock()) == (("36.00", "31.00"), (8, 0))


def test_the_unshipped_rest_is_refunded_and_freed_or_else_ships(shop_on_each_database):
    shop = shop_on_each_database
    shop.stock_up(MUG=90)
    order = shop.buy("A", lines(MUG=90)).approve()
    with refused("not_shipped"):
        shop.client.cancel_rest("A", id="1")
    shop.client.ship("A", id="1", lines=lines(MUG=10))
    rest = shop.credit(shop.client.cancel_rest("A", id="1")).expect(waiting_on="approval")
    with refused("on_hold"):
        shop.client.ship("A", id="2")
    with refused("rest_cancelling"):
        shop.client.release("A")
    with refused("nothing_left"):
        shop.client.cancel_rest("A", id="2")
    rest.reject()
    shop.client.ship("A", id="2", lines=lines(MUG=50))
    assert shop.client.cancel_rest("A", id="2")["amount"] == "300.00"
    assert (shop.stock(), order.phase) == ((30, 0), "confirmation")
    assert shop.money("A") == ("900.00", "300.00")


def test_a_return_restocks_and_refunds_once_wherever_its_agents_crash():
    def scenario(board):
        shops.stock_up(board)
        shops.buy(board, "A")
        worked = [board.wait(Worker(board.engine, name).step()) for name in AGENTS]
        assert worked == [1] * 4  # by agents that do not crash
        back = Return(id="1", restock=True)
        board.wait(take_return(board.engine, Caller("clerk", "submitter"), "A", back))
        board.settle()
        board.case("A/1", "order_return").expect("credited")
        assert (shops.stock(board), board.wait(reconcile(board.engine))) == ((10, 0), [])
        assert check_board(board)["refunded_charges"] == 1

    crash_at_every_step(shops.shop_app, scenario)


def test_a_line_gives_back_its_own_tax(shop):
    shop.stock_up("50.00", MUG=1, CAP=1)
    shop.sell("A", [{"sku": "MUG", "quantity": 1, "tax": 10}, *lines(CAP=1)])
    back = [shop.client.take_return("A", lines(**{sku: 1}), id=sku) for sku in ("CAP", "MUG")]
    assert [(each["amount"], each["tax"]) for each in back] == [
        ("50.00", "0.00"),
        ("60.00", "10.00"),
    ]


def test_goods_that_are_all_back_leave_no_net_or_tax(shop):
    shop.stock_up("100.00", MUG=1)
    shop.sell("A", lines(MUG=1), tax=20, shipping=10)
    shop.client.refund("A", 5, id="1")
    assert shop.client.take_return("A", id="2")["amount"] == "115.38"
    rows = shop.export("payments")
    left = [sum(Decimal(row[name]) for row in rows) for name in ("net", "tax", "shipping")]
    assert left == [0, 0, Decimal("9.62")]


def test_a_credit_can_name_a_line_or_a_charge(shop, shop_command):
    shop.stock_up(TEE=9)
    two = [{"sku": "TEE", "quantity": 2, "unit_price": price} for price in (10, 20)]
    shop.sell("A", two, shipping=5, charges=[{"kind": "tip", "amount": 3}])
    dear = [{"sku": "TEE", "quantity": 1, "line": 2}]
    assert shop.client.take_return("A", dear, id="1")["amount"] == "20.00"
    assert shop.client.refund("A", 2, id="2", charges=["shipping"])["amount"] == "2.00"
    for more in (
        {"charges": ["duty"]},
        {"charges": ["shipping"], "amount": 4},
        {"lines": [dear[0] | {"line": 3}]},
        {"lines": [dear[0] | {"quantity": 2}]},
    ):
        with refused("beyond_order"):
            shop.client.refund("A", id="3", **more)
    said = shop_command("refund", "A", "--charge", "shipping", "--charge", "tip", "--id", "3").out
    assert "6.00 USD" in said
    assert shop.client.take_return("A", id="4")["amount"] == "40.00"
    assert shop.money("A") == ("68.00", "68.00")
