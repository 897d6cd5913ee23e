"""Where a command gets its Client, Config, App and settings. No other module reads PHASEBOARD_*.

client = connect(data)                  # a command that talks to the server
setup = Setup.read(data, apps)          # a command that needs the App or the stores
setup.app, setup.config, setup.load(AnyModel)
"""

from __future__ import annotations

import dataclasses
import os
import sys
from difflib import get_close_matches
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from platformdirs import user_data_path

from phaseboard.cli.folder import DataFolder
from phaseboard.cli.output import warn
from phaseboard.contracts.errors import Misconfigured

if TYPE_CHECKING:
    from phaseboard.api.settings import ApiSettings
    from phaseboard.blackboard.config import Config
    from phaseboard.client import Client
    from phaseboard.engine.app import App

PREFIX = "PHASEBOARD_"
STORES = ("redis_url", "database_url")
MIN_AUDIT_KEY_LENGTH = 16

Model = TypeVar("Model")


def environment() -> dict[str, str]:
    """PHASEBOARD_LEASE_SECONDS as "lease_seconds", and so on. An empty variable is not set."""
    return {
        name.removeprefix(PREFIX).lower(): value.strip()
        for name, value in os.environ.items()
        if name.startswith(PREFIX) and value.strip()
    }


def data_folder(data: Path | None = None, *, default: str = "phaseboard") -> DataFolder:
    chosen = data or environment().get("data") or user_data_path(default)
    return DataFolder(Path(chosen).expanduser().resolve())


def demo_folder(data: Path | None = None) -> DataFolder:
    """Never a folder that holds a real shop's orders."""
    folder = data_folder(data, default="phaseboard-demo")
    if folder.in_use and not folder.demo_mark.exists():
        return DataFolder(folder.path / "demo")
    return folder


def connect(data: Path | None = None, *, retry_seconds: float = 10) -> Client:
    """A client for PHASEBOARD_URL, or else for the server that runs on the data folder."""
    from phaseboard.client import Client

    values, folder = environment(), data_folder(data)
    server = folder.notice("up") or folder.notice("api")
    if not (server or "url" in values or folder.in_use) and (
        server := demo_folder(data).notice("up")
    ):
        warn(f"Using the demo at {server['url']}.")
    if not (url := values.get("url") or server.get("url")):
        raise Misconfigured(
            "no_server",
            f"No phaseboard is running on the data folder {folder}. Start `phaseboard up`,"
            " name another folder with --data, or set PHASEBOARD_URL and PHASEBOARD_TOKEN.",
        )
    # The folder's admin token goes to the folder's own server and to no other.
    own = server and _address(url) == _address(server["url"])
    if not (token := values.get("token") or (server["token"] if own else None)):
        raise Misconfigured("no_token", f"Set PHASEBOARD_TOKEN to a token for {url}.")
    return Client(url, token, retry_seconds=retry_seconds)


