"""Reading a catalog from a file, and drafting one from a file of orders."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from phaseboard import Invalid
from phaseboard.shop.imports.files import cells, columns
from phaseboard.shop.imports.files.formats import load, write_csv
from phaseboard.shop.imports.files.options import Options
from phaseboard.shop.imports.files.order_columns import require_currency
from phaseboard.shop.imports.files.order_file import Entry
from phaseboard.shop.imports.files.sheet import Record, Sheet, as_text
from phaseboard.shop.orders.model import MAX_TEXT_LENGTH, Product, normal_sku
from phaseboard.shop.storefronts.statuses import as_invalid_order

MAX_ON_HAND = 10**12


@dataclass(frozen=True, slots=True)
class ProductEntry:
    """A row's `product` or the `reason` it has none. `id` is its SKU."""

    id: str
    line: int
    product: Product | None
    reason: str | None = None
    on_hand: int | None = None
    counted_at: datetime | None = None
    # The product's fields that the row leaves out. A known product keeps its own.
    unstated: tuple[str, ...] = ()


class ProductFile:
    """One entry for each SKU. Rows that repeat a SKU must agree."""

    suffix = ".csv"

    def __init__(self, sheet: Sheet, encoding: str | None) -> None:
        sheet.check_mapping()
        require_currency(sheet)
        self._sheet, self.encoding = sheet, encoding
        self.unread_columns = sheet.unread()
        self._groups: dict[str, list[int]] = {}
        for index, line in enumerate(sheet.lines):
            try:
                sku = normal_sku(cells.sku(sheet.record(index)))
            except Invalid as error:
                sku = f"(line {line})"
                sheet.problems.setdefault(index, error.message)
            self._groups.setdefault(sku, []).append(index)

    def __len__(self) -> int:
        return len(self._groups)

    def __iter__(self) -> Iterator[ProductEntry]:
        sheet = self._sheet
        for sku, indexes in self._groups.items():
            line = sheet.lines[indexes[0]]
            try:
                entry, *others = (self._entry(sku, line, row) for row in sheet.records(indexes))
                if any(other != entry for other in others):
                    lines = ", ".join(str(sheet.lines[index]) for index in indexes[:10])
                    raise cells.bad(f"Lines {lines} say different things about {sku}.")
            except Invalid as error:
                entry = ProductEntry(sku, line, None, error.message)
            yield entry

    def save_rejected(self, rejected: Iterable[ProductEntry], path: Path | str) -> None:
        rows = {row: each.reason or "" for each in rejected for row in self._groups[each.id]}
        self._sheet.save(rows, Path(path))

    def _entry(self, sku: str, line: int, record: Record) -> ProductEntry:
        sheet = self._sheet
        currency = sheet.currency(record.get("currency"))
        price = sheet.amount(record, "price", currency)
        if price is None:
            raise cells.bad(f"{sku} has no price.")
        on_hand = counted_at = None
        if "on_hand" in record:
            on_hand = cells.whole_number(record["on_hand"], "on_hand", sheet.mark)
            if not 0 <= on_hand <= MAX_ON_HAND:
                raise cells.bad(f"on_hand is {on_hand}, and must be from 0 to {MAX_ON_HAND:,}.")
        if "counted_at" in record:
            counted_at = sheet.moment(record["counted_at"], "counted_at")
        with as_invalid_order():
            product = Product(
                sku=sku,
                name=record.get("name", sku)[:MAX_TEXT_LENGTH],
                price=price,
                currency=currency,
                tracked=cells.flag(record.get("tracked", "yes"), "tracked"),
            )
        unstated = tuple(field for field in ("name", "tracked") if field not in record)
        return ProductEntry(sku, line, product, None, on_hand, counted_at, unstated)


def read_products(path: Path | str, options: Options | None = None) -> ProductFile:
    """Open a file of products. A problem with the whole file raises `Invalid` here."""
    options = options or Options()
    content, encoding = load(Path(path), options)
    return ProductFile(Sheet(content, columns.PRODUCTS, options), encoding)


@dataclass(slots=True)
class Draft:
    """A product as orders show it. It has no price if no order states one."""

    sku: str
    name: str
    price: Decimal | None
    currency: str
    on_hand: int


def draft_catalog(entries: Iterable[Entry]) -> list[Draft]:
    """Each SKU that was ordered, at its most usual price, with stock for the orders to ship.

    Custom lines need no catalog entry, and get none.
    """
    drafts: dict[str, Draft] = {}
    prices: defaultdict[str, Counter[tuple[Decimal, str]]] = defaultdict(Counter)
    for order in filter(None, (entry.order for entry in entries)):
        for line in order.lines:
            if line.custom:
                continue
            if line.sku not in drafts:
                drafts[line.sku] = Draft(line.sku, "", None, order.currency, 0)
            draft = drafts[line.sku]
            draft.name = draft.name or line.name or ""
            draft.on_hand += 0 if order.source_status else line.quantity
            if line.unit_price is not None:
                # A gift now and then does not make the product free.
                prices[line.sku][line.unit_price, order.currency] += bool(line.unit_price)
    for sku, seen in prices.items():
        (drafts[sku].price, drafts[sku].currency), _ = seen.most_common(1)[0]
    return [drafts[sku] for sku in sorted(drafts)]


def write_catalog(drafts: Iterable[Draft], path: Path | str) -> None:
    """Write a file that `read_products` reads, once any empty price is filled in."""
    rows = [
        [each.sku, each.name or each.sku, as_text(each.price), each.currency, str(each.on_hand)]
        for each in drafts
    ]
    write_csv(Path(path), [["sku", "name", "price", "currency", "on_hand"], *rows])
