import json
from decimal import Decimal

import pytest

from phaseboard.agents.worker import Worker
from phaseboard.ext.cases import Caller
from phaseboard.shop.revisions.drafting import Revision
from phaseboard.shop.revisions.operations import revise_order
from phaseboard.testing import crash_at_every_step
from tests.support import shops
from tests.support.audits import sql
from tests.support.promises import check_board
from tests.support.served_shop import ADDRESS, at_once, lines, refused
from tests.support.system import System

AGENTS = ("validation", "inventory", "payment", "fulfillment")
NEW_CARD = {"method": "card", "token": "ok"}


def at(price, **units):
    return [line | {"unit_price": price} for line in lines(**units)]


def booked(shop, *columns):
    rows = shop.export("payments")
    return [tuple(row[name] for name in ("order_id", "kind", *columns)) for row in rows]


def test_a_revision_takes_over_the_stock_the_address_and_the_payment(open_shop, database_url):
    shop = open_shop(database_url, short_stock="wait")
    shop.stock_up(MUG=3, CAP=1)
    agreed = [{"sku": "MUG", "quantity": 3, "unit_price": "8.00", "discount": "3.00"}]
    shop.buy("A", agreed, shipping="4.00")
    rival = shop.buy("B", lines(MUG=3)).expect(waiting_on="stock")
    shop.client.correct_address("A", ADDRESS)
    with refused("token_needed"):
        shop.client.revise("A", lines(MUG=2, CAP=1), id="A2")
    for _ in range(2):
        shop.client.revise("A", lines(MUG=2, CAP=1), id="A2", payment=NEW_CARD)
        shop.board.settle()
    old, new = shop.detail("A"), shop.detail("A2")
    assert (old["current_phase"], old["replaced_by"], new["replaces"]) == ("cancelled", "A2", "A")
    assert (shop.money("A"), shop.money("A2")) == (("0.00", "0.00"), ("28.00", "0.00"))
    assert (new["waiting_on"], new["ship_to"], rival.waiting_on) == ("shipment", ADDRESS, "stock")
    with refused("cancelled"):
        shop.client.revise("A", lines(MUG=1), id="A3")
    with refused("id_taken"):
        shop.client.revise("A", lines(MUG=1), id="A2")
    shop.client.refund("A2", 5, id="over both charges")
    assert shop.money("A2") == ("28.00", "5.00")
    shop.client.cancel("A2")
    assert (shop.money("A2"), rival.waiting_on) == (("28.00", "28.00"), "shipment")


def test_the_catalogs_old_price_is_kept(shop):
    shop.stock_up("12.50", MUG=9, PEN=9)
    shop.buy("A", [*lines(MUG=4), *at("3.33", PEN=1)])
    shop.client.put_product("MUG", name="Mug", price="15.00", currency="USD")
    shop.client.revise("A", lines(MUG=4), id="A2")
    assert (shop.detail("A2")["total"], shop.money("A2")) == ("50.00", ("53.33", "3.33"))


def test_earlier_credits_are_kept(shop):
    shop.stock_up(MUG=10)
    shop.buy("A", lines(MUG=10), "prepaid")
    shop.credit(shop.client.refund("A", 30, id="goodwill"))
    plan = shop.client.preview_revision("A", lines(MUG=9), id="A2")
    assert [plan[name] for name in ("was", "total", "credited", "difference")] == [
        *("100.00", "90.00", "30.00", "-10.00")
    ]
    assert shop.detail("A")["replaced_by"] is None
    shop.client.revise("A", lines(MUG=9), id="A2")
    assert shop.detail("A2")["money"]["refundable"] == "60.00"
    for id, amount, code in ("A2", "60.01", "beyond_payment"), ("A", 1, "cancelled"):
        with refused(code):
            shop.client.refund(id, amount, id="more")
    shop.client.refund("A2", 60, id="all")
    assert [credit["amount"] for credit in shop.detail("A2")["credits"]].count("60.00") == 1
    assert booked(shop, "total") == [
        ("A", "sale", "100.00"),
        ("A", "refund", "-30.00"),
        ("A", "revision", "-10.00"),
        ("A", "revised", "-60.00"),
        ("A2", "sale", "90.00"),
        ("A2", "carried", "-30.00"),
        ("A2", "refund", "-60.00"),
    ]


