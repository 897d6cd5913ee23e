"""A file of orders in any format, read as entries: each an order, or the reason it is none."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from phaseboard import Invalid
from phaseboard.shop.imports.files import columns
from phaseboard.shop.imports.files.formats import Content, Documents, load, parse_json
from phaseboard.shop.imports.files.options import Options
from phaseboard.shop.imports.files.order_columns import require_source
from phaseboard.shop.imports.files.rows import OrderRows
from phaseboard.shop.imports.files.sheet import Sheet
from phaseboard.shop.orders.model import Order
from phaseboard.shop.storefronts import shopify, statuses, woocommerce


@dataclass(frozen=True, slots=True)
class Entry:
    """`line` is where the order starts in the file. It has an `order` or a `reason`."""

    id: str
    line: int
    order: Order | None
    reason: str | None = None
    code: str | None = None


class OrderFile(ABC):
    """Orders are built as they are asked for, so a large file is never in memory as orders."""

    # The ending that suits the file that `save_rejected` writes.
    suffix: str
    # The headings that were not read, for some order or all. Complete once all have been read.
    unread_columns: list[str]
    # The shop that its ids name, if any.
    source: str | None = None
    # What its text was read as, such as "utf-8". A workbook has none.
    encoding: str | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[Entry]: ...

    def save_rejected(
        self, rejected: Mapping[str, str] | Iterable[Entry | str], path: Path | str
    ) -> None:
        """Save these orders as they came, to be fixed and imported again.

        Takes entries, ids, or a reason for each id.
        """
        if not isinstance(rejected, Mapping):
            entries = (
                each if isinstance(each, Entry) else Entry(each, 0, None) for each in rejected
            )
            rejected = {entry.id: entry.reason or "" for entry in entries}
        self._save(rejected, Path(path))

    @abstractmethod
    def _save(self, reasons: Mapping[str, str], path: Path) -> None: ...


def read_orders(
    path: Path | str, options: Options | None = None, second: Path | str | None = None
) -> OrderFile:
    """Open a file of orders. If orders and their lines come apart, `second` is the other file.

    A problem with the whole file raises `Invalid` here, before any order is read.
    """
    options = options or Options()
    loaded = [load(Path(each), options) for each in (path, second) if each is not None]
    contents, encodings = zip(*loaded, strict=True)
    file = _one_file(contents[0], options) if second is None else _two_files(contents, options)
    file.source = options.source
    file.encoding = " and ".join(dict.fromkeys(filter(None, encodings))) or None
    return file


def _one_file(content: Content, options: Options) -> OrderFile:
    if isinstance(content, Documents):
        if not content.items or content.first().keys() & {"lines", "line_items"}:
            return _JsonFile(content, options)
        if "refund_line_items" in content.first():
            raise Invalid("unreadable_file", "The file holds a Shopify refund, not orders.")
    return _SheetFile(Sheet(content, columns.ORDERS, options))


def _two_files(contents: Iterable[Content], options: Options) -> OrderFile:
    sheets = [Sheet(content, columns.ORDERS_OR_LINES, options) for content in contents]
    lines, heads = sorted(sheets, key=lambda sheet: "quantity" not in sheet.columns)
    if columns.ORDERS.missing(lines.columns) or "quantity" in heads.columns:
        raise Invalid(
            "missing_column",
            "Of two files, just one must hold the lines, with columns for sku and quantity. "
            "Name them with --map FIELD=HEADING.",
        )
    if "discount" in heads.columns:
        heads.rename("discount", "order_discount")
    first_head = len(lines)
    heads.columns.pop("name", None)  # An order's own name is no line's.
    lines.stack(heads)
    return _SheetFile(lines, first_head)


class _SheetFile(OrderFile):
    suffix = ".csv"

    def __init__(self, sheet: Sheet, first_head: int = 0) -> None:
        sheet.check_mapping()
        self._sheet = sheet
        self._rows = OrderRows(sheet)
        self.unread_columns = self._rows.details.unread
        self._groups: dict[str, list[int]] = {}
        self._group()
        for indexes in self._groups.values():
            if indexes[-1] < first_head:
                # Its row there might have said that it has shipped.
                sheet.problems.setdefault(indexes[0], "The file of orders has no row for it.")

    def _group(self) -> None:
        sheet, above, order_id = self._sheet, "", ""
        for index, text in enumerate(sheet.column("order_id")):
            line = sheet.lines[index]
            if not text:
                # The order above may be missing this line, so it is held back with it.
                if not order_id or sheet.record(index).keys().isdisjoint({"sku", "product_id"}):
                    above, order_id = "", f"(line {line})"
                sheet.problems[index] = f"Line {line} has no order id. Put one on every row."
            elif text != above:
                above = order_id = text
                try:
                    order_id = self._rows.id(text)
                except Invalid as error:
                    sheet.problems[index] = error.message
            self._groups.setdefault(order_id, []).append(index)

    def __len__(self) -> int:
        return len(self._groups)

    def __iter__(self) -> Iterator[Entry]:
        for order_id, indexes in self._groups.items():
            line = self._sheet.lines[indexes[0]]
            try:
                entry = Entry(order_id, line, self._rows.order(order_id, indexes))
            except Invalid as error:
                entry = Entry(order_id, line, None, error.message, error.code)
            yield entry

    def _save(self, reasons: Mapping[str, str], path: Path) -> None:
        rows = {row: why for each, why in reasons.items() for row in self._groups.get(each, ())}
        self._sheet.save(rows, path)


class _JsonFile(OrderFile):
    suffix = ".jsonl"

    def __init__(self, documents: Documents, options: Options) -> None:
        self._items = documents.items
        self._options = options
        self.unread_columns = []
        first = documents.first()
        if "line_items" in first:
            require_source(options.source, "Shopify" if _is_shopify(first) else "WooCommerce")

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Entry]:
        return (self._entry(line, raw) for line, raw in self._items)

    def _entry(self, line: int, raw: bytes) -> Entry:
        order_id = f"(line {line})"
        try:
            document = parse_json(raw)
            order_id = self._id(document) or order_id
            order = self._order(document)
        except Invalid as error:
            return Entry(order_id, line, None, error.message, error.code)
        return Entry(order.id, line, order)

    def _id(self, document: dict[str, Any], field: str = "id") -> str | None:
        if "line_items" in document:
            field = "name" if _is_shopify(document) else "number"
        number = document.get(field)
        if type(number) not in (str, int) or not (text := str(number).strip()):
            return None
        return statuses.order_id(
            self._options.source, shopify.number(text) if field == "name" else text
        )

    def _order(self, document: dict[str, Any]) -> Order:
        options = self._options
        if "line_items" in document:
            read = shopify.from_shopify if _is_shopify(document) else woocommerce.from_woocommerce
            return read(document, require_source(options.source, "shop's"))
        if options.currency:
            document.setdefault("currency", options.currency)
        if options.payment:
            document.setdefault("payment", {"method": options.payment})
        for field in ("id", "replaces"):
            if prefixed := self._id(document, field):
                document[field] = prefixed
        return statuses.first_that_adds_up(document, [{}])

    def _save(self, reasons: Mapping[str, str], path: Path) -> None:
        with path.open("wb") as file:
            for line, raw in self._items:
                if self._entry(line, raw).id in reasons:
                    with suppress(ValueError, RecursionError):
                        raw = msgspec.json.format(raw, indent=-1)
                    file.write(raw + b"\n")


def _is_shopify(document: Mapping[str, Any]) -> bool:
    return "total_price" in document or "financial_status" in document