@dataclasses.dataclass
class Setup:
    """A data folder and settings. Each part is built, and checked, when it is first used."""

    folder: DataFolder
    values: dict[str, str]

    @classmethod
    def read(
        cls,
        data: Path | None = None,
        apps: list[str] | None = None,
        no_orders: bool = False,
        *,
        join: bool = True,
    ) -> Setup:
        """The options, over the environment, over the settings of the folder's running `up`."""
        folder, values = data_folder(data), environment()
        if apps:
            values["app"] = ",".join(apps)
        if "app" in values:
            values.setdefault("app_dir", os.getcwd())
        if "contracts" in values:  # a process that joins may start in another folder
            values["contracts"] = os.path.abspath(os.path.expanduser(values["contracts"]))
        if no_orders:
            values["no_orders"] = "1"
        running = folder.notice("up") if join else {}
        if all(values[name] == running.get(name) for name in STORES if name in values):
            values = running | values
        return cls(folder, values)

    def load(self, model: type[Model]) -> Model:
        """Fill a pydantic model or a dataclass: each field from PHASEBOARD_<FIELD>."""
        from pydantic import TypeAdapter, ValidationError

        kind: Any = model
        names = list(getattr(kind, "model_fields", None) or kind.__dataclass_fields__)
        for given in self.values.keys() - names:
            # A misspelt limit would silently leave the default in force.
            for meant in get_close_matches(given, names, n=1, cutoff=0.9):
                raise Misconfigured(
                    "unknown_setting",
                    f"{_variable(given)} is not a setting. Did you mean {_variable(meant)}?",
                )
        try:
            given_values = {name: self.values[name] for name in names if name in self.values}
            return TypeAdapter(model).validate_python(given_values)
        except ValidationError as error:
            problems = (
                f"{_variable(each['loc'][0]) if each['loc'] else 'Settings'}:"
                f" {each['msg'].removeprefix('Value error, ')}"
                for each in error.errors()
            )
            raise Misconfigured("bad_setting", "\n".join(problems)) from None

    @cached_property
    def config(self) -> Config:
        from phaseboard.blackboard.config import Config

        if not all(name in self.values for name in STORES):
            raise Misconfigured(
                "no_stores",
                f"There is no `phaseboard up` to join on the data folder {self.folder}. Start"
                " one, or set both PHASEBOARD_REDIS_URL and PHASEBOARD_DATABASE_URL.",
            )
        if len(self._secret("audit_key", "audit.key")) < MIN_AUDIT_KEY_LENGTH:
            raise Misconfigured(
                "bad_setting",
                f"PHASEBOARD_AUDIT_KEY needs at least {MIN_AUDIT_KEY_LENGTH} characters."
                " `openssl rand -hex 32` makes a good one.",
            )
        return self.load(Config)

    @cached_property
    def api_settings(self) -> ApiSettings:
        from phaseboard.api.settings import ApiSettings

        self._secret("token", "admin.token")
        return self.load(ApiSettings)

    @property
    def token(self) -> str:
        return self._secret("token", "admin.token")

    @property
    def has_orders(self) -> bool:
        return self.values.get("no_orders", "0").lower() in ("0", "false", "no", "off")

    @cached_property
    def app(self) -> App:
        """Orders and the user's own Apps as one, checked."""
        from phaseboard.engine.app import App

        specs = dict.fromkeys(self.values.get("app", "").replace(",", " ").split())
        apps = [self._import_app(spec) for spec in specs]
        if self.has_orders:
            from phaseboard.shop.app import order_app
            from phaseboard.shop.settings import ShopSettings

            apps.insert(0, order_app(self.load(ShopSettings)))
        if not apps:
            raise Misconfigured("no_app", "Without orders there is nothing to run. Add --app.")
        app = App.merge(*apps)
        if "contracts" in self.values:
            app.load_contracts(self.values["contracts"])
        app.check()
        return app

    def _secret(self, name: str, file: str) -> str:
        if name not in self.values:
            self.values[name] = self.folder.secret(file)
        return self.values[name]

    def _import_app(self, spec: str) -> App:
        from phaseboard.engine.app import App

        where, _, attribute = spec.partition(":")
        name = where.removesuffix(".py").removeprefix("./").replace("/", ".")
        folder = self.values["app_dir"]
        if not all(name.split(".")):
            raise Misconfigured("bad_app", f"--app takes MODULE:ATTR, like shop:app, not {spec}.")
        if folder not in sys.path:
            sys.path.insert(0, folder)
        try:
            module = import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise  # The module's own import failed, and its traceback says where.
            raise Misconfigured("bad_app", f"There is no module {name!r} in {folder}.") from None
        if isinstance(app := getattr(module, attribute or "app", None), App):
            return app
        found = [f"{name}:{key}" for key, value in vars(module).items() if isinstance(value, App)]
        hint = f"Did you mean {' or '.join(found)}?" if found else f"{module!r} holds none."
        raise Misconfigured("bad_app", f"{spec} is not a phaseboard App. {hint}")


def own_app(apps: list[str] | None) -> App:
    """The user's Apps or, if there are none, orders: as their code declares them."""
    setup = Setup.read(None, apps, no_orders=bool(apps), join=False)
    setup.values.pop("contracts", None)
    return setup.app


def _variable(name: object) -> str:
    return f"{PREFIX}{name}".upper()


def _address(url: str) -> str:
    return urlsplit(url).netloc.replace("localhost:", "127.0.0.1:")
