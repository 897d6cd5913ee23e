"""Runs the commands of the shop's how-to pages, which all start from the first one's files."""

import shlex

import pytest

from tests.support.manual import blocks, save_files
from tests.support.paths import ROOT

FIRST = ROOT / "docs" / "orders.md"


@pytest.mark.parametrize(
    "name", ["orders", "money", "warehouse", "after-the-sale", "invoices", "month-end"]
)
def test_a_pages_commands_print_what_it_shows(open_shop, shop_command, tmp_path, name):
    shop, page = open_shop(), FIRST.with_stem(name)
    save_files(FIRST, tmp_path)
    save_files(page, tmp_path)
    start = [] if page == FIRST else [next(b for b in blocks(FIRST) if b.language == "sh")]
    for block in start + blocks(page):
        if block.language == "sh" and block.runs:
            printed = ""
            for line in block.text.splitlines():
                printed += shop_command(*shlex.split(line, comments=True)[1:]).out
                shop.board.settle()
        elif block.title == "output":
            assert block.text in printed