def test_what_was_refunded_by_name_is_not_paid_for_again_when_it_is_dropped(shop):
    shop.stock_up(MUG=9, CAP=9)
    shop.buy("A", lines(MUG=3, CAP=2), shipping=5)
    shop.credit(shop.client.refund("A", id="1", lines=lines(MUG=1, CAP=1), charges=["shipping"]))
    plan = shop.client.preview_revision("A", lines(MUG=2, CAP=2), id="A2", shipping=0)
    assert (plan["total"], plan["credited"], plan["difference"]) == ("40.00", "10.00", "0.00")
    shop.client.revise("A", lines(MUG=2, CAP=2), id="A2", shipping=0)
    shop.board.settle()
    with refused("beyond_order"):
        shop.client.refund("A2", id="2", lines=lines(CAP=2))


@pytest.mark.parametrize(
    ("sold", "wanted", "changes", "sums"),
    [
        ({"discount": "19.20"}, lines(MUG=1), {}, ("9.60", "0.00", "38.40")),
        ({"discount": "19.20"}, lines(MUG=3), {}, ("19.20", "0.00", "124.80")),
        ({"discount": "19.20"}, lines(MUG=1), {"discount": 1}, ("1.00", "0.00", "47.00")),
        ({"discount": 16, "tax": 16}, lines(MUG=1), {}, ("8.00", "8.00", "48.00")),
        ({"tax": 16, "taxes_included": True}, lines(MUG=3), {}, ("0.00", "24.00", "144.00")),
        ({"tax": "9.60"}, at(10, MUG=2), {}, ("0.00", "2.00", "22.00")),
        ({"tax": "9.60"}, lines(MUG=1), {"tax": 5}, ("0.00", "5.00", "53.00")),
        ({"tax": "9.60"}, lines(MUG=1, CAP=1), {"tax": 6}, ("0.00", "6.00", "102.00")),
        ({}, lines(MUG=1), {"tax": 5, "shipping": 2}, ("0.00", "5.00", "55.00")),
        (
            {"charges": [{"kind": "shipping", "amount": 10, "tax": 2}]},
            lines(MUG=2),
            {"shipping": 5},
            ("0.00", "1.00", "102.00"),
        ),
    ],
)
def test_each_line_keeps_its_share_of_discount_and_tax(shop, sold, wanted, changes, sums):
    shop.stock_up("48.00", MUG=9, CAP=9)
    shop.buy("A", lines(MUG=2), "invoice", **sold)
    plan = shop.client.preview_revision("A", wanted, id="A2", **changes)
    shop.client.revise("A", wanted, id="A2", **changes)
    for shown in plan, shop.detail("A2")["money"]:
        assert (shown["discount"], shown["tax"], shown["total"]) == sums
    assert [(each["id"], each["owed"]) for each in shop.client.receivables()] == [("A2", sums[2])]


def test_lines_of_one_sku_are_told_apart(shop):
    shop.stock_up(TEE=9)
    sizes = [
        {"sku": "TEE", "quantity": 1, "unit_price": price, "options": {"Size": size}, "tax": tax}
        for size, price, tax in (("S", 10, 0), ("L", 20, 4))
    ]
    shop.buy("A", sizes, "invoice")
    with refused("price_needed"):
        shop.client.revise("A", lines(TEE=1), id="A2")
    assert (
        shop.client.preview_revision("A", lines(TEE=1) + lines(TEE=2), id="A2")["total"] == "58.00"
    )
    shop.client.revise("A", [{"sku": "TEE", "quantity": 2, "line": 2}], id="A2")
    [kept] = shop.detail("A2")["lines"]
    assert (kept["options"], kept["amount"], kept["tax"]) == ({"Size": "L"}, "40.00", "8.00")


def test_a_revision_that_cannot_be_served_leaves_the_order_alone(shop):
    shop.stock_up(MUG=3, CAP=1)
    order = shop.buy("A", lines(MUG=2), "invoice", tax="4.00")
    shop.buy("failed", lines(MUG=9)).expect("failed")
    for code, wanted, more in [
        ("tax_needed", lines(MUG=1, CAP=1), {}),
        ("out_of_stock", lines(MUG=4), {}),
        ("unknown_sku", lines(CUP=1), {"tax": "2.00"}),
        ("id_taken", lines(MUG=1), {"id": "failed"}),
        ("invalid_order", lines(MUG=1), {"total": "11.00"}),
    ]:
        for ask in shop.client.preview_revision, shop.client.revise:
            with refused(code):
                ask("A", wanted, **{"id": "A2"} | more)
    for smuggled in {"replaces": "A"}, {"difference": 0}:
        with refused("use_revisions"):
            shop.place("A2", lines(MUG=1), **smuggled)
    assert (shop.stock(), order.waiting_on) == ((3, 2), "shipment")
    shop.client.revise("failed", lines(MUG=1), id="less")
    shop.order("failed").expect("cancelled")
    assert (shop.stock(), shop.money("less")) == ((3, 3), ("10.00", "0.00"))


