"""What users import: it can be found, and says how it is used."""

import inspect
import pkgutil
import subprocess
import sys
from functools import cached_property
from importlib import import_module

import pytest

import phaseboard
import phaseboard.ext
from tests.support.paths import ROOT

EXT = [f"phaseboard.ext.{each.name}" for each in pkgutil.iter_modules(phaseboard.ext.__path__)]
PUBLIC = ["phaseboard", "phaseboard.client", "phaseboard.langchain", "phaseboard.testing", *EXT]


def own_doc(thing):
    """Not one that was inherited, or that a dataclass made of its signature."""
    doc = vars(thing).get("__doc__") if inspect.isclass(thing) else thing.__doc__
    return doc and not doc.startswith(f"{getattr(thing, '__name__', '')}(")


def undocumented(name, thing):
    if not (callable(thing) and getattr(thing, "__module__", "").startswith("phaseboard")):
        return
    if not own_doc(thing):
        yield name
    for kind in thing.__mro__ if inspect.isclass(thing) else ():
        for attribute, value in vars(kind).items() if "phaseboard" in kind.__module__ else ():
            is_code = inspect.isroutine(value) or isinstance(value, property | cached_property)
            if is_code and attribute[0] != "_" and not inspect.getdoc(getattr(thing, attribute)):
                yield f"{name}.{attribute}"


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_class_function_and_method_has_a_docstring(module):
    found = import_module(module)
    assert [gap for name in found.__all__ for gap in undocumented(name, getattr(found, name))] == []


@pytest.mark.parametrize("module", EXT)
def test_every_name_in_ext_is_in_the_reference(module):
    reference = (ROOT / "docs/ext.md").read_text(encoding="utf-8")
    section = reference.partition(f"## `{module}`")[2].partition("\n## ")[0]
    names = import_module(module).__all__
    assert [
        name for name in names if f"`{name}`" not in section and f"`{name}(" not in section
    ] == []


def test_dir_shows_every_name():
    assert {"App", "Case", "ModelAgent", "tool"} <= set(dir(phaseboard))
    assert sorted(phaseboard.__all__) == sorted(phaseboard._HOME_OF)


def test_an_error_or_the_client_loads_no_server(tmp_path):
    program = (
        "import sys; from phaseboard import Invalid; from phaseboard.client import Client\n"
        "print({'fastapi', 'pydantic', 'redis', 'sqlalchemy'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) == b"set()\n"


@pytest.mark.parametrize("name", ["agents", "blackboard", "dashboard", "phases", "tools"])
def test_a_link_at_the_top_level_leads_into_the_package_and_is_not_installed(name, tmp_path):
    assert (ROOT / name).resolve() == ROOT / "phaseboard" / name
    # OpenAI's SDK is imported as `agents`, and must not find ours in its place.
    program = f"import importlib.util as u; print(getattr(u.find_spec({name!r}), 'origin', None))"
    found = subprocess.check_output([sys.executable, "-I", "-c", program], cwd=tmp_path, text=True)
    assert "site-packages" in found or found == "None\n"
