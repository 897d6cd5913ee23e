"""A file's rows under its header, and the way that it writes numbers and dates."""

import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path

from msgspec import msgpack

from phaseboard import Invalid
from phaseboard.shop.imports.files import cells, columns
from phaseboard.shop.imports.files.columns import REASON, Layout, squash
from phaseboard.shop.imports.files.formats import (
    MAX_COLUMNS,
    MAX_ROWS,
    Content,
    Documents,
    Grid,
    write_csv,
)
from phaseboard.shop.imports.files.options import Options
from phaseboard.shop.orders.money import FLOAT_DIGITS

Record = dict[str, str]

_ROWS_ABOVE_HEADER = 50
_TOTALS_ROW = re.compile(r"\W*((grand |sub)?totals?|sum|summe|gesamt)\W*", re.IGNORECASE)
_pack, _unpack = msgpack.Encoder().encode, msgpack.Decoder(list[str]).decode


class Sheet:
    """Rows are kept packed, at a quarter of the memory, and unpacked when asked for."""

    def __init__(self, content: Content, layout: Layout, options: Options) -> None:
        grids = [content.grid()] if isinstance(content, Documents) else content
        grid, skip, self.header = _find_header(grids, layout, options.columns)
        self.options = options
        self.mapped = _mapping(self.header, layout, options.columns)
        self.columns = layout.match(self.header, self.mapped)
        self.delimiter = grid.delimiter
        self.lines = array("I")
        # Why a row cannot be trusted, by its index.
        self.problems: dict[int, str] = {}
        self.mark: str | None = options.decimal
        self.date_order: str | None = options.date_order
        self._rows: list[bytes] = []
        prices = "".join(self.heading(f) for f in ("price", "unit_price") if f in self.columns)
        sign = re.search(r"[$€£¥]|(?<=\()[A-Z]{3}(?=\))", prices)
        self._price_sign = sign[0] if sign else None
        self._refuse_repeated_headings()
        self._read(grid, skip)
        self._settle_notation()

    def __len__(self) -> int:
        return len(self._rows)

    def record(self, index: int) -> Record:
        """The row's filled cells, by field."""
        row, tidy = _unpack(self._rows[index]), cells.tidy
        return {field: text for field, at in self.columns.items() if (text := tidy(row[at]))}

    def records(self, indexes: Sequence[int]) -> list[Record]:
        """Rows that belong together, if all of them can be trusted."""
        for index in indexes if self.problems else ():
            if index in self.problems:
                raise cells.bad(self.problems[index])
        return [self.record(index) for index in indexes]

    def check_mapping(self) -> None:
        for field, heading in self.options.columns.items():
            if heading and field not in self.columns:
                raise Invalid(
                    "missing_column", f"--map names {heading!r}, but no column is so headed."
                )

    def column(self, field: str) -> Iterator[str]:
        at = self.columns[field]
        return (cells.tidy(_unpack(row)[at]) for row in self._rows)

    def heading(self, field: str) -> str:
        return self.header[self.columns[field]]

    def unread(self) -> list[str]:
        """The headings that stand for no field."""
        read = set(self.columns.values())
        return [h for at, h in enumerate(self.header) if at not in read and h and h != REASON]

    def rename(self, field: str, to: str) -> None:
        """Settle what a column means, in saved rows too."""
        self.columns[to] = self.columns.pop(field)
        self.header[self.columns[to]] = to

    def amount(self, record: Record, field: str, unit: str | None = None) -> Decimal | None:
        return cells.number(record[field], field, self.mark, unit) if field in record else None

    def moment(self, text: str, field: str) -> datetime:
        return cells.moment(text, field, self.date_order, self.options.timezone)

    def currency(self, stated: str | None) -> str:
        currency = (stated or self.options.currency or "").upper()
        if not currency:
            raise cells.bad("No currency is stated. Fill it in, or use --currency.")
        if self._price_sign and not cells.is_sign_of(self._price_sign, currency):
            raise cells.bad(
                f"The currency is {currency}, but prices are headed {self._price_sign}."
            )
        return currency

    def stack(self, other: "Sheet") -> None:
        """Put another table's rows under these, sharing the columns that mean the same."""
        shared = {at: self.columns[f] for f, at in other.columns.items() if f in self.columns}
        own = [at for at in range(len(other.header)) if at not in shared]
        places = shared | {at: len(self.header) + n for n, at in enumerate(own)}
        self.header += [other.header[at] for at in own]
        self.columns |= {field: places[at] for field, at in other.columns.items()}
        self.problems |= {len(self) + index: why for index, why in other.problems.items()}
        self.lines += other.lines
        for index, packed in enumerate(self._rows):
            self._rows[index] = _pack(_unpack(packed) + [""] * len(own))
        for packed in other._rows:
            row = [""] * len(self.header)
            for at, cell in zip(range(len(places)), _unpack(packed), strict=False):
                row[places[at]] = cell
            self._rows.append(_pack(row))
        self.mark, self.date_order = self.options.decimal, self.options.date_order
        self._settle_notation()

    def save(self, reasons: Mapping[int, str], path: Path) -> None:
        """Write rows as they came, by index, each after the reason that it was rejected."""
        old = self.header.index(REASON) if REASON in self.header else None

        def line(reason: str, row: Sequence[str]) -> list[str]:
            return [reason, *(cells.unescape(c) for at, c in enumerate(row) if at != old)]

        def cells_of(index: int) -> list[str]:
            row = _unpack(self._rows[index])
            return row if index in self.problems else row[: len(self.header)]

        rows = (line(reasons[index], cells_of(index)) for index in sorted(reasons))
        # Under commas, a lone 1.250 would be read back with a decimal point.
        delimiter = ";" if self.mark == "," else self.delimiter or ","
        write_csv(path, chain([line(REASON, self.header)], rows), delimiter)

    def _refuse_repeated_headings(self) -> None:
        counts = Counter(map(squash, self.header))
        for field in self.columns:
            if counts[squash(self.heading(field))] > 1:
                raise Invalid(
                    "ambiguous_column",
                    f"Two columns are headed {self.heading(field)!r}. Rename or remove one.",
                )

    def _read(self, grid: Grid, skip: int) -> None:
        width, widths = len(self.header), array("I")
        numbers = {at for field, at in self.columns.items() if field in columns.NUMBERS}
        # Among commas, a cell past the last heading may be the rest of a number such as 12,50.
        headed = width
        while self.delimiter == "," and not self.header[headed - 1]:
            headed -= 1
        last_number = max(numbers, default=0)
        numbers |= {at for field, at in self.columns.items() if field in columns.OPTIONAL_NUMBERS}
        item = self.columns.get("sku", self.columns.get("product_id", 0))
        for line, row in islice(grid.rows(), skip + 1, None):
            if self.delimiter is None:
                row = [as_text(cell, at in numbers) for at, cell in enumerate(row)]
            count = len(row)
            if count < width:
                row = [*row, *[""] * (width - count)]
            key = row[item].strip()
            if (key in ("", self.header[item]) or _TOTALS_ROW.fullmatch(key)) and self._is_aside(
                row, key
            ):
                continue
            if count <= last_number or (count > headed and "".join(row[headed:]).strip()):
                self.problems[len(self)] = _misaligned(line, count, headed)
            self._rows.append(_pack(row))
            self.lines.append(line)
            widths.append(count)
            if line > MAX_ROWS:
                raise Invalid("file_too_large", f"The file has over {MAX_ROWS:,} rows. Split it.")
        # A spare delimiter on most rows is a habit. On a few, it has shifted their cells.
        usual = width
        if widths and REASON not in self.header:
            usual = max(width, Counter(widths).most_common(1)[0][0])
        for index, count in enumerate(widths):
            if count > usual:
                self.problems[index] = _misaligned(self.lines[index], count, width)

    def _is_aside(self, row: Sequence[str], key: str) -> bool:
        """Whether the row is empty, the header again, or a line of totals."""
        filled = [text for cell in row if (text := cells.tidy(cell))]
        if not filled or filled == [heading for heading in self.header if heading]:
            return True
        return bool(_TOTALS_ROW.fullmatch(filled[0])) and key in ("", filled[0])

    def _cells(self, fields: Collection[str]) -> Iterator[tuple[int, str, str]]:
        places = [(field, at) for field, at in self.columns.items() if field in fields]
        for index, packed in enumerate(self._rows if places else ()):
            if index not in self.problems:
                row = _unpack(packed)
                for field, at in places:
                    if row[at] and not row[at].isdigit():
                        yield self.lines[index], field, cells.tidy(row[at])

    def _settle_notation(self) -> None:
        """Let the file's plain cases decide the doubtful ones, and stop if they cannot."""
        marks: set[str] = set()
        orders: set[str] = set()
        doubts: dict[str, str] = {}
        dates = columns.DATES | columns.OPTIONAL_DATES.intersection(self.mapped)
        numbers = columns.NUMBERS | columns.OPTIONAL_NUMBERS.intersection(self.mapped)
        for line, field, text in self._cells(numbers | dates):
            if field in dates:
                fits = cells.date_orders(text) or set()
                if len(fits) == 1:
                    orders |= fits
                elif fits:
                    doubts.setdefault("date", f"Line {line}: the date {text!r}")
                continue
            values, _ = cells.readings(text)
            if len(values) == 1:
                marks.update(values)
            elif values and values["."] != values[","]:
                kind = "point" if "." in text and field not in columns.WHOLE_NUMBERS else "number"
                doubts.setdefault(
                    kind,
                    f"Line {line}: the {field} {text!r} could be {values['.']} or {values[',']}",
                )
        if self.delimiter is None:
            marks.clear()  # Typed numbers say nothing of how text was written.
        if self.delimiter == "," and not marks:
            doubts.pop("point", None)  # Where commas part the cells, 1.005 has a decimal point.
        self.mark = self.mark or (marks.pop() if len(marks) == 1 else None)
        self.date_order = self.date_order or (orders.pop() if len(orders) == 1 else None)
        if not self.mark and (doubt := doubts.get("number") or doubts.get("point")):
            raise Invalid(
                "ambiguous_number",
                f"{doubt}. Name the decimal mark with --decimal . or --decimal ,",
            )
        if not self.date_order and "date" in doubts:
            raise Invalid(
                "ambiguous_date",
                f"{doubts['date']} could have the day or the month first. "
                "Say which with --date-order dmy or --date-order mdy.",
            )