def test_the_old_order_stands_if_the_difference_is_declined(shop):
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=2))
    shop.client.revise("A", lines(MUG=5), id="A2", payment={"method": "card", "token": "declined"})
    shop.order("A2").expect("failed").retry().expect("cancelled")
    old = shop.detail("A")
    assert (old["waiting_on"], old["holds"], old["replaced_by"]) == ("shipment", [], None)
    assert (shop.stock(), shop.money("A"), shop.money("A2")[0]) == (
        (5, 2),
        ("20.00", "0.00"),
        "0.00",
    )
    assert booked(shop) == [("A", "sale")]


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_large_difference_waits_for_a_person_whichever_way_it_goes(shop, decision):
    shop.stock_up(MUG=200)
    shop.buy("up", lines(MUG=49))
    shop.buy("down", lines(MUG=60))
    shop.client.decide(shop.client.approvals()[0]["id"], "approve")
    shop.board.settle()
    shop.client.revise("up", lines(MUG=51), id="up2", payment=NEW_CARD)
    shop.client.revise("down", lines(MUG=1), id="down2")
    shop.order("down2").expect(waiting_on="credit")
    assert shop.stock() == (200, 111)
    for id in "up", "down":
        with refused("on_hold"):
            shop.client.ship(id, id="1")
        with refused("revising"):
            shop.client.refund(id, 1, id="1")
        with refused("revising"):
            shop.client.revise(id, lines(MUG=2), id="again")
    for approval in shop.client.approvals():
        shop.client.decide(approval["id"], decision)
    standing = {"up2": ("510.00", "0.00"), "down2": ("600.00", "590.00")}
    if decision == "reject":
        standing = {"up": ("490.00", "0.00"), "down": ("600.00", "0.00")}
    assert {id: shop.money(id) for id in standing} == standing
    assert {pick["id"]: pick["holds"] for pick in shop.client.picks()} == {
        id: [] for id in standing
    }


@pytest.mark.parametrize("cancelled", ["A", "A2"])
def test_cancelling_either_order_of_a_revision_under_way_cancels_both(shop, cancelled):
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=3))
    shop.client.revise("A", lines(MUG=1), id="A2")
    shop.client.cancel(cancelled)
    assert [shop.order(id).phase for id in ("A", "A2")] == ["cancelled"] * 2
    assert (shop.stock(), shop.money("A")) == ((5, 0), ("30.00", "30.00"))


def test_releasing_the_old_order_calls_its_revision_off(shop):
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=2), "prepaid")
    shop.client.revise("A", lines(MUG=3), id="A2")
    shop.order("A2").expect(waiting_on="payment")
    shop.client.release("A")
    shop.order("A2").expect("cancelled")
    shop.client.ship("A", id="1")
    assert (shop.stock(), booked(shop, "total")) == ((3, 0), [("A", "sale", "20.00")])


@pytest.mark.parametrize("short_stock", ["refuse", "wait"])
def test_a_paid_order_that_is_short_of_stock_gets_the_difference_back(open_shop, short_stock):
    shop = open_shop(short_stock=short_stock)
    shop.stock_up(MUG=3)
    shop.buy("A", lines(MUG=5), "prepaid").expect("inventory_check")
    shop.client.revise("A", lines(MUG=3), id="A2")
    new = shop.detail("A2")
    assert (new["waiting_on"], [credit["amount"] for credit in new["credits"]]) == (
        "shipment",
        ["20.00"],
    )
    assert sum(Decimal(total) for *_, total in booked(shop, "total")) == 30

    shop.buy("typo", at(10, CUP=2), "prepaid").expect("validating")
    shop.client.receive(lines(MUG=3), id="1")
    shop.client.revise("typo", lines(MUG=3), id="typo2")
    shop.order("typo2").expect(waiting_on="payment").cancel()
    shop.order("typo").expect("cancelled")
    assert sum(Decimal(total) for *_, total in booked(shop, "total")) == 30


