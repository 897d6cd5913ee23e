"""Which commands there are: the engine's, and those that the Apps' modules declare."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from phaseboard.cli import engine_commands
from phaseboard.cli.context import POSTED_COMMANDS, Setup, same_server
from phaseboard.cli.declarations import Command, Commands
from phaseboard.cli.loading import import_module_of
from phaseboard.cli.settings import CliSettings
from phaseboard.contracts.errors import Invalid, Misconfigured

Sections = list[tuple[str, Sequence[Command]]]
Declared = dict[str, Commands]  # by each App's MODULE:ATTR, the main App first


def declared_by(spec: str, settings: CliSettings) -> Commands:
    found = getattr(import_module_of(spec, settings.app_dir), "COMMANDS", None)
    return found if isinstance(found, Commands) else Commands()


def declared_by_main_app(settings: CliSettings) -> Commands:
    return declared_by(settings.all_apps[0], settings) if settings.all_apps else Commands()


def declared_by_all(settings: CliSettings) -> Declared:
    """Raises Misconfigured if two commands clash."""
    declared = {spec: declared_by(spec, settings) for spec in settings.all_apps}
    merge(declared)
    return declared


def merge(declared: Declared) -> Sections:
    """The help's sections: the engine's first one, each App's, and the rest of the engine's."""
    first, *rest = engine_commands.SECTIONS.items()
    owners = {command.name: "phaseboard" for command in listed([first, *rest])}
    added: Sections = []
    for number, (spec, commands) in enumerate(declared.items()):
        if commands in list(declared.values())[:number]:
            continue  # Two Apps of one module share its commands.
        for command in listed(commands.sections.items()):
            if command.replaces:
                _require_replaceable(command, spec, is_main=number == 0)
            else:
                _require_free(command, spec, owners)
            owners[command.name] = spec
        added += commands.sections.items()
    kept = [(title, [c for c in each if owners[c.name] == "phaseboard"]) for title, each in rest]
    return [first, *added, *kept]


def listed(sections: Iterable[tuple[str, Sequence[Command]]]) -> list[Command]:
    return [command for _, commands in sections for command in commands]


class AppCommands:
    """What the Apps declare, for a command that was given this --data."""

    def __init__(self, data: Path | None) -> None:
        setup = Setup.read(data, join=False)
        with suppress(OSError):  # A data folder that cannot be read is for the command to report.
            joined, url = Setup.read(data), setup.settings.url
            # A server elsewhere may run other Apps than the folder's `up` does.
            if not url or same_server(url, joined.running.get("url", "")):
                setup = joined
        self.settings = setup.settings
        self.failures: list[str] = []
        self._declared: Declared = {}
        running = CliSettings.parse(setup.running)
        if POSTED_COMMANDS in setup.running and running.app_dir == self.settings.app_dir:
            self._declared = _decode(setup.running[POSTED_COMMANDS])

    def of_main_app(self) -> Declared:
        return {spec: self._of(spec) for spec in self.settings.all_apps[:1]}

    def of_all_apps(self) -> Declared:
        return {spec: self._of(spec) for spec in self.settings.all_apps}

    def _of(self, spec: str) -> Commands:
        """An App that cannot be imported has no commands, and does not stop the others."""
        if spec not in self._declared:
            try:
                self._declared[spec] = declared_by(spec, self.settings)
            except Exception as error:
                ours = isinstance(error, Misconfigured)
                cause = str(error) if ours else f"{type(error).__name__}: {error}"
                self.failures.append(f"The commands of {spec} cannot be loaded. {cause}")
                self._declared[spec] = Commands()
        return self._declared[spec]


def default_workflow(data: Path | None) -> str:
    """The one that is meant when --workflow is left out."""
    for commands in AppCommands(data).of_main_app().values():
        if commands.workflow:
            return commands.workflow
    raise Invalid("no_workflow", "Name the workflow with --workflow.")


def encode(declared: Declared) -> str:
    return json.dumps(declared)


def _decode(text: str) -> Declared:
    return {
        spec: Commands({t: [Command(*c) for c in each] for t, each in sections.items()}, *rest)
        for spec, (sections, *rest) in json.loads(text).items()
    }


def _require_replaceable(command: Command, spec: str, is_main: bool) -> None:
    if not (is_main and command.name in engine_commands.REPLACEABLE):
        raise Misconfigured(
            "invalid_app",
            f"{spec} cannot replace the command {command.name!r}. Only the first App under"
            f" --no-orders can, and only these: {', '.join(engine_commands.REPLACEABLE)}.",
        )


def _require_free(command: Command, spec: str, owners: dict[str, str]) -> None:
    """One command must not start with all the words of another, as `export` and `export all` do."""
    for name, owner in owners.items():
        if all(a == b for a, b in zip(name.split(), command.name.split(), strict=False)):
            raise Misconfigured(
                "invalid_app",
                f"The command {command.name!r} of {spec} clashes with {name!r} of {owner}."
                " Give it another name.",
            )
