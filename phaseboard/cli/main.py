"""The `phaseboard` command. Only the module of the command that runs is imported."""

import io
import os
import sys
from itertools import pairwise
from pathlib import Path

from phaseboard.cli import engine_commands
from phaseboard.cli.commands import AppCommands, Sections, listed, merge
from phaseboard.cli.declarations import Command
from phaseboard.cli.loading import import_attribute
from phaseboard.cli.output import warn
from phaseboard.contracts.errors import Conflict, Error, Misconfigured, NotFound


def main() -> None:
    """Exit with 0 if all is well, 1 if something was rejected, 2 if the command could not run."""
    _allow_any_text()
    words = sys.argv[1:]
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    try:
        status = _dispatch(words)
    except Exception as error:
        status = _report(error)
    sys.exit(status)


def _allow_any_text() -> None:
    """Under an ASCII locale, work in UTF-8. Under another, escape what it cannot print."""
    # Only a new interpreter can change how arguments, variables and file names are decoded.
    # A program that calls `main` and captures its output is not ours to start again.
    if sys.getfilesystemencoding() == "ascii" and sys.stdout is sys.__stdout__:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _dispatch(words: list[str]) -> int:
    """Look no further than is needed: an App's module may be slow to import, or broken."""
    if words == ["--version"]:
        from importlib.metadata import version

        print(f"phaseboard {version('phaseboard')}")
        return 0
    command = _find(words, list(engine_commands.SECTIONS.items()))
    if command and command.name not in engine_commands.REPLACEABLE:
        return _run(command, words, None)
    apps = AppCommands(_data_option(words))
    command = _find(words, merge(apps.of_main_app())) or _find(words, merge(apps.of_all_apps()))
    for failure in apps.failures:
        _warn_without_secrets(failure)
    if command:
        return _run(command, words, apps.settings.app_dir)
    return _explain(words, merge(apps.of_all_apps()))


def _find(words: list[str], sections: Sections) -> Command | None:
    found = (c for c in listed(sections) if words[: len(c.name.split())] == c.name.split())
    return next(found, None)


def _data_option(words: list[str]) -> Path | None:
    """Read ahead of the command's own parser, because it decides which commands there are."""
    parts = [p for word in words for p in (word.split("=", 1) if word[:2] == "--" else [word])]
    folders = [value for name, value in pairwise(parts) if name == "--data"]
    return Path(folders[-1]) if folders else None


def _run(command: Command, words: list[str], app_dir: str | None) -> int:
    import inspect

    import typer

    function = import_attribute(command.function, app_dir)
    if inspect.iscoroutinefunction(function):
        raise Misconfigured("bad_app", f"The command {command.function} must not be async.")
    cli = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    cli.command(
        help=f"{command.help}\n\n{inspect.getdoc(function) or ''}",
        context_settings={"help_option_names": ["-h", "--help"]},
    )(function)
    cli(words[len(command.name.split()) :], prog_name=f"phaseboard {command.name}")
    return 0


def _report(error: Exception) -> int:
    """Say what went wrong, and return the exit status."""
    if isinstance(error, Error):
        warn(error.message)
    elif isinstance(error, OSError):
        warn(f"{os.fsdecode(error.filename)}: {error.strerror}." if error.filename else str(error))
    elif isinstance(error, UnicodeEncodeError) and (garbled := _garbled_arguments()):
        warn(f"The argument {garbled[0]!r} is not {sys.getfilesystemencoding()} text.")
    else:
        from traceback import format_exception

        _warn_without_secrets("".join(format_exception(error)))
    return 1 if isinstance(error, NotFound | Conflict) else 2


def _garbled_arguments() -> list[bytes]:
    """Python keeps each byte that it cannot decode as a lone surrogate."""
    return [os.fsencode(word) for word in sys.argv if any("\udc80" <= c <= "\udcff" for c in word)]


def _warn_without_secrets(text: str) -> None:
    from phaseboard.contracts.redaction import process_redactor

    warn(process_redactor().clean(text))


def _explain(words: list[str], sections: Sections) -> int:
    """Answer a command line that names no command."""
    names = [command.name for command in listed(sections)]
    group = [name for name in names if name.split()[:1] == words[:1]]
    asks_for_help = not {"-h", "--help"}.isdisjoint(words)
    if not words or (asks_for_help and words[0].startswith("-")):
        print(_help(sections, names))
        return 0
    if group and asks_for_help and words[1].startswith("-"):
        print(_help(sections, group))
        return 0
    from difflib import get_close_matches

    near = group or get_close_matches(words[0], names) or ["--help"]
    tried = " ".join(words[: 2 if group else 1])
    choices = " or ".join(f"`phaseboard {name}`" for name in near)
    warn(f"There is no command {tried!r}. Try {choices}.")
    return 2


def _help(sections: Sections, names: list[str]) -> str:
    width = max(map(len, names))
    parts = ["Usage: phaseboard COMMAND [OPTIONS]", "Agents you can trust with money and stock."]
    for title, commands in sections:
        if rows := [f"  {c.name:{width}}  {c.help}" for c in commands if c.name in names]:
            parts.append("\n".join([f"{title}:", *rows]))
    parts.append("Try `phaseboard up --demo`. Each command has its own --help.")
    return "\n\n".join(parts)
