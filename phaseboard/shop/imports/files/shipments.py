"""Reading the labels in the export of a carrier or a label tool."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from phaseboard import Invalid
from phaseboard.shop.imports.files import cells
from phaseboard.shop.imports.files.columns import Layout, squash
from phaseboard.shop.imports.files.formats import load
from phaseboard.shop.imports.files.options import Options
from phaseboard.shop.imports.files.sheet import Record, Sheet
from phaseboard.shop.orders.model import normal_sku

SHIPMENTS = Layout(
    {
        # Click & Drop's "Order number" and ShipStation's "orderId" are their own, not the shop's.
        "order": "channelreference ordernumber orderno ordernr orderreference orderref orderid "
        "ordername bestellnummer sendungsreferenz packagereference1 shipmentreference "
        "shipperreference customerreference reference reference1 referenz",
        "tracking": "trackingnumber trackingno trackingnr trackingcode trackingid trackingnumbers "
        "shipmenttrackingnumber packagetrackingnumber sendungsnummer paketnummer parcelnumber "
        "waybillnumber waybillno waybill airwaybill awb awbnumber awbno consignmentnumber",
        "carrier": "carriername shipmentcarrier shippingcarrier carriercode courier couriername "
        "trackingcompany shippingprovider provider versanddienstleister",
        "sku": "itemsku lineitemsku productsku variantsku stockcode productcode itemcode "
        "artikelnummer",
        "quantity": "quantityshipped shippedquantity qtyshipped shippedqty itemquantity itemqty "
        "lineitemquantity qty menge",
        "voided": "void voidflag isvoided shipmentvoided shipmentinformationvoidindicator "
        "voidindicator voiddate shipmentvoiddate cancelled canceled storniert",
        "status": "labelstatus shipmentstatus",
        "return_label": "isreturnlabel isreturn",
    },
    [["order"], ["tracking"]],
)

_VOID_STATUS = re.compile(r"void|cancel|refund(?!rejected|denied)|deleted|storn|^error$")
# A spreadsheet keeps 15 digits of a number, and shows the rest as an exponent or as zeros.
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+|\d[.,]\d+E\d+|[1-9]\d{14}0{3,}", re.IGNORECASE)
_AS_AMOUNT = re.compile(r"(\d{1,3}(?:[,.']\d{3}){2,}|\d+)([.,]00?)?")


@dataclass(slots=True)
class LabelEntry:
    """One tracking number of one order, from the rows with these indexes."""

    tracking: str
    rows: list[int] = field(default_factory=list)
    carrier: str | None = None
    lines: Counter[str] = field(default_factory=Counter)
    voided: bool = False


class ShipmentFile:
    """`labels` are by order, as the file spells it. `rejected` has the reasons, by row index."""

    def __init__(self, sheet: Sheet, encoding: str | None) -> None:
        sheet.check_mapping()
        if "sku" not in sheet.columns:
            sheet.columns.pop("quantity", None)  # It counts parcels, or all items together.
        elif "quantity" not in sheet.columns:
            raise Invalid(
                "missing_column",
                f"The file has {sheet.heading('sku')!r} but no column for quantity. Name it with "
                "--map quantity=HEADING, or ship whole orders with --map sku=",
            )
        self._sheet, self.encoding = sheet, encoding
        self.unread_columns = sheet.unread()
        self.rejected: dict[int, str] = {}
        self.skipped = 0
        found: dict[tuple[str, str], list[int]] = {}
        for index in range(len(sheet)):
            try:
                for key in self._keys(index):
                    found.setdefault(key, []).append(index)
            except Invalid as error:
                self.rejected[index] = error.message
        self.labels: dict[str, list[LabelEntry]] = {}
        for (order, tracking), rows in found.items():
            try:
                label = self._label(tracking, rows)
            except Invalid as error:
                self.rejected |= dict.fromkeys(rows, error.message)
            else:
                self.labels.setdefault(order, []).append(label)

    def place(self, index: int) -> tuple[str, int]:
        """A row's order as it is written, and its line in the file."""
        return self._sheet.record(index).get("order", ""), self._sheet.lines[index]

    def save_rejected(self, reasons: Mapping[int, str], path: Path) -> None:
        self._sheet.save(reasons, path)

    def _keys(self, index: int) -> list[tuple[str, str]]:
        """The order and tracking of each label that the row belongs to."""
        record = self._sheet.record(index)
        order, tracking = record.get("order", ""), record.get("tracking", "")
        numbers = [] if cells.is_nothing(tracking) else tracking_numbers(tracking)
        if not (order and numbers):
            self._sheet.records([index])  # Cells that have shifted are the likelier cause.
        is_return = cells.happened(record.get("return_label"), "return_label")
        if is_return or (not (order and numbers) and _is_voided(record)):
            self.skipped += 1
            return []
        if not order:
            raise cells.bad("The row names no order.")
        if not numbers:
            raise cells.bad("The row has no tracking number. If it left without one, use `ship`.")
        if numbers[1:] and "sku" in record:
            raise cells.bad("The row has several tracking numbers. Give each parcel its own rows.")
        return [(cells.identifier(order), number) for number in numbers]

    def _label(self, tracking: str, rows: Sequence[int]) -> LabelEntry:
        records = self._sheet.records(rows)
        carrier = next((each["carrier"] for each in records if "carrier" in each), None)
        # WorldShip voids a label by adding a second row for it.
        label = LabelEntry(tracking, list(rows), carrier, voided=any(map(_is_voided, records)))
        goods = [each for each in records if "sku" in each or "quantity" in each]
        for record in () if label.voided else goods:
            if not ("sku" in record and "quantity" in record):
                raise cells.bad("A row of this parcel has only one of a SKU and a quantity.")
            units = cells.whole_number(record["quantity"], "quantity", self._sheet.mark)
            if units < 0:
                raise cells.bad(f"quantity is {units}, and cannot be negative.")
            if units:
                label.lines[normal_sku(cells.sku(record))] += units
        if goods and not (label.lines or label.voided):
            raise cells.bad("Every quantity of this parcel is 0.")
        return label


def tracking_numbers(cell: str) -> list[str]:
    """The numbers in a cell, without what a spreadsheet adds."""
    cell = cell.lstrip("'")
    if amount := _AS_AMOUNT.fullmatch(cell):
        cell = re.sub(r"\D", "", amount[1])
    if _ROUNDED.fullmatch(cell):
        raise cells.bad(
            f"A spreadsheet has rounded the tracking number to {cell}, and its last digits are "
            "lost. Export the file again, and import it without saving it in a spreadsheet."
        )
    return list(dict.fromkeys(filter(None, map(str.strip, re.split("[,;|]", cell)))))


def _is_voided(record: Record) -> bool:
    by_status = _VOID_STATUS.search(squash(record.get("status", "")))
    said = record.get("voided", "")
    return bool(by_status or _VOID_STATUS.match(said.lower()) or cells.happened(said, "voided"))


def read_shipments(path: Path | str, options: Options | None = None) -> ShipmentFile:
    """Open a file of labels. A problem with the whole file raises `Invalid` here."""
    options = options or Options()
    content, encoding = load(Path(path), options)
    return ShipmentFile(Sheet(content, SHIPMENTS, options), encoding)
