import re
import shlex

from phaseboard.shop.imports.files.columns import PRODUCTS
from tests.support.manual import blocks, save_files
from tests.support.paths import ROOT

PAGE = ROOT / "docs" / "catalog.md"


def test_the_commands_print_what_the_page_shows(shop, shop_command, tmp_path):
    save_files(PAGE, tmp_path)
    for block in blocks(PAGE):
        if block.language == "sh":
            commands = (shlex.split(line)[1:] for line in block.text.splitlines())
            printed = "".join(shop_command(*words).out for words in commands)
        elif block.title == "output":
            assert block.text in printed


def test_the_fields_and_headings_shown_are_those_that_are_read():
    table = PAGE.read_text("utf-8").partition("## Change prices")[0]
    rows = re.findall(r"^\| `(\w+)` \|([^|]*)\|", table, re.MULTILINE)
    assert {field for field, _ in rows} == set(PRODUCTS.names)
    for field, headings in rows:
        for heading in filter(str.strip, headings.split(",")):
            assert PRODUCTS.match([heading], {}) == {field: 0}
