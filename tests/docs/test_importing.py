import re

from phaseboard.shop.imports.files.columns import ORDERS, TAX_NAMES
from tests.support.paths import ROOT

PAGE = (ROOT / "docs" / "importing.md").read_text("utf-8")


def test_the_first_example_reads_as_the_page_says(read_entries):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
    good, bad = read_entries(blocks["csv"])
    assert (good.id, len(good.order.lines), bad.id) == ("1001", 2, "1002")
    assert bad.reason == blocks["text"].strip()


def test_every_field_is_listed_and_each_heading_shown_is_known():
    unlisted = [field for field in ORDERS.names if f"`{field}`" not in PAGE]
    assert unlisted == ["discount", *TAX_NAMES[1:-1]]
    for field, headings in re.findall(r"^\| `(\w+)` \| (\w[^|]*) \|", PAGE, re.MULTILINE):
        for heading in headings.split(", "):
            assert ORDERS.match([heading], {}) == {field: 0}
