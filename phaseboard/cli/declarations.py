"""What an App's module declares to the command line."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from threading import Event

    from phaseboard.client import Client


class Command(NamedTuple):
    """A command's words, its function as MODULE:ATTR, and its line in the help.

        Command("claims total", "claims.commands:total", "Add up the open claims.")

    The function's module is imported only when the command runs. With `replaces`, the main App's
    `list`, `show`, `cancel` or `retry` takes the place of the engine's.
    """

    name: str
    function: str
    help: str
    replaces: bool = False


class Commands(NamedTuple):
    """An App's commands by their heading in the help. Name it COMMANDS in the App's module.

        COMMANDS = Commands({"Expense claims": [Command(...), Command(...)]}, workflow="claim")

    `workflow` is the one that is meant when --workflow is left out, and `demo` names a `Demo` as
    MODULE:ATTR. Both count only for the main App: the built-in one or, with --no-orders, the
    first --app.
    """

    sections: Mapping[str, Sequence[Command]] = {}
    workflow: str | None = None
    demo: str | None = None


class Demo(NamedTuple):
    """What `phaseboard up --demo` adds, in a data folder and on stores of its own.

        DEMO = Demo(submit_claims, defaults={"claim_limit": "50"}, overrides={"bank": "sandbox"})

    `run(client, stop, tell)` is called in a thread, and must return once `stop` is set.
    `tell(text, path)` prints a line with a link to that page. `app` is a further App, as
    MODULE:ATTR. Settings in `defaults` yield to the environment, and those in `overrides` do not.
    """

    run: Callable[["Client", "Event", Callable[[str, str], None]], None]
    app: str | None = None
    defaults: Mapping[str, str] = {}
    overrides: Mapping[str, str] = {}
