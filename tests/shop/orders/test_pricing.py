import json
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from phaseboard.contracts.errors import Invalid
from phaseboard.shop.orders import money, rules
from phaseboard.shop.orders.model import Order, Product, explain
from phaseboard.shop.orders.parts import parts_of
from phaseboard.shop.orders.pricing import price

CATALOG = {
    sku: Product(sku=sku, name=sku, price=amount, currency="USD")
    for sku, amount in {"MUG": 10, "CAP": 10, "PEN": 10, "LAMP": 500}.items()
}
TEN_PERCENT = rules.VolumeDiscount.parse("10%>1000")
quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def line(sku="MUG", quantity=1, **rest):
    return {"sku": sku, "quantity": quantity, **rest}


def order(*lines, **rest):
    fields = {"id": "1", "currency": "USD", "payment": {"method": "invoice"}, **rest}
    return Order.model_validate({"lines": list(lines) or [line()], **fields})


def parts(bought):
    return parts_of(bought, price(bought, CATALOG))


def line_shares(bought):
    return [part.total_minor for part in parts(bought) if part.kind == "goods"]


@pytest.mark.parametrize(
    ("currency", "unit_price", "quantity", "minor", "shown"),
    [
        ("JPY", "750", 2, 1500, "1500"),
        ("KWD", "12.340", 1, 12340, "12.340"),
        ("KWD", "12.345", 1, 12345, "12.345"),
        ("UGX", "25000", 1, 25000, "25000"),
        ("HUF", "1990", 1, 199000, "1990.00"),
        ("GBP", "0.001", 5, 1, "0.01"),
        ("GBP", "0.001", 4, 0, "0.00"),
        ("USD", "1.005", 1, 101, "1.01"),
    ],
)
def test_each_currency_has_its_own_decimals(currency, unit_price, quantity, minor, shown):
    priced = price(order(line("MUG", quantity, unit_price=unit_price), currency=currency), CATALOG)
    assert priced.total_minor == minor
    assert money.format_minor(minor, currency) == shown


def test_an_order_discount_is_spread_without_losing_a_cent():
    priced = price(bought := order(line("MUG"), line("CAP"), line("PEN"), discount="10"), CATALOG)
    assert money.allocate(1000, priced.lines_minor) == [334, 333, 333]
    assert (priced.total_minor, line_shares(bought)) == (2000, [666, 667, 667])


