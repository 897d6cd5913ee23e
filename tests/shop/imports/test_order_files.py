import csv
import json
import zipfile
from datetime import UTC, datetime
from decimal import Decimal

import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from phaseboard.contracts.errors import Invalid
from phaseboard.shop.imports.files import Options, cells, formats, read_orders
from phaseboard.shop.orders.model import Payment

FROM_FRANCE = {"id": None, "name": None, "email": None, "country": "France"}
HEAD = "order_id,sku,quantity,unit_price"
CLEAN = f"{HEAD},name\n1,MUG,2,12.50,Café\n2,007,1200,3.10,Größe\n1,CAP,1,1250.00,£ cap\n"
GERMAN = (
    "Bestellnummer;Artikelnummer;Menge;Preis;Name\n"
    "1;MUG;2;12,50 €;Café\n2;007;1.200;3,10;Größe\n1;CAP;1;1.250;£ cap\n"
)
EUROS = Options(currency="EUR", payment="invoice")
quick = settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def orders(entries):
    return [entry.order or entry.reason for entry in entries]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index + 2, 1, row)
    return path


def test_rows_that_share_an_id_are_one_order_wherever_they_stand(read_entries):
    first, second = read_entries(CLEAN, source="web")
    assert (first.id, first.order.id, first.line, second.line) == ("web-1", "web-1", 2, 3)
    assert [(n.sku, n.quantity, n.unit_price, n.name) for n in first.order.lines] == [
        ("MUG", 2, Decimal("12.5"), "Café"),
        ("CAP", 1, 1250, "£ cap"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        GERMAN.encode("cp1252"),
        "sep=;\n" + GERMAN,
        "Orders for May\n\n" + CLEAN.replace("\n", "\n,,,,\n") + "Total,,1203,,\n",
        CLEAN.replace(HEAD, " Order No. ,Stock Code,QTY,Price (EUR)").replace("MUG", " mug "),
        CLEAN.replace("1200", '"1,200"').replace("1250.00", '"€1,250.00"'),
        CLEAN.replace("007", '="007"')
        .replace("\n1,", "\n1.0,")
        .replace("3.10", "3.0999999999999996"),
        CLEAN.replace("\n2", f"\n{HEAD},name\n2"),
        CLEAN.replace("\n", ",\n"),
        json.dumps(list(csv.DictReader(CLEAN.splitlines()))),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read_entries, content):
    assert orders(read_entries(content)) == orders(read_entries(CLEAN))


@pytest.mark.parametrize(
    ("content", "remedy", "options", "price"),
    [
        (f'{HEAD}\n1,A,1,"1,250"', "--decimal", {"decimal": ","}, "1.25"),
        (f'{HEAD}\n1,A,1,"1,250"', "--decimal", {"decimal": "."}, "1250"),
        ("order_id;sku;quantity;price\n1;A;1;1.250", "--decimal", {"decimal": ","}, "1250"),
        (f"{HEAD}\n1,A,1.000,2", "--decimal", {"decimal": "."}, "2"),
        (f"{HEAD},date\n1,A,1,2,01/02/2026", "--date-order", {"date_order": "dmy"}, "2"),
        (
            "order_id,sku,qty,Net each\n1,A,1,2",
            "--map",
            {"columns": {"unit_price": "net each"}},
            "2",
        ),
        (
            "Beleg,sku,qty,price\n1,A,1,2",
            "--map order_id=",
            {"columns": {"order_id": "Beleg"}},
            "2",
        ),
        (f"{HEAD}\n1,A,1,2".encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, "2"),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(
    read_entries, content, remedy, options, price
):
    with pytest.raises(Invalid, match=remedy):
        read_entries(content)
    assert read_entries(content, **options)[0].order.lines[0].unit_price == Decimal(price)


FOREIGN = {
    "cp1250": "Dvořák Černý Němec Kučera Jiří Plzeň Růžička Łódź Gdańsk Paweł Dąbrowski "
    "Częstochowa Wiśniewski Żywiec Łukasz Petrović Győr Timişoara",
    "cp1254": "Y\u0131lmaz Şahin Doğan İzmir",
    "cp932": "山田 田中 東京 鈴木 マグカップ さくら 大阪 高橋 中村",
    "cp1251": "Иван Москва",
    "gbk": "北京 王伟",
}
WESTERN = (
    "Crème brûlée, Genève, pêche, forêt, cœur, Noël, l\u2019été, caffè, Forlì, Niccolò, Señor, "
    "¿Qué?, São João, Camões, maçã, três, nº 3, Søren, Tromsø, Ærø, Luleå, Größe, Lakkalikööri, "
    "£5, 2 m³, ½ kg, 20 °C, “Café” \u2013 Acme™, Škoda, 12 €"
)


@pytest.mark.parametrize("encoding", FOREIGN)
def test_another_code_page_is_read_once_it_is_named(save_file, encoding):
    for name in FOREIGN[encoding].split():
        path = save_file(f"{HEAD},name\n1,A,1,2,{name}".encode(encoding))
        read = read_orders(path, Options(currency="USD", payment="invoice", encoding=encoding))
        assert ([entry.order.lines[0].name for entry in read], read.encoding) == ([name], encoding)


@pytest.mark.parametrize(
    ("saved_as", "named"),
    [("utf-8", "utf-8"), ("utf-8-sig", "utf-8"), ("utf-16", "utf-16"), ("utf-32", "utf-32"),
     ("cp1252", "cp1252")],
)  # fmt: skip
def test_the_encoding_that_a_file_was_read_in_is_named(save_file, saved_as, named):
    path = save_file(f"{HEAD},name\n1,A,1,2,Crème".encode(saved_as))
    read = read_orders(path, Options(currency="USD", payment="invoice"))
    assert ([entry.order.lines[0].name for entry in read], read.encoding) == (["Crème"], named)


def test_a_cell_that_names_another_charset_does_not_change_how_the_file_is_read(read_entries):
    plain = [f"{number},A,1,2,Plain tea pot that holds one litre" for number in range(1, 300)]
    pasted = "0,A,1,2,<meta http-equiv=Content-Type content=text/html; charset=windows-1252>"
    rows = [f"{HEAD},name", pasted, *plain[:29], "300,A,1,2,Café", *plain[29:]]
    assert read_entries("\n".join(rows).encode())[30].order.lines[0].name == "Café"


def test_western_text_needs_no_encoding_named(read_entries):
    [entry] = read_entries(f'{HEAD},name\n1,A,1,2,"{WESTERN}"'.encode("cp1252"))
    assert entry.order.lines[0].name == WESTERN


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "is empty"),
        (f'{HEAD}\n1,"A,1,2\n2,B,1,2\n', {}, "Line 2 has a quote"),
        (f"{HEAD},Quantity\n1,A,1,2,3", {}, "Two columns"),
        (f"{HEAD},Discount %\n1,A,1,2,0.1", {}, "10% or 0.1%"),
        (f"{HEAD},discount\n1,A,1,2,0.5", {}, "line_discount"),
        (
            "order_id,product_id,quantity,unit_price,discount,name\n1,A,1,2,0.5,x",
            {},
            "several ways",
        ),
        (CLEAN, {"currency": None}, "--currency"),
        (CLEAN, {"payment": None}, "--payment"),
        (CLEAN, {"columns": {"prize": "name"}}, "'prize' is not a field"),
        (CLEAN, {"columns": {"tax": "MwSt"}}, "no column is so headed"),
        (b"PK\x03\x04 cut short", {}, "damaged"),
        ('[{"id": 1,', {}, "not valid JSON"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_whole(read_entries, content, options, cause):
    with pytest.raises(Invalid, match=cause):
        read_entries(content, **options)


def test_a_file_past_the_size_limit_is_refused(read_entries, monkeypatch):
    monkeypatch.setattr(formats, "MAX_FILE_BYTES", 50)
    with pytest.raises(Invalid, match="Split it"):
        read_entries(CLEAN)


@pytest.mark.parametrize(
    ("extra", "rows", "cause"),
    [
        ("", "C1,A,-1,2", "credit note"),
        ("", "1,A,1,2\n1,B,0,2", "Line 3: B has quantity 0"),
        ("", "1,A,1.5,2", "not a whole number"),
        ("", "1,A,1,(2.00)", "below zero"),
        ("", "1,A,1,$2", "should be in EUR"),
        ("", "1,A,1,#REF!", "not a number"),
        ("", "1,A,1,12,50", "5 cells and the header has 4"),
        ("", "1,A,1", "cut short"),
        ("", "1,A,1,2\n,B,1,2", "Line 3 has no order id"),
        ("", "1,A,1,2\n1,,1,2", "no SKU"),
        ("", "5.36E+11,A,1,2", "cut the id"),
        (",", "1,A,1,12,50", "5 cells"),
        (",note", "1,A,1,12,50,", "6 cells"),
        (",customer_id", "1,A,1,2,7\n1,B,1,2,8", "disagree on its customer_id"),
        (",tax", "1,A,1,2,0.40\n1,B,1,2,0.40", "line_tax=tax"),
        (",total", "1,A,1,2,-6.00", "must not be negative"),
        (",line_total", "1,A,3,2,5", "comes to 6.00"),
        (",status", "1,A,1,2,disputed", "does not say whether to ship"),
        (",status", "1,A,1,2,Partially shipped", "partly shipped"),
        (",date", "1,A,1,2,31/02/2026", "not a date"),
    ],
)
def test_a_bad_row_rejects_its_whole_order_and_no_other(read_entries, extra, rows, cause):
    blanks = "," * extra.count(",")
    bad, *good = read_entries(f"{HEAD}{extra}\n{rows}\n8,A,1,2{blanks}\n9,A,1,2{blanks}\n")
    assert (bad.order, bad.line) == (None, 2)
    assert cause in bad.reason
    assert [entry.order.id for entry in good] == ["8", "9"]


@pytest.mark.parametrize(
    ("extra", "first", "second", "expected"),
    [
        ("shipping", "4.90", "4.9", {"shipping": "4.9"}),
        ("shipping", "4.90", "", {"shipping": "4.9"}),
        ("line_tax", "2", "2", {"tax": "4"}),
        ("total", "10", "20", {"total": None}),
        ("tax,total", "5,30", "5,30", {"tax": "5", "taxes_included": True}),
        ("tax,total", "5,35", ",", {"tax": "5", "taxes_included": False}),
        ("shipped_date", "2026-01-02", "", {"source_status": "shipped"}),
        ("shipped_date", "NULL", "0000-00-00", {"source_status": None}),
        ("status", "Canceled", "", {"source_status": "cancelled"}),
        ("status", "On hold", "", {"payment": Payment(method="prepaid", paid=False).model_dump()}),
        ("test", "TRUE", "true", {"source_status": "test"}),
        ("country", "France", "France", {"ship_to": None, "customer": FROM_FRANCE}),
        ("customer_id", "NaN", "", {"customer": None}),
    ],
)
def test_what_the_rows_say_of_the_whole_order_counts_once(
    read_entries, extra, first, second, expected
):
    (entry,) = read_entries(f"{HEAD},{extra}\n1,A,1,10,{first}\n1,B,2,10,{second}\n")
    assert entry.order.model_dump(mode="json", include=set(expected)) == expected


def test_what_the_source_charged_is_not_charged_again(read_entries):
    rows = f"{HEAD},payment_method,token,payment_status\n1,A,1,2,card,ok,paid\n2,A,1,2,card,ok,\n"
    assert [entry.order.payment.method for entry in read_entries(rows)] == ["prepaid", "card"]


@pytest.mark.parametrize(
    ("heading", "cell", "field"),
    [
        ("discount", "15%", None),
        ("Discount %", "15", None),
        ("discount", "0.15", "discount_rate"),
        ("discount", "4.50", "line_discount"),
    ],
)
def test_a_line_discount_becomes_an_amount(read_entries, heading, cell, field):
    (entry,) = read_entries(
        f"{HEAD},{heading}\n1,A,3,10,{cell}", columns={field: heading} if field else {}
    )
    assert entry.order.lines[0].discount == Decimal("4.5")


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-09 21:30",
        "2026-01-10T02:30:00Z",
        "2026-01-09 21:30:00 -0500",
        "1/9/2026 9:30 PM",
        "09.01.2026 21:30",
        "9 Jan 2026 21:30",
        "2026/01/09 21:30:00",
        "46031.8958333333",
    ],
)
def test_local_times_are_read_by_the_shops_clock(read_entries, text):
    rows = f"{HEAD},date\n1,A,1,2,{text}\n2,A,1,2,1/25/2026\n"
    placed_at = read_entries(rows, timezone="America/New_York")[0].order.placed_at
    assert placed_at == datetime(2026, 1, 10, 2, 30, tzinfo=UTC)


def test_a_workbooks_numbers_and_dates_are_taken_as_typed(tmp_path):
    rows = [["Order", "SKU", "Qty", "Price", "Date"], [1001, 7, 2, 1.125, datetime(2026, 2, 1)]]
    path = workbook(tmp_path / "o.xlsx", Notes=[["Hello"]], Orders=rows)
    (entry,) = read_orders(path, EUROS.model_copy(update={"decimal": ","}))
    (line,) = entry.order.lines
    assert (entry.id, entry.line, line.sku, line.unit_price) == ("1001", 4, "7", Decimal("1.125"))
    assert entry.order.placed_at == datetime(2026, 2, 1, tzinfo=UTC)


def test_two_sheets_of_orders_need_a_choice(tmp_path):
    head = HEAD.split(",")
    path = workbook(tmp_path / "o.xlsx", May=[head, [1, "A", 1, 2]], June=[head, [2, "A", 1, 2]])
    with pytest.raises(Invalid, match="--sheet"):
        read_orders(path, EUROS)
    assert [each.id for each in read_orders(path, EUROS.model_copy(update={"sheet": "June"}))] == [
        "2"
    ]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("><v>777</v>", ' t="e"><f>1/0</f><v>#DIV/0!</v>', "'#DIV/0!', which is not a number"),
        ("<v>777</v>", "<f>1+1</f><v></v>", "never worked out"),
        (':E4"', ':XFD1048576"', "Delete unused rows"),
    ],
)
def test_a_workbooks_broken_price_is_not_taken_for_an_empty_one(tmp_path, old, new, cause):
    whole = workbook(tmp_path / "whole.xlsx", Orders=[HEAD.split(","), [1, "A", 1, 777]])
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(tmp_path / "o.xlsx", "w") as broken:
        for name in source.namelist():
            broken.writestr(name, source.read(name).replace(old.encode(), new.encode()))
    try:
        (said,) = orders(read_orders(tmp_path / "o.xlsx", EUROS))
    except Invalid as error:
        said = error.message
    assert cause in said