def _misaligned(line: int, count: int, width: int) -> str:
    cause = "Quote any cell that holds the delimiter" if count > width else "It may be cut short"
    return f"Line {line} has {count} cells and the header has {width}. {cause}."


def as_text(value: object, is_number: bool = False) -> str:
    if isinstance(value, float):
        value = Decimal(f"{value:.{FLOAT_DIGITS}g}")
    if isinstance(value, Decimal):
        # Three decimals could be taken for a group of thousands, and four cannot.
        return f"{value}0" if is_number and value.as_tuple().exponent == -3 else str(value)
    return "" if value is None else str(value)


def _mapping(header: Sequence[str], layout: Layout, mapped: Mapping[str, str]) -> dict[str, str]:
    shopify = "order_id" in layout.names and columns.is_shopify(header)
    return {**(columns.SHOPIFY_HEADINGS if shopify else {}), **mapped}


def _find_header(
    grids: Sequence[Grid], layout: Layout, mapped: Mapping[str, str]
) -> tuple[Grid, int, list[str]]:
    """The grid and the row near its top that name the most fields."""
    candidates = []
    for grid in grids:
        for skip, header in enumerate(_top_rows(grid)):
            found = layout.match(header, _mapping(header, layout, mapped))
            missing = layout.missing(found)
            rank = (not missing, len(found), sum(map(bool, header)) * bool(missing))
            candidates.append((rank, grid, skip, header, missing))
    if not candidates:
        raise Invalid("missing_column", "The file has no header row that can be read.")
    _, grid, skip, header, missing = max(candidates, key=lambda each: each[0])
    if missing:
        seen = ", ".join(repr(heading[:40]) for heading in header[:30] if heading)
        raise Invalid(
            "missing_column",
            f"The file has no column for {' or '.join(missing)}. Its headings are {seen}. "
            f"Name the right one with --map {missing[0]}=HEADING.",
        )
    sheets = list(dict.fromkeys(each[1].sheet or "" for each in candidates if not each[4]))
    if len(sheets) > 1:
        raise Invalid(
            "ambiguous_sheet",
            f"The sheets {', '.join(sheets)} could each be meant. Choose one with --sheet.",
        )
    return grid, skip, header


def _top_rows(grid: Grid) -> Iterator[list[str]]:
    # Quotes look out of place under the wrong delimiter. Under the right one, reading says so.
    with suppress(Invalid):
        for _, row in islice(grid.rows(), _ROWS_ABOVE_HEADER):
            yield [cells.tidy(as_text(cell)) for cell in row[:MAX_COLUMNS]]