def test_tax_included_in_the_prices_is_not_added_again():
    bought = order(line(unit_price=60), tax=10, shipping=0, total=60, taxes_included=True)
    priced = price(bought, CATALOG)
    assert (priced.total_minor, priced.tax_minor, line_shares(bought)) == (6000, 1000, [6000])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"discount": 25, "shipping": 4}, "discount of 25.00 is more than the goods"),
        ({"total": "-6.00"}, "total: must not be negative"),
        ({"total": 14}, "stated total is 14.00, but the order comes to 15.00"),
        ({"tax": 16, "taxes_included": True}, "cannot include 16.00 of tax"),
        ({"shipping": "0.005"}, "finer than USD"),
        ({"shipping": "NaN"}, "decimal number"),
        ({"shipping": True}, "decimal number"),
        ({"shipping": 0.1 + 0.2}, "at most 6 decimals"),
        ({"lines": [line(unit_price=123456789012.12345)]}, "send it as a string"),
        ({"lines": [line(unit_price=5, discount=6)]}, "more than the line's 5.00"),
        ({"lines": [line(quantity=10**9, unit_price=10**11)]}, "must come to less than"),
        ({"lines": [line(quantity=True)]}, "valid integer"),
        ({"lines": [line(quantity=1.5)]}, "valid integer"),
        ({"lines": [line(quantity=0)]}, "greater than 0"),
        ({"lines": [line()] * 20_001}, "at most 20000"),
        ({"lines": []}, "at least 1"),
        ({"id": ".."}, '".."'),
        ({"id": "a\nb"}, "control characters"),
        ({"id": "a\ud800"}, "unicode"),
        ({"id": 1.5}, "valid string"),
        ({"currency": "XAU"}, "ISO 4217"),
        ({"placed_at": "2026-01-01T10:00:00"}, "timezone"),
        ({"placed_at": "0001-01-01T00:00:00+05:00"}, "between the years"),
        ({"payment": {"method": "card"}}, "needs a token"),
        ({"payment": {"method": "invoice", "paid": False}}, "only a prepaid"),
        ({"replaces": 1}, "replace itself"),
        ({"lines": [line(unit_price=9, tax=2)], "tax": 3}, "lines and charges comes to 2.00"),
        ({"lines": [line(unit_price=9, tax_percent=20)]}, "never worked out"),
        ({"lines": [line(unit_price=9, tax=10)], "taxes_included": True}, "cannot include 10.00"),
        (
            {"lines": [line(unit_price=9, discount_share=2)], "discount": 1},
            "shares of it come to 2",
        ),
        ({"lines": [{"quantity": 1, "unit_price": 1, "name": "Mug"}]}, "sku: Field required"),
        ({"lines": [line(custom=True)]}, "custom line needs a unit_price"),
        ({"charges": [{"kind": "tip", "amount": -1}]}, "only a rounding"),
        ({"charges": [{"kind": "rounding", "amount": "-16"}]}, "more than the rest"),
        ({"charges": [{"kind": "fee", "amount": 1, "discount": 2}]}, "charge's 1.00"),
        ({"charges": [{"kind": "tip", "amount": 2}], "total": 15}, "tip 2.00"),
        ({"payment": {"method": "invoice", "gift_card": 16}}, "gift card pays 16"),
        ({"payment": {"method": "prepaid", "terms_days": 30}}, "only an invoice"),
        ({"note": "a\x1b[2J"}, "control characters"),
        ({"totl": 15}, "totl"),
    ],
)
def test_a_malformed_order_is_refused_with_its_cause(fields, cause):
    with pytest.raises(ValidationError) as refusal:
        order(line(unit_price=15), **fields)
    assert cause in explain(refusal.value)


@pytest.mark.parametrize(
    ("first", "second", "fields", "taxes"),
    [
        ({"tax": 2}, {}, {}, [200, 0, 0]),
        ({"tax": 0}, {}, {"tax": 3}, [0, 300, 0]),
        ({"tax": 2}, {"tax": 0}, {"tax": 3}, [200, 0, 100]),
        ({}, {}, {"tax": 3}, [150, 150, 0]),
        ({"tax_percent": 20}, {"tax_percent": 5}, {"tax": "2.50"}, [200, 50, 0]),
        ({"tax_percent": 0}, {}, {"tax": 1}, [0, 100, 0]),
        (
            {"tax_percent": 25},
            {"tax_percent": 100},
            {"tax": 7, "taxes_included": True},
            [200, 500, 0],
        ),
    ],
)
def test_stated_tax_is_kept_and_only_the_rest_is_spread(first, second, fields, taxes):
    bought = order(line("MUG", **first), line("CAP", **second), shipping=5, **fields)
    assert [part.tax_minor for part in parts(bought)] == taxes


def test_a_volume_discount_is_borne_by_the_lines_that_earned_it():
    bought = order(line("LAMP", 4), line("MUG", unit_price=100))
    shares = parts_of(bought, price(bought, CATALOG, TEN_PERCENT))
    assert [(part.net_minor, part.discount_minor) for part in shares] == [
        (180000, 20000),
        (10000, 0),
    ]


def test_a_card_number_is_refused_and_not_repeated():
    with pytest.raises(ValidationError, match="card number") as refusal:
        order(payment={"method": "card", "token": "4242 4242 4242 4242"})
    assert "4242" not in str(refusal.value) + explain(refusal.value)


def test_equal_content_is_equal_text():
    spellings = [
        order(line("MUG", 2, unit_price="12.5"), placed_at="2026-01-10T02:30:00Z"),
        order(line(" mug", 2.0, unit_price=12.5), placed_at="2026-01-09T21:30:00-05:00", id=1),
        order(
            line("MUG", 2, unit_price="12.500", discount=0, name=""),
            placed_at="2026-01-10T02:30:00+00:00",
            currency="usd",
            customer={},
            tax="0.00",
        ),
    ]
    (text,) = {each.model_dump_json(exclude_defaults=True) for each in spellings}
    assert json.loads(text)["lines"] == [{"sku": "MUG", "quantity": 2, "unit_price": "12.5"}]


