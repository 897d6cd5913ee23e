"""The command line's own settings.

Even `phaseboard --help` reads these, so they are no `Settings`: importing pydantic-settings takes
several times as long as all that it does.
"""

from collections.abc import Mapping
from typing import NamedTuple

from phaseboard.contracts.variables import environment

DEFAULT_APP = "phaseboard.shop:order_app"


class CliSettings(NamedTuple):
    """Each field is the variable PHASEBOARD_<FIELD>."""

    url: str | None
    token: str | None
    data: str | None
    app: list[str]  # each as MODULE:ATTR
    app_dir: str | None
    no_orders: bool
    contracts: str | None
    log_level: str

    @classmethod
    def parse(cls, values: Mapping[str, str]) -> "CliSettings":
        return cls(
            url=values.get("url"),
            token=values.get("token"),
            data=values.get("data"),
            app=values.get("app", "").replace(",", " ").split(),
            app_dir=values.get("app_dir"),
            no_orders=values.get("no_orders", "0").lower() not in ("0", "false", "no", "off"),
            contracts=values.get("contracts"),
            log_level=values.get("log_level", "info"),
        )

    @classmethod
    def from_environment(cls) -> "CliSettings":
        return cls.parse(environment())

    @property
    def all_apps(self) -> list[str]:
        """Each App that runs, once. The first is the main App."""
        return list(dict.fromkeys(self.app if self.no_orders else [DEFAULT_APP, *self.app]))