def test_another_method_of_payment_pays_anew(shop):
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=3))
    shop.credit(shop.client.refund("A", 4, id="goodwill"))
    shop.client.revise("A", lines(MUG=2), id="A2", payment={"method": "invoice"})
    assert (shop.money("A"), shop.detail("A2")["invoice"]["owed"]) == (("30.00", "30.00"), "16.00")


def test_a_saved_card_pays_the_difference(shop):
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=1), payment={"method": "card", "token": "cus_1/ok"})
    shop.client.revise("A", lines(MUG=3), id="A2")
    assert shop.money("A2") == ("30.00", "0.00")


def test_an_order_is_either_shipped_or_revised(shop_on_each_database):
    shop = shop_on_each_database
    shop.stock_up(MUG=50)
    for id in "ABCD":
        shop.buy(id, lines(MUG=2))
        outcomes = at_once(
            lambda id=id: shop.client.ship(id, id="1"),
            lambda id=id: shop.client.revise(id, lines(MUG=1), id=f"{id}2"),
            lambda id=id: shop.client.revise(id, lines(MUG=1), id=f"{id}3"),
        )
        assert sum(not isinstance(each, str) for each in outcomes) == 1, outcomes


def test_the_command_shows_the_new_total_first(shop, shop_command):
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=3))
    shown = shop_command("revise", "A", "MUG=1", "--dry-run").out
    assert shown == "The new total is 10.00 USD, and was 30.00. 20.00 goes back.\n"
    assert shop.detail("A")["replaced_by"] is None


@pytest.mark.parametrize("between", [1, 6, 8])
def test_revising_back_gives_the_discount_that_was_agreed(shop, between):
    shop.stock_up(MUG=9)
    shop.buy("A", lines(MUG=4), "invoice", discount="6.00")
    for old, new, units, total in ("A", "B", between, None), ("B", "C", 4, 34), ("C", "D", 2, 17):
        shop.client.revise(old, lines(MUG=units), id=new, total=total)
        shop.board.settle()
    assert shop.detail("D")["invoice"]["owed"] == "17.00"


def test_what_belongs_on_a_gift_card_is_said(shop, shop_command):
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=5), payment=NEW_CARD | {"gift_card": "30.00"})
    said = shop_command("revise", "A", "MUG=2", "--id", "B", "--dry-run").out
    assert "30.00 goes back. 10.00 belongs on the customer's gift card." in said
    shop.client.revise("A", lines(MUG=2), id="B")
    shop.board.settle()
    assert "20.00 belongs on the customer's gift card." in shop_command("cancel", "B").out
    shop.board.settle()
    assert [shop.detail(id)["money"]["gift_card_back"] for id in "AB"] == ["10.00", "20.00"]
    assert "20.00 paid, 20.00 for you to put back" in shop_command("show", "B").out


def test_the_command_waits_for_the_credit_whatever_the_id(tmp_path, shop_command, monkeypatch):
    with System(tmp_path, payments="sandbox").up() as system:
        monkeypatch.setenv("PHASEBOARD_DATA", str(system.data))
        mug = {"sku": "MUG", "name": "Mug", "price": 10, "currency": "USD", "on_hand": 5}
        system.client.put_products([mug])
        order = {"id": "#1", "currency": "USD", "lines": lines(MUG=3), "payment": NEW_CARD}
        system.client.submit_order(order, wait=30)
        assert shop_command("revise", "#1", "MUG=1").out.endswith("#1-r replaces #1.\n")


def test_the_command_finds_a_free_id_after_a_revision_that_failed(shop, shop_command):
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=1))
    shop.client.revise("A", lines(MUG=2), id="A-r", payment=NEW_CARD | {"token": "declined"})
    shop.board.settle()
    assert "10.00 is due" in shop_command("revise", "A", "MUG=2", "--token", "ok", "--dry-run").out


@pytest.mark.parametrize(("units", "money"), [(1, (2500, 1250)), (3, (3750, 0))])
def test_only_the_difference_moves_wherever_the_agents_crash(units, money):
    def scenario(board):
        shops.stock_up(board)
        shops.buy(board, "A")
        worked = [board.wait(Worker(board.engine, name).step()) for name in AGENTS]
        assert worked == [1] * 4  # by agents that do not crash
        revision = Revision(id="A2", lines=lines(MUG=units), payment=NEW_CARD)
        board.wait(revise_order(board.engine, Caller("clerk", "submitter"), "A", revision))
        board.settle()
        board.case("A", "order").expect("cancelled")
        board.case("A2", "order").expect(waiting_on="shipment")
        taken = sql(
            board, "SELECT amount_minor, refunds FROM sandbox_payments WHERE state = 'succeeded'"
        )
        refunded = sum(sum(json.loads(refunds).values()) for _, refunds in taken)
        assert (sum(amount for amount, _ in taken), refunded) == money
        assert shops.stock(board) == (10, units)
        check_board(board)

    crash_at_every_step(lambda: shops.shop_app(shipping="warehouse"), scenario)


