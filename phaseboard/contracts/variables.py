"""The PHASEBOARD_* variables as text. It imports no library, so client commands can afford it."""

import os
from collections.abc import Mapping

PREFIX = "PHASEBOARD_"


def variable_name(setting: str) -> str:
    return f"{PREFIX}{setting}".upper()


def set_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that are not blank, stripped, by their names in lower case."""
    return {name.lower(): text.strip() for name, text in variables.items() if text.strip()}


def environment() -> dict[str, str]:
    """This process's settings: PHASEBOARD_LEASE_SECONDS as "lease_seconds", and so on."""
    ours = {k.removeprefix(PREFIX): v for k, v in os.environ.items() if k.startswith(PREFIX)}
    return set_variables(ours)
