"""Where a command gets its Client, Config, App and settings.

client = connect(data)                  # a command that talks to the server
setup = Setup.read(data, apps)          # a command that needs the App or the stores
setup.app, setup.config, setup.load(JobSettings)

Even `phaseboard --help` imports this module, so each function imports the libraries that it needs.
"""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from phaseboard.cli.folder import DataFolder
from phaseboard.cli.output import warn
from phaseboard.cli.settings import CliSettings
from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.variables import environment, variable_name

if TYPE_CHECKING:
    from phaseboard.api.settings import ApiSettings
    from phaseboard.blackboard.config import Config
    from phaseboard.cli.apps import AppSource
    from phaseboard.client import Client
    from phaseboard.contracts.settings import Settings
    from phaseboard.engine.app import App

STORES = ("redis_url", "database_url")
MIN_AUDIT_KEY_LENGTH = 16
# Under this name `up` posts what its Apps declare, so that no command need import them to ask.
POSTED_COMMANDS = "commands"

S = TypeVar("S", bound="Settings")


def data_folder(data: Path | None = None, *, default: str = "phaseboard") -> DataFolder:
    if not (chosen := data or CliSettings.from_environment().data):
        from platformdirs import user_data_path

        chosen = user_data_path(default)
    return DataFolder(Path(chosen).expanduser().resolve())


def demo_folder(data: Path | None = None) -> DataFolder:
    """Never a folder that holds real cases."""
    folder = data_folder(data, default="phaseboard-demo")
    if folder.in_use and not folder.demo_mark.exists():
        return DataFolder(folder.path / "demo")
    return folder


def connect(data: Path | None = None, *, retry_seconds: float = 10) -> Client:
    """A client for PHASEBOARD_URL, or else for the server that runs on the data folder.

        with connect(data) as client:
            client.summary("claim")

    `data` is the command's --data. A request is repeated for `retry_seconds` if the server is away.
    """
    from phaseboard.client import Client

    settings, folder = CliSettings.from_environment(), data_folder(data)
    server = folder.notice("up") or folder.notice("api")
    if not (server or settings.url or folder.in_use) and (server := demo_folder(data).notice("up")):
        warn(f"Using the demo at {server['url']}.")
    if not (url := settings.url or server.get("url")):
        raise Misconfigured(
            "no_server",
            f"No phaseboard is running on the data folder {folder}. Start `phaseboard up`,"
            " name another folder with --data, or set PHASEBOARD_URL and PHASEBOARD_TOKEN.",
        )
    # The folder's admin token goes to the folder's own server and to no other.
    own = server and same_server(url, server["url"])
    if not (token := settings.token or (server["token"] if own else None)):
        raise Misconfigured("no_token", f"Set PHASEBOARD_TOKEN to a token for {url}.")
    return Client(url, token, retry_seconds=retry_seconds)


def read_settings(kind: type[S], data: Path | None = None) -> S:
    """Settings from the environment or, where it is silent, from the data folder's running `up`.

    limit = read_settings(ClaimSettings, data).claim_limit
    """
    return Setup.read(data).parse(kind)


class Setup:
    """A data folder and settings. Each part is built, and checked, when it is first used."""

    def __init__(self, folder: DataFolder, values: dict[str, str], running: dict[str, str]) -> None:
        self.folder = folder
        # Every setting as text, whichever App it is for: what `up` hands to those that join it.
        self.values = values
        self.running = running  # what the folder's `up` has posted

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
            values = {k: v for k, v in running.items() if k != POSTED_COMMANDS} | values
        return cls(folder, values, running)

    @property
    def settings(self) -> CliSettings:
        return CliSettings.parse(self.values)

    def parse(self, kind: type[S]) -> S:
        """Fill a Settings class, and keep its secrets out of this process's logs."""
        from phaseboard.contracts.redaction import process_redactor

        variables = {variable_name(name): text for name, text in self.values.items()}
        settings = kind.from_environment(os.environ | variables)
        process_redactor().hide_secrets_in(dict(settings))
        return settings

    def load(self, kind: type[S]) -> S:
        """Like `parse`, but refuse a misspelt name: it would leave the default in force."""
        from difflib import get_close_matches

        for given in self.values.keys() - kind.model_fields.keys():
            near = get_close_matches(given, kind.model_fields, n=1, cutoff=0.9)
            if near and given not in self._known_names:
                raise Misconfigured(
                    "unknown_setting",
                    f"{variable_name(given)} is not a setting."
                    f" Did you mean {variable_name(near[0])}?",
                )
        return self.parse(kind)

    @cached_property
    def config(self) -> Config:
        from phaseboard.blackboard.config import Config
        from phaseboard.cli.board_settings import BoardSettings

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
        return Config(**dict(self.load(BoardSettings)))

    @cached_property
    def api_settings(self) -> ApiSettings:
        from phaseboard.api.settings import ApiSettings

        self._secret("token", "admin.token")
        return self.load(ApiSettings)

    @property
    def token(self) -> str:
        return self._secret("token", "admin.token")

    @cached_property
    def app(self) -> App:
        """The built-in App and the user's own as one, checked."""
        from phaseboard.engine.app import App

        if not self._sources:
            raise Misconfigured("no_app", "With --no-orders there is nothing to run. Add --app.")
        app = App.merge(*(source.make(self.load) for source in self._sources))
        if contracts := self.settings.contracts:
            app.load_contracts(contracts)
        app.check()
        return app

    @cached_property
    def _sources(self) -> list[AppSource]:
        from phaseboard.cli.apps import AppSource

        return [AppSource(spec, self.settings.app_dir) for spec in self.settings.all_apps]

    @cached_property
    def _known_names(self) -> set[str]:
        """One App's setting is no misspelling of another's, however alike they are."""
        from phaseboard.api.settings import ApiSettings
        from phaseboard.cli.board_settings import BoardSettings

        kinds = [kind for source in self._sources for kind in source.settings.values()]
        kinds += [ApiSettings, BoardSettings]
        return {*CliSettings._fields, *(name for kind in kinds for name in kind.model_fields)}

    def _secret(self, name: str, file: str) -> str:
        if name not in self.values:
            self.values[name] = self.folder.secret(file)
        return self.values[name]


def own_app(apps: list[str] | None) -> App:
    """The user's Apps or, if there are none, the built-in one: as their code declares them."""
    setup = Setup.read(None, apps, no_orders=bool(apps), join=False)
    setup.values.pop("contracts", None)
    return setup.app


def same_server(url: str, other: str) -> bool:
    return len({urlsplit(u).netloc.replace("localhost:", "127.0.0.1:") for u in (url, other)}) == 1