@pytest.mark.parametrize(
    ("bought", "code"),
    [
        (order(line("HAT", unit_price=1)), "unknown_sku"),
        (order(currency="EUR"), "currency_mismatch"),
        (order(total=11), "total_mismatch"),
        (order(discount=11), "discount_too_large"),
    ],
)
def test_pricing_refuses_what_only_the_catalog_shows(bought, code):
    with pytest.raises(Invalid) as refusal:
        price(bought, CATALOG)
    assert refusal.value.code == code


@pytest.mark.parametrize(
    ("lines", "off"),
    [
        ([line("LAMP", 2)], 0),
        ([line("LAMP", 2), line("MUG")], 10100),
        ([line("LAMP", 3, unit_price=500)], 0),
        ([line("LAMP", 3), line("MUG", unit_price=900)], 15000),
    ],
)
def test_the_volume_discount_is_only_on_catalog_prices_above_its_threshold(lines, off):
    priced = price(order(*lines), CATALOG, TEN_PERCENT)
    assert (priced.volume_discount_minor, priced.total_minor) == (off, priced.subtotal_minor - off)


@quick
@given(
    st.lists(st.tuples(st.integers(1, 999), st.decimals(0, 9999, places=4)), min_size=1),
    st.fractions(0, 1),
    st.decimals(0, 99, places=2),
)
def test_lines_round_half_up_and_their_shares_make_the_total(lines, part, extra):
    amounts = [int((n * each * 100).to_integral_value(ROUND_HALF_UP)) for n, each in lines]
    bought = order(
        *(line("MUG", n, unit_price=each) for n, each in lines),
        discount=Decimal(int(sum(amounts) * part)) / 100,
        shipping=extra,
        tax=extra,
    )
    priced = price(bought, CATALOG)
    shares = [part.total_minor for part in parts(bought)]
    assert priced.lines_minor == amounts
    assert min(shares) >= 0
    assert sum(shares) == priced.total_minor
    assert Order.model_validate_json(bought.model_dump_json(exclude_defaults=True)) == bought


@pytest.mark.parametrize(
    ("at", "day"),
    [
        ("2026-07-02T17:00:00Z", 2),
        ("2026-07-02T17:00:01Z", 3),
        ("2026-07-02T23:30:00Z", 3),
        ("2026-07-03T17:30:00Z", 6),
        ("2026-07-04T09:00:00Z", 6),
    ],
)
def test_the_cutoff_goes_by_the_shops_clock_and_skips_weekends(at, day):
    dispatch = rules.dispatch_date(datetime.fromisoformat(at), ZoneInfo("Europe/London"), time(18))
    assert dispatch == date(2026, 7, day)


def test_working_days_skip_days_when_the_shop_is_closed():
    assert rules.add_working_days(date(2026, 12, 24), 2, {date(2026, 12, 25)}) == date(2026, 12, 29)


def test_approval_is_needed_above_the_limit_or_without_one():
    limits = rules.parse_limits("usd=10000, JPY=500")
    assert rules.needs_approval(1_000_000, "USD", limits) is None
    assert "10000.01 USD is above" in rules.needs_approval(1_000_001, "USD", limits)
    assert "501 JPY is above" in rules.needs_approval(501, "JPY", limits)
    assert "no approval limit" in rules.needs_approval(1, "CHF", limits)
    assert rules.needs_approval(0, "CHF", limits) is None


@pytest.mark.parametrize("text", ["USD=10,000", "USD", "ABC=1", "USD=1,USD=2", "USD=-1", "150%>1"])
@pytest.mark.parametrize("parse", [rules.parse_limits, rules.VolumeDiscount.parse])
def test_a_mistyped_setting_is_refused(parse, text):
    with pytest.raises(Invalid):
        parse(text)
