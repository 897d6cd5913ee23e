"""Printing for people and programs. Text from a case is never markup or a terminal command."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def say(text: str = "") -> None:
    """Print a line, with any control character escaped: `say(f"Paid {claim_id}.")`."""
    print(_harmless(text), flush=True)


def warn(text: str) -> None:
    """Like `say`, but to stderr, so that it stays out of what a script reads."""
    print(_harmless(text), file=sys.stderr, flush=True)


def say_json(value: object) -> None:
    """Print JSON for --json: indented on a terminal, and on one line in a pipe."""
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None), flush=True)


def say_table(header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    """One line a row, never wrapped or cut, so that ids can be copied and lines searched.

    say_table(["ID", "AMOUNT"], [["C1", "12.50"], ["C2", "7.00"]])
    """
    from rich.cells import cell_len

    lines = [[_cell(value) for value in row] for row in (*([header] if header else []), *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (c + " " * (w - cell_len(c)) for c, w in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yields a function of (stage, done, total). The bar shows only on a terminal.

    with progress_bar() as show:
        show("sending", 40, 100)
    """
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage.capitalize(), completed=done, total=total
        )


def _cell(value: object) -> str:
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False)
    return _harmless("" if value is None else str(value)).replace("\n", " ")


def _harmless(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
