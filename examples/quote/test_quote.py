from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest

from phaseboard.testing import TestBoard, crash_at_every_step

from .agent import quoter
from .warehouse import ZONE, Order, Stock, Warehouse, price_and_date
from .workflow import Request, quote_app

MONDAY = datetime(2027, 3, 1, 10, tzinfo=ZONE)
BOLT = Stock(sku="BOLT", available=800, lead_days=5, unit_price=Decimal("2.40"))
MOTOR = Stock(sku="MOTOR", available=800, lead_days=10, unit_price=Decimal("48.00"))


def desk(path, *, stale=False, typo=False):
    """The one configuration, with an agent that may suffer either fault."""
    warehouse = Warehouse(path, BOLT, MOTOR)

    def draft(units, stock, now):
        if stale and stock.available == 800:
            warehouse.recount(stock.sku, 300)  # somebody else buys, just after the agent looked
        return price_and_date(50 if typo else units, stock, now)

    app = quote_app(lambda _: warehouse)
    app.agent("quoting", name="quoter")(quoter(draft))
    return app


@pytest.mark.parametrize(
    ("sku", "faults", "refusals", "asked", "total", "day", "seen"),
    [
        ("BOLT", {}, [], False, 1200, 3, 800),
        ("BOLT", {"stale": True}, ["stale"], False, 1200, 10, 300),
        ("BOLT", {"typo": True}, ["mismatch"], False, 1200, 3, 800),
        ("MOTOR", {}, [], True, 24000, 3, 800),
        ("MOTOR", {"stale": True, "typo": True}, ["stale", "mismatch"], True, 24000, 17, 300),
    ],
    ids=["all is well", "stale stock", "50 for 500", "beyond authority", "all three at once"],
)
def test_only_the_right_order_is_written(tmp_path, sku, faults, refusals, asked, total, day, seen):
    right = Order(sku=sku, units=500, total=total, delivery=date(2027, 3, day), stock_seen=seen)
    with TestBoard(desk(tmp_path / "quote.db", **faults), now=MONDAY) as board:
        case = board.run(Request(sku=sku, units=500))
        if asked:
            assert board.use(Warehouse).orders() == {}
            assert Order(**case.approval["arguments"]) == right
            case.approve()

        case.expect("ordered")
        assert board.use(Warehouse).orders() == {"1/1": right}
        assert case.result(Order, "confirming") == right
        assert [event["code"] for event in case.events("refusal")] == refusals
        assert len(case.events("approval_requested")) == asked


def test_an_approval_given_after_the_cutoff_is_asked_again_with_the_new_date(tmp_path):
    with TestBoard(desk(tmp_path / "quote.db"), now=MONDAY) as board:
        case = board.run(Request(sku="MOTOR", units=500))
        board.advance(hours=6)
        assert case.approve().approval["arguments"]["delivery"] == "2027-03-04"
        case.reject(note="Too late").expect("declined", reason="rejected")
        assert board.use(Warehouse).orders() == {}


def test_cancelling_a_written_order_frees_its_stock(tmp_path):
    with TestBoard(desk(tmp_path / "quote.db"), now=MONDAY) as board:
        case = board.submit(Request(sku="BOLT", units=500))
        board.step("quoter")
        assert board.use(Warehouse).stock("BOLT").available == 300
        case.cancel().expect("declined", reason="cancelled")
        assert board.use(Warehouse).stock("BOLT").available == 800


def test_an_agent_that_only_claims_to_have_ordered_is_found_out(tmp_path):
    app = quote_app(lambda _: Warehouse(tmp_path / "quote.db", BOLT))
    app.agent("quoting", name="quoter")(lambda case, _: price_and_date(500, BOLT, case.now))
    with TestBoard(app) as board:
        board.run(Request(sku="BOLT", units=500)).expect("declined", reason="no_order")


def test_after_any_crash_the_order_is_written_once_and_needs_nobody(tmp_path_factory):
    def new_desk():
        return desk(tmp_path_factory.mktemp("q") / "quote.db")

    def scenario(board):
        board.run(Request(sku="BOLT", units=500)).expect("ordered")
        assert board.use(Warehouse).stock("BOLT").available == 300

    steps = crash_at_every_step(new_desk, scenario, now=MONDAY)

    # An hour later the gates would refuse a second try, so only the lookup knows of the order.
    written = steps.index("after write_order runs for 1")
    with TestBoard(new_desk(), now=MONDAY, crash_at=written, down_for=timedelta(hours=1)) as board:
        scenario(board)
        calls = board.case("1").events("tool_call")
        assert [call["tool"] for call in calls if call.get("found_by")] == ["write_order"]


@pytest.mark.parametrize(
    ("now", "day"),
    [("05T14:59", 9), ("05T15:00", 10), ("06T09:00", 10), ("07T20:00", 10)],
    ids=["Friday", "Friday at the cut-off", "Saturday", "Sunday night"],
)
def test_dates_count_working_days_from_the_cutoff(now, day):
    moment = datetime.fromisoformat(f"2027-03-{now}Z")
    assert price_and_date(1, BOLT, moment).delivery == date(2027, 3, day)
