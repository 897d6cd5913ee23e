"""What the architecture page names is there."""

import re

from tests.support.paths import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
PACKAGE = ROOT / "phaseboard"


def test_each_path_exists():
    paths = set(re.findall(r"`((?:\w+/)+(?:\w+\.\w+)?)`", PAGE))
    assert len(paths) > 40
    assert [
        path for path in paths if not ((PACKAGE / path).exists() or (ROOT / path).exists())
    ] == []


def test_each_name_stands_in_the_file_given_for_it():
    named = re.findall(r"`(\w+)`\s+(?:in|of)\s+`([\w/]+\.py)`", PAGE)
    assert len(named) > 5
    texts = {path: (PACKAGE / path).read_text(encoding="utf-8") for _, path in named}
    assert [n for n, path in named if not re.search(rf"(def|class) {n}\b", texts[path])] == []


def test_the_map_has_each_key_of_the_scripts():
    lua = "".join(path.read_text(encoding="utf-8") for path in PACKAGE.glob("blackboard/lua/*"))
    keys = set(re.findall(r'prefix \.\. "(\w+)', lua)) | {"meta", "queue", "suspects"}
    table = PAGE.partition("## Redis keys")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)", table, re.MULTILINE)) == keys
