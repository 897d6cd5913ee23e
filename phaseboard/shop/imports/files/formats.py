"""From a file's bytes to grids of cells or JSON documents, and back to CSV."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from phaseboard import Invalid
from phaseboard.shop.imports.encoding import decode
from phaseboard.shop.imports.files.cells import escape
from phaseboard.shop.imports.files.options import Options

MAX_FILE_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000
MAX_COLUMNS = 1_000
# A sheet is held as one block, out to its farthest cell.
MAX_SHEET_CELLS = 50_000_000

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_NO_RESULT = re.compile(rb'<c (?![^>]*t="str")[^>]*><f>[^<]*</f>(<v ?/>|<v></v>)?</c>')
_DECODER = msgspec.json.Decoder(float_hook=Decimal)

Rows = Iterator[tuple[int, Sequence[Any]]]


@dataclass(frozen=True)
class Grid:
    """One way to see a file as numbered rows: a sheet, or text split at one delimiter."""

    rows: Callable[[], Rows]
    sheet: str | None = None
    # None where cells come typed, as numbers and dates.
    delimiter: str | None = None


@dataclass(frozen=True)
class Documents:
    """A JSON file's objects, each still as text, with the line that it starts on."""

    items: list[tuple[int, bytes]]

    def first(self) -> dict[str, Any]:
        for _, raw in self.items:
            try:
                return parse_json(raw)
            except Invalid:
                continue
        return {}

    def grid(self) -> Grid:
        """Flat objects as the rows of a table."""
        keys: dict[str, None] = {}
        for line, raw in self.items:
            try:
                keys.update(dict.fromkeys(parse_json(raw)))
            except Invalid as error:
                raise unreadable(f"Line {line}: {error.message}") from None
        if len(keys) > MAX_COLUMNS:
            raise Invalid("file_too_large", f"The rows have over {MAX_COLUMNS:,} different keys.")

        def rows() -> Rows:
            yield 1, list(keys)
            for line, raw in self.items:
                yield line, list(map(parse_json(raw).get, keys))

        return Grid(rows)


Content = list[Grid] | Documents


def unreadable(message: str) -> Invalid:
    return Invalid("unreadable_file", message)


def parse_json(raw: bytes) -> dict[str, Any]:
    """A JSON object whose numbers keep every digit."""
    try:
        value = _DECODER.decode(raw)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise Invalid("invalid_json", f"This is not valid JSON ({error}).") from None
    if not isinstance(value, dict):
        raise Invalid("invalid_json", "This is not a JSON object.")
    return value


def load(path: Path, options: Options) -> tuple[Content, str | None]:
    """Open a file by what it holds, whatever its name. Also gives its encoding, if it is text."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise unreadable(f"Cannot read {path}: {error.strerror}.") from None
    _check_size(len(data))
    if data.startswith(_WORKBOOK_STARTS):
        return _sheets(data, options.sheet), None
    text, encoding = _text(data, options.encoding)
    if not text or text.isspace():
        raise unreadable(f"{path.name} is empty.")
    del data
    utf8 = text.encode()
    if _JSON_START.match(text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return Documents(_documents(utf8)), encoding
    return [Grid(partial(_csv_rows, utf8, each), delimiter=each) for each in ",;\t|"], encoding


def write_csv(path: Path, rows: Iterable[Sequence[str]], delimiter: str = ",") -> None:
    # Without the byte order mark, Excel misreads UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        # Quoted, since a spreadsheet set to another delimiter would start a new cell at one.
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL)
        writer.writerows([escape(cell) for cell in row] for row in rows)


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise Invalid(
            "file_too_large", f"The file holds more than {MAX_FILE_BYTES >> 20} MB. Split it."
        )


def _text(data: bytes, named: str | None) -> tuple[str, str]:
    text, encoding = decode(data, named) or ("", "")
    if not encoding or "\0" in text[:8]:
        raise unreadable(
            f"The file is not a workbook, nor text in {named or 'UTF-8 or Windows-1252'}. "
            "Save it as CSV UTF-8, or name its encoding, as in --encoding cp1250."
        )
    return text.rstrip("\x1a"), encoding


def _csv_rows(utf8: bytes, delimiter: str) -> Rows:
    text = io.TextIOWrapper(io.BytesIO(utf8), encoding="utf-8", newline="")
    # Strict, or a quote left open would swallow the rows after it.
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise unreadable(f"Line {line} has a quote out of place or left open ({error}).") from None


def _sheets(data: bytes, wanted: str | None) -> list[Grid]:
    try:
        if data.startswith(b"PK"):
            _check_archive(zipfile.ZipFile(io.BytesIO(data)))
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [name for name in book.sheet_names if wanted in (None, name)]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise unreadable(f"The workbook is damaged or has a password ({error}).") from None
    if not sheets:
        raise unreadable(f"There is no sheet {wanted!r}, only {', '.join(book.sheet_names)}.")
    return [Grid(partial(_sheet_rows, sheet), sheet.name) for sheet in sheets if sheet.start]


def _sheet_rows(sheet: CalamineSheet) -> Rows:
    rows: Iterable[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for line, row in enumerate(rows, 1):
        yield line, [cell.value if isinstance(cell, CellError) else cell for cell in row]


def _check_archive(archive: zipfile.ZipFile) -> None:
    """Refuse what the workbook library would run out of memory on, or read as empty cells."""
    _check_size(sum(each.file_size for each in archive.filelist))
    for name in archive.namelist():
        if not name.startswith("xl/worksheets/sheet"):
            continue
        with archive.open(name) as sheet:
            while xml := sheet.read(2**20):
                if far := re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"', xml):
                    width = sum((c - 64) * 26**n for n, c in enumerate(reversed(far[1])))
                    if width * int(far[2]) > MAX_SHEET_CELLS:
                        raise Invalid(
                            "file_too_large",
                            f"A sheet reaches to cell {(far[1] + far[2]).decode()}, which makes "
                            f"over {MAX_SHEET_CELLS:,} cells. Delete unused rows and columns.",
                        )
                if b"</f>" in xml and _NO_RESULT.search(xml):
                    raise unreadable(
                        "The workbook has formulas that were never worked out. "
                        "Open it in a spreadsheet and save it again."
                    )


def _documents(data: bytes) -> list[tuple[int, bytes]]:
    try:
        whole = msgspec.json.decode(data, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
        if isinstance(whole, dict):
            inner = whole.get("orders") or whole.get("products") or whole.get("shipments")
            if inner:
                whole = msgspec.json.decode(inner, type=list[msgspec.Raw])
            else:
                wrapped = whole.get("order") if len(whole) == 1 else None
                whole = [wrapped or msgspec.Raw(data.strip())]
    except (ValueError, RecursionError) as error:
        if data.lstrip().startswith(b"[") or not re.search(rb"(?m)^\{.*\}[ \t\r]*$", data):
            raise unreadable(f"The file is not valid JSON ({error}).") from None
        return [(line, raw) for line, raw in enumerate(data.splitlines(), 1) if raw.strip()]
    items, line, position = [], 1, 0
    for raw in map(bytes, whole):
        start = data.index(raw, position)
        line += data.count(b"\n", position, start)
        items.append((line, raw))
        line, position = line + raw.count(b"\n"), start + len(raw)
    return items
