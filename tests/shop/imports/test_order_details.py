"""The optional columns of an order file."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from phaseboard import Invalid
from phaseboard.shop.imports.files import Options, columns, read_orders
from phaseboard.shop.orders import totals
from phaseboard.shop.storefronts.comparing import only_moved_on, sale_of


@pytest.fixture
def read(save_file):
    """An order of 50.00 and 30.00 with these further cells, and the columns left unread."""

    def read(extra, first, second="", **options):
        second = second or "," * extra.count(",")
        text = f"order_id,sku,qty,price,{extra}\n1,MUG,1,50,{first}\n1,CAP,1,30,{second}\n"
        options = Options(**{"currency": "EUR", "payment": "invoice", **options})
        file = read_orders(save_file(text), options)
        (entry,) = file
        return entry.order or entry.reason, file.unread_columns

    return read


def taxes(order):
    return totals.add_up(order, [5000, 3000]).taxes


@pytest.mark.parametrize(
    ("extra", "first", "second", "expected"),
    [
        ("line_tax", "10.00", "0.00", [1000, 0]),
        ("line_tax", "", "6", [0, 600]),
        ("line_tax,shipping,Order Tax", "10,5,11", "0,,", [1000, 0, 100]),
        ("line_tax,Order Tax", "10,8", "0,", [500, 300]),
        ("line_tax", "4.005", "3.995", [500, 300]),
        ("Taxable,Order Tax", "no,6", "yes,", [0, 600]),
        ("VAT %,Order Tax", "20,11.50", "5,", [1000, 150]),
        ("shipping,Shipping Tax,Order Tax", "5,1,17", "", [1000, 600, 100]),
        ("line_tax,shipping,Shipping Tax,Order Total", "10,5,1,96", "0,,,", [1000, 0, 100]),
    ],
)
def test_tax_stays_where_the_file_puts_it_if_that_adds_up(read, extra, first, second, expected):
    assert taxes(read(extra, first, second)[0]) == expected


@pytest.mark.parametrize(
    ("rate", "tax", "percent"),
    [
        ("20", "10", "20"),
        ("20 %", "10", "20"),
        ("0.2", "10", "20"),
        ("8.875", "4.44", "8.875"),
        ("0.25%", "0.13", "0.25"),
        ("0.25", "0.13", None),
        ("20", "", None),
        ("Standard", "10", None),
    ],
)
def test_a_tax_rate_is_read_only_beside_a_tax_that_bears_it_out(read, rate, tax, percent):
    order, unread = read("Tax Rate,line_tax", f"{rate},{tax}", "0,0")
    assert order.lines[0].model_dump(mode="json")["tax_percent"] == percent
    assert unread == ([] if percent else ["Tax Rate"])


def test_a_charge_counts_if_the_total_needs_it_or_the_person_names_it(read):
    def charges(*cells, **options):
        order, unread = read(*cells, **options)
        return [(each.kind, str(each.amount)) for each in order.charges], unread

    assert charges("Fee", "2.62") == ([], ["Fee"])
    assert charges("Fee,Order Total", "2.62,80") == ([], ["Fee"])
    assert charges("Fee", "2.62", columns={"fee": "Fee"}) == ([("fee", "2.62")], [])
    assert charges("Tip,Round Off,Order Total", "3.02,-0.02,83") == (
        [("tip", "3.02"), ("rounding", "-0.02")],
        [],
    )
    order, _ = read("Shipping,Shipping Discount,Order Total", "5,-2,83")
    assert (order.charges[0].amount, order.charges[0].discount) == (5, 2)


def test_what_a_parcel_needs_is_read(read):
    order, unread = read(
        "Address,Company,Phone,Delivery Method,PO Number,Notes,Variations,Requires Shipping",
        '1 Mill Lane,Quay Gifts,0113 496 0000,Express,4500.0,Fragile,"Size: M, Text: a, b",yes',
        ",,,,,Ring twice,For Ada,no",
    )
    assert (order.ship_to.company, order.ship_to.phone) == ("Quay Gifts", "0113 496 0000")
    assert (order.shipping_method, order.reference) == ("Express", "4500")
    assert (order.note, unread) == ("Fragile\nRing twice", [])
    assert [(line.options, line.ships) for line in order.lines] == [
        ({"Size": "M", "Text": "a, b"}, True),
        ({"Variations": "For Ada"}, False),
    ]


def test_a_custom_item_needs_no_sku(read_entries):
    (entry,) = read_entries("order_id,sku,name,qty,price,Custom item\n1,,Engraving,1,4,yes\n")
    assert [(line.sku, line.custom) for line in entry.order.lines] == [("CUSTOM-1", True)]


@pytest.mark.parametrize(
    ("extra", "cell", "method", "expected"),
    [
        ("Terms", "Net 30", "invoice", {"terms_days": 30}),
        ("Terms", "Due on receipt", "invoice", {"terms_days": 0}),
        ("Due Date", "31/01/2026", "invoice", {"due_on": "2026-01-31"}),
        ("Due Date", "31/01/2026", "prepaid", {}),
        ("Payment Date", "2026-01-31 10:00", "prepaid", {"paid_at": "2026-01-31T10:00:00Z"}),
        ("Payment Date", "2026-01-31 10:00", "invoice", {}),
        ("Paid by Gift Card", "25.00", "invoice", {"gift_card": "25"}),
    ],
)
def test_a_payment_keeps_what_suits_its_method(read, extra, cell, method, expected):
    payment = read(extra, cell, payment=method)[0].payment
    assert payment.model_dump(mode="json", exclude_defaults=True) == {"method": method} | expected


@pytest.mark.parametrize(
    ("field", "heading", "first", "second", "cause"),
    [
        ("reference", "Reference", "MUG-1", "CAP-2", "disagree on its reference"),
        ("terms_days", "Terms", "EXW", "", "not a number of days"),
        ("terms_days", "Terms", "999", "", "does not fit"),
        ("due_on", "Due Date", "ASAP", "", "not a date"),
        ("gift_card_amount", "Gift Card Amount", "81", "", "does not fit"),
        ("requires_shipping", "Requires shipping", "maybe", "", "neither yes nor no"),
        ("tax_percent", "Tax Rate", "20", "20", "never worked out"),
    ],
)
def test_a_cell_that_does_not_fit_is_left_out_unless_its_column_was_named(
    read, field, heading, first, second, cause
):
    assert read(heading, first, second) == (read("x", "")[0], [heading])
    assert cause in read(heading, first, second, columns={field: heading})[0]


def test_an_optional_column_raises_no_doubt_about_the_file(read):
    plain = read("x", "")[0]
    assert read("Notes,Notes", "a,b") == (plain, ["Notes", "Notes"])
    assert read("Order Reference", "A7") == (plain, ["Order Reference"])
    assert read("Phone,Company", "555,Quay Gifts")[0] == plain
    assert read("Due Date,Fee", '01/02/2026,"1,250"') == (plain, ["Fee", "Due Date"])
    with pytest.raises(Invalid, match="--date-order"):
        read("Due Date", "01/02/2026", columns={"due_on": "Due Date"})


@settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.dictionaries(
        st.sampled_from(sorted(columns.OPTIONAL)),
        st.text("0123456789.,-e%/:;_ ab", max_size=8)
        | st.sampled_from(["no", "yes", "1", "0.2", "9e99", "0001-01-01", "a:" * 400]),
        min_size=1,
    ),
    st.sampled_from(["invoice", "prepaid"]),
)
def test_no_optional_cell_changes_the_sale(read, cells, method):
    extra, first = "Address,Shipping,Order Tax,Order Total", "1 Mill Lane,5,16,101"
    plain, _ = read(extra, first, payment=method)
    quoted = [f'"{cell}"' for cell in cells.values()]
    order, _ = read(",".join([extra, *cells]), ",".join([first, *quoted]), payment=method)
    assert sale_of(order) == sale_of(plain)
    assert only_moved_on(plain, order)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2 Quay,Quay Gifts,Fragile,10", ",,,0"),
        ("1 Mill Lane,Corner Cafe,Fragile,10", ",,,0"),
        ("1 Mill Lane,Quay Gifts,Urgent,10", ",,,0"),
        ("1 Mill Lane,Quay Gifts,Fragile,0", ",,,10"),
        ("1 Mill Lane,Quay Gifts,Fragile,11", ",,,0"),
        (",,Fragile,10", ",,,0"),
    ],
)
def test_what_both_reports_state_must_agree(read, first, second):
    extra = "Address,Company,Note,line_tax"
    known, _ = read(extra, "1 Mill Lane,Quay Gifts,Fragile,10", ",,,0")
    assert only_moved_on(known, read("Address,Order Tax", "1 Mill Lane,10")[0])
    assert not only_moved_on(known, read(extra, first, second)[0])