def test_orders_and_their_lines_may_come_in_two_files(save_file, tmp_path):
    lines = save_file(f"{HEAD}\n1,A,1,2\n2,A,1,2\n4,A,0,2\n", "lines.csv")
    heads = save_file("Order ID;Freight\n1;4,90\n3;1\n4;2,50\n", "heads.csv")
    file = read_orders(heads, EUROS, lines)
    one, two, four, three = file
    assert one.order.shipping == Decimal("4.9")
    assert (two.reason, three.reason) == (
        "The file of orders has no row for it.",
        "The order has no lines.",
    )
    file.save_rejected([four], tmp_path / "rejected.csv")
    fixed = (tmp_path / "rejected.csv").read_text("utf-8").replace('"0"', '"1"')
    assert [each.order.shipping for each in read_orders(save_file(fixed), EUROS)] == [
        Decimal("2.5")
    ]


def test_rejected_rows_are_saved_safely_and_can_be_fixed_and_imported(save_file, tmp_path):
    rows = f'{HEAD},name\n1,A,1,"2,50",ok\n2,007,-1,1.250,=1+1\n2,B,1,3,x\n'
    file, path = read_orders(save_file(rows), EUROS), tmp_path / "rejected.csv"
    file.save_rejected([entry for entry in file if entry.reason], path)
    text = path.read_text("utf-8-sig")
    assert "quantity -1" in text
    assert '"\'=1+1"' in text
    (entry,) = read_orders(
        save_file(text.replace('"-1"', '"1"')), EUROS.model_copy(update={"decimal": ","})
    )
    line = entry.order.lines[0]
    assert (line.sku, line.unit_price, line.name, len(entry.order.lines)) == (
        "007",
        1250,
        "=1+1",
        2,
    )
    with pytest.raises(Invalid, match="--decimal"):
        read_orders(path, EUROS)


