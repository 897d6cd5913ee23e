"""A fixture's name has one meaning in the whole tree, and the fixture says what it is."""

import ast
from collections import defaultdict

from tests.support.paths import ROOT


def fixtures():
    """The name, place and docstring of each fixture. From the source, whichever tests are run."""
    for file in sorted(ROOT.glob("tests/**/*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            for decorator in getattr(node, "decorator_list", []):
                if ast.unparse(getattr(decorator, "func", decorator)).endswith("fixture"):
                    options = {each.arg: each.value for each in getattr(decorator, "keywords", [])}
                    name = options["name"].value if "name" in options else node.name
                    yield name, f"{file.relative_to(ROOT)}:{node.lineno}", ast.get_docstring(node)


def test_no_fixture_name_is_defined_twice():
    places = defaultdict(list)
    for name, place, _ in fixtures():
        places[name].append(place)
    assert "database_url" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}


def test_each_fixture_says_in_one_line_what_it_is():
    assert [place for _, place, said in fixtures() if not said or "\n" in said] == []