@pytest.mark.parametrize(("kept", "difference"), [(1, "0.00"), (2, "-10.00")])
def test_a_credit_stays_with_its_own_line_of_a_sku(shop, kept, difference):
    shop.stock_up(TEE=9)
    shop.buy("A", at(10, TEE=1) + at(30, TEE=1))
    shop.credit(shop.client.refund("A", id="1", lines=[{"sku": "TEE", "quantity": 1, "line": 2}]))
    wanted = [{"sku": "TEE", "quantity": 1, "line": kept}]
    assert shop.client.preview_revision("A", wanted, id="A2")["difference"] == difference
    shop.client.revise("A", wanted, id="A2")
    assert shop.detail("A2")["money"]["refundable"] == ("10.00" if kept == 1 else "0.00")


def test_what_changes_before_a_revision_is_checked_strands_nothing(shop):
    shop.stock_up(MUG=9, CAP=1)
    for id in "AB":
        shop.buy(id, lines(MUG=1), "invoice", customer={"id": id})
    shop.client.revise("A", lines(MUG=1, CAP=1), id="A2")
    shop.client.revise("B", lines(MUG=8), id="B2")
    shop.client.put_product("CAP", name="Cap", price="99.00", currency="USD")
    shop.client.put_customer("B", blocked=True)
    assert shop.detail("A2")["total"] == "20.00"
    assert "Release order B" in shop.order("B2").expect(status="parked").reason.message
    shop.client.release("B")
    shop.order("B2").expect("cancelled")
    shop.buy("C", lines(MUG=7)).expect(waiting_on="shipment")


def test_a_sale_that_was_booked_early_is_reversed_if_another_method_pays(open_shop):
    shop = open_shop(short_stock="wait")
    shop.stock_up(MUG=3)
    shop.buy("A", lines(MUG=5), "prepaid")
    shop.client.revise("A", lines(MUG=3), id="A2", payment={"method": "invoice"})
    assert sum(Decimal(total) for *_, total in booked(shop, "total")) == 30


@pytest.mark.parametrize("corrected", ["A", "A2"])
@pytest.mark.parametrize("stands", ["A", "A2"])
def test_news_during_a_revision_reaches_whichever_order_stands(shop, corrected, stands):
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=1), "prepaid")
    shop.client.revise("A", lines(MUG=2), id="A2")
    shop.order("A2").expect(waiting_on="payment")
    shop.client.correct_address(corrected, ADDRESS)
    shop.client.report_orders([], source=True, changed=["A"])
    shop.client.mark_paid("A2") if stands == "A2" else shop.advance(days=15)
    shown = shop.detail(stands)
    assert (shown["current_phase"], shown["ship_to"]) == ("fulfillment", ADDRESS)
    [held] = shop.client.holds()
    assert (held["id"], [hold["code"] for hold in held["holds"]]) == (stands, ["changed_at_source"])


def test_the_same_id_with_other_figures_is_no_repeat(shop):
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=3), "invoice", shipping=5)
    tip = {"charges": [{"kind": "tip", "amount": 1}], "discount": 2}
    for old, new in ("A", "A2"), ("A2", "A3"):
        for _ in range(2):
            shop.client.revise(old, lines(MUG=3), id=new, **tip)
        assert shop.detail(new)["total"] == "34.00"
    for other in {"shipping": 0}, {"discount": 5}, {"tax": 1}, {"payment": NEW_CARD}:
        with refused("id_taken"):
            shop.client.revise("A", lines(MUG=3), id="A2", **tip | other)


def test_erasing_an_order_erases_its_revisions(shop):
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=3), customer={"name": "Quill"}, ship_to=ADDRESS, note="Quill")
    shop.client.revise("A", lines(MUG=1), id="A2")
    shop.order("A2").cancel()
    shop.client.request("POST", "/v1/erasures", {"case": "order/A2"})
    assert "Quill" not in str([shop.detail("A"), shop.detail("A2"), shop.export("payments")])