def test_a_shifted_row_is_still_rejected_once_saved(save_file, tmp_path):
    file = read_orders(save_file(f"{HEAD},note\n1,A,1,12,50,\n2,A,1,2,\n3,A,1,2,\n"), EUROS)
    file.save_rejected(["1"], tmp_path / "rejected.csv")
    assert [entry.order for entry in read_orders(tmp_path / "rejected.csv", EUROS)] == [None]


def test_a_bad_json_line_costs_only_its_own_order(save_file, tmp_path):
    good = '{"id": 9007199254740993, "lines": [{"sku": "a", "quantity": 1, "unit_price": 0.1}]}'
    file = read_orders(save_file(f'{{"id": 1, \n\n{good}\n{{"id": 3, "lines": []}}\n'), EUROS)
    assert [(each.id, each.line, bool(each.order)) for each in file] == [
        ("(line 1)", 1, False),
        ("9007199254740993", 3, True),
        ("3", 4, False),
    ]
    file.save_rejected(["(line 1)", "3"], tmp_path / "rejected.jsonl")
    assert (tmp_path / "rejected.jsonl").read_text() == '{"id": 1, \n{"id":3,"lines":[]}\n'


@quick
@given(st.text("'=+-@\t\r 01a\",", max_size=6))
def test_an_escaped_cell_is_no_formula_and_reads_back_the_same(cell):
    escaped = cells.escape(cell)
    assert cells.unescape(escaped) == cell
    assert not escaped.lstrip().startswith(("=", "+", "@"))


@quick
@given(st.decimals(0, 10**7, places=2), st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]))
def test_a_price_reads_the_same_in_any_notation(read_entries, price, marks):
    text = f"{price:,}".translate(str.maketrans(",.", marks))
    assert read_entries(f'{HEAD}\n1,A,1,"{text}"')[0].order.lines[0].unit_price == price


@quick
@given(
    st.lists(
        st.text("0123456789.,-eE%()/: $", max_size=8) | st.sampled_from(["", "1", "9e99", "1e-99"]),
        min_size=7,
        max_size=7,
    )
)
def test_no_cell_makes_the_reader_crash(read_entries, row):
    head = f"{HEAD},line_total,discount_rate,tax,total,date"
    try:
        (entry,) = read_entries(f"{head}\n1,A," + ",".join(f'"{cell}"' for cell in row))
    except Invalid as error:
        assert error.code.startswith("ambiguous")
    else:
        assert bool(entry.order) != bool(entry.reason)
