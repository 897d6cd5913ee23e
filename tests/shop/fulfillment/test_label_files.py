"""Reading labels as carriers export them and as spreadsheets save them."""

import pytest
import xlsxwriter

from phaseboard import Invalid
from phaseboard.shop.imports.files.shipments import read_shipments, tracking_numbers

USPS = "9400111899223197428497"
EXPORTS = {
    "ShipStation": "Order - Number,Carrier - Name,Shipment - Tracking Number,Void Flag\n"
    "1001,Post,T1,False\n1001,Post,T0,True\n",
    "ShipStation's API": '[{"orderId": 55, "orderNumber": "1001", "carrierCode": "Post", '
    '"trackingNumber": "T1", "voided": false, "isReturnLabel": false}, '
    '{"orderNumber": "1001", "trackingNumber": "T0", "isReturnLabel": true}]',
    "Pirate Ship": "Created Date,Recipient,Tracking Number,Cost,Status,Tracking Status,Carrier,"
    "Order ID\n1/2/26,Ada,T0,4.10,Refund Pending,,Post,1001\n1/2/26,Ada,T1,4.10,Printed,,Post,1001",
    "Click & Drop": "Order number,Channel,Channel reference,Tracking number,Carrier\n"
    "55,Shopify,1001,T1,Post\n",
    "DHL": "Sendungsreferenz;Sendungsnummer;Versanddienstleister;Menge\n1001;T1;Post;1\n",
    "WorldShip": "PackageReference1,PackageTrackingNumber,ShipmentInformationVoidIndicator,Carrier"
    "\n1001,T0,N,Post\n1001,T0,Y,Post\n1001,T1,N,Post\n",
}


def live(read):
    labels = ((order, each) for order, some in read.labels.items() for each in some)
    return [(order, e.carrier, e.tracking, e.lines) for order, e in labels if not e.voided]


@pytest.mark.parametrize("tool", EXPORTS)
def test_a_label_tools_export_is_read_as_it_comes(save_file, tool):
    read = read_shipments(save_file(EXPORTS[tool]))
    assert (live(read), read.rejected) == ([("1001", "Post", "T1", {})], {})


@pytest.mark.parametrize(
    ("cell", "numbers"),
    [
        (USPS, [USPS]),
        ("'JD01", ["JD01"]),
        ("00340434161094015902", ["00340434161094015902"]),
        ("794644790132.0", ["794644790132"]),
        ("794,644,790,132", ["794644790132"]),
        ("794644790132,794644790143", ["794644790132", "794644790143"]),
        ("T1; T2; T1", ["T1", "T2"]),
        ("1E234", ["1E234"]),
    ],
)
def test_a_tracking_number_keeps_every_digit(cell, numbers):
    assert tracking_numbers(cell) == numbers


@pytest.mark.parametrize("cell", ["9.4001E+21", "9,40011e+21", "9.4E21", "9400111899223190000000"])
def test_a_rounded_tracking_number_is_refused(cell):
    with pytest.raises(Invalid, match="A spreadsheet has rounded"):
        tracking_numbers(cell)


def test_a_workbooks_numbers_are_taken_only_if_they_are_whole(tmp_path):
    rows = (["Order #", "Tracking #"], [1, 794644790132], [2, float(USPS)], [3, "0012"])
    with xlsxwriter.Workbook(tmp_path / "labels.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    read = read_shipments(tmp_path / "labels.xlsx")
    assert live(read) == [("1", None, "794644790132", {}), ("3", None, "0012", {})]
    assert "rounded" in read.rejected[1]


def test_a_long_number_in_json_is_whole(save_file):
    read = read_shipments(save_file(f'[{{"order": 1, "tracking": {USPS}}}]'))
    assert live(read) == [("1", None, USPS, {})]


@pytest.mark.parametrize("cells", ["CAP,", ",1", "CAP,-1", "CAP,1.5", "CAP,1,1"])
def test_a_parcel_with_a_bad_row_is_rejected_whole(save_file, cells):
    rows = f"order,tracking,sku,qty\nA,T1,MUG,1\nA,T1,{cells}\nB,T2,MUG,1\nB,T2,mug,2\nB,T2,CAP,0\n"
    read = read_shipments(save_file(rows))
    assert (live(read), list(read.rejected)) == ([("B", None, "T2", {"MUG": 3})], [0, 1])


def test_skus_without_quantities_do_not_ship_whole_orders(save_file):
    with pytest.raises(Invalid, match="no column for quantity"):
        read_shipments(save_file("order,tracking,sku\nA,T1,MUG\n"))
