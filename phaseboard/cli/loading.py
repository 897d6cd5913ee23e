"""Imports what is named as MODULE:ATTR: an App, a command's function, a demo."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from phaseboard.contracts.errors import Misconfigured


def import_module_of(spec: str, folder: str | None) -> ModuleType:
    """It is looked for in `folder` first."""
    name = spec.partition(":")[0].removesuffix(".py").removeprefix("./").replace("/", ".")
    if not all(name.split(".")):
        raise Misconfigured("bad_app", f"--app takes MODULE:ATTR, like claims:app, not {spec}.")
    # Our own modules must not import a file of the user's that has a library's name.
    if folder and folder not in sys.path and not name.startswith("phaseboard."):
        sys.path.insert(0, folder)
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module's own import failed, and its traceback says where.
        where = f" in {folder}" if folder else ""
        hint = "" if ":" in spec else " Write MODULE:NAME."
        raise Misconfigured("bad_app", f"There is no module {name!r}{where}.{hint}") from None


def import_attribute(spec: str, folder: str | None) -> Any:
    module, name = import_module_of(spec, folder), spec.partition(":")[2]
    if not hasattr(module, name):
        raise Misconfigured("bad_app", f"{spec} names nothing: {module!r} has no {name!r}.")
    return getattr(module, name)
