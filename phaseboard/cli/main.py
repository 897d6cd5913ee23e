"""The `phaseboard` command. Only the module of the command that runs is imported."""

import os
import sys
from importlib import import_module

# A command's words, its function as module:name in this folder, and its line in the help.
COMMANDS = {
    "Run": {
        "up": ("cli.up:up", "Run everything, and restart any process that dies."),
        "api": ("cli.serve:api", "Run the HTTP API and the dashboard."),
        "controller": ("cli.serve:controller", "Run the timers and the archive."),
        "agent": ("cli.serve:agent", "Run one agent."),
        "jobs": ("cli.jobs:jobs", "Run webhooks, uploads, reconciliation and isolated tools."),
    },
    "Files": {
        "import products": ("shop.imports.commands:products", "Load a catalog and its stock."),
        "import orders": (
            "shop.imports.commands:orders",
            "Submit a file of orders. Safe to run twice.",
        ),
        "draft products": ("shop.imports.commands:draft", "Draft a catalog from a file of orders."),
    },
    "With a language model": {
        "draft order": (
            "shop.assistant.commands:draft",
            "Draft an order from free text or an email.",
        ),
        "ask": ("shop.assistant.commands:ask", "Answer a customer's question about an order."),
    },
    "Workflows and contracts": {
        "check": ("cli.check:check", "Check that tables, contracts, tools and agents agree."),
        "graph": ("cli.graph:graph", "Print a workflow as a Mermaid diagram."),
        "export contracts": ("cli.contracts:export", "Write contracts as versioned JSON Schema."),
        "draft contract": ("cli.contracts:draft_contract", "Draft a contract from recorded calls."),
    },
    "Orders and other cases": {
        "list": ("cli.cases:list_cases", "List orders, newest first."),
        "show": ("cli.cases:show", "Show an order and its history."),
        "cancel": ("cli.cases:cancel", "Cancel an order that has not shipped."),
        "retry": ("cli.cases:retry", "Let a parked order go on, or run a failed one again."),
        "approvals": ("cli.approvals:approvals", "List what waits for a person's decision."),
        "approve": ("cli.approvals:approve", "Approve what an order waits for."),
        "reject": ("cli.approvals:reject", "Reject what an order waits for."),
    },
    "The warehouse": {
        "picks": ("shop.fulfillment.commands:picks", "List what to pick and where to send it."),
        "ship": (
            "shop.fulfillment.commands:ship",
            "Record that an order, or part of one, has left.",
        ),
        "stock": ("shop.fulfillment.commands:stock", "List products and their stock."),
        "receive": ("shop.fulfillment.commands:receive", "Add a delivery to the stock."),
        "count": ("shop.fulfillment.commands:count", "Set a product's stock to what you counted."),
        "adjust": (
            "shop.fulfillment.commands:adjust",
            "Add to a product's stock, or take from it.",
        ),
    },
    "Putting orders right": {
        "address": ("shop.orders.commands:address", "Show or correct where an order ships to."),
        "revise": (
            "shop.orders.commands:revise",
            "Replace an unshipped order by one with other lines.",
        ),
        "paid": ("shop.orders.commands:paid", "Mark an order that waits for its money as paid."),
        "retry-all": (
            "shop.orders.commands:retry_all",
            "Retry every order that failed or parked for a reason.",
        ),
        "holds": (
            "shop.fulfillment.commands:holds",
            "List the orders that are kept from shipping.",
        ),
        "release": ("shop.fulfillment.commands:release", "Let an order on hold ship as it stands."),
    },
    "After the sale": {
        "refund": ("shop.orders.commands:refund", "Give back part or all of an order's money."),
        "return": ("shop.orders.commands:take_return", "Take goods back."),
        "cancel-rest": (
            "shop.orders.commands:cancel_rest",
            "Cancel what has not shipped of an order.",
        ),
        "export orders": (
            "shop.orders.commands:export_orders",
            "Write orders as CSV or JSON Lines.",
        ),
        "export payments": (
            "shop.orders.commands:export_payments",
            "Write sales and credits, for the books.",
        ),
        "export stock": ("shop.orders.commands:export_stock", "Write the catalog and its stock."),
        "reconcile": (
            "shop.orders.commands:reconcile",
            "Compare orders, stock, payments and the provider.",
        ),
    },
    "The audit log and backups": {
        "audit verify": ("cli.audit:verify", "Check that the audit log is whole."),
        "audit head": ("cli.audit:head", "Print the audit log's head, to keep elsewhere."),
        "audit export": ("cli.audit:export", "Print the audit log for an auditor."),
        "audit replay": ("cli.audit:replay_case", "Show an order as it stood at any step."),
        "erase": ("cli.audit:erase", "Erase a customer's personal data from every store."),
        "backup": ("cli.backups:backup", "Write a backup of the system."),
        "restore": ("cli.backups:restore", "Make a new data folder from a backup."),
    },
    "Trying an agent out": {
        "eval": ("cli.evals:evaluate", "Score a phase's agent on a file of cases."),
        "shadow": (
            "cli.evals:shadow",
            "Run an agent on recorded cases, and show where it differs.",
        ),
    },
    "Controls and tokens": {
        "controls": ("cli.controls:controls", "List the paused phases and the tools that are off."),
        "pause": ("cli.controls:pause", "Stop a phase's agent from taking cases."),
        "resume": ("cli.controls:resume", "Let a paused phase go on."),
        "tool off": ("cli.controls:tool_off", "Switch a tool off."),
        "tool on": ("cli.controls:tool_on", "Switch a tool on again."),
        "token create": ("cli.tokens:create", "Make a named token with a role."),
        "token list": ("cli.tokens:list_tokens", "List the tokens."),
        "token revoke": ("cli.tokens:revoke", "Revoke a token."),
    },
}


def main() -> None:
    """Exit with 0 if all is well, 1 if something was rejected, 2 if the command could not run."""
    words = sys.argv[1:]
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    for section in COMMANDS.values():
        for name, (target, summary) in section.items():
            length = len(name.split())
            if words[:length] == name.split():
                sys.exit(_run(name, target, summary, words[length:]))
    sys.exit(_explain(words))


def _run(name: str, target: str, summary: str, arguments: list[str]) -> int:
    import inspect

    import typer

    from phaseboard.cli.output import warn
    from phaseboard.contracts.errors import Conflict, Error, NotFound

    module, function = target.split(":")
    command = getattr(import_module(f"phaseboard.{module}"), function)
    cli = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    cli.command(
        help=f"{summary}\n\n{inspect.getdoc(command) or ''}",
        context_settings={"help_option_names": ["-h", "--help"]},
    )(command)
    try:
        cli(arguments, prog_name=f"phaseboard {name}")
    except Error as error:
        warn(error.message)
        return 1 if isinstance(error, NotFound | Conflict) else 2
    except OSError as error:
        warn(f"{os.fsdecode(error.filename)}: {error.strerror}." if error.filename else str(error))
        return 2
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)  # which hides secrets
        return 2
    return 0


def _explain(words: list[str]) -> int:
    """Answer a command line that names no command."""
    if words == ["--version"]:
        from importlib.metadata import version

        print(f"phaseboard {version('phaseboard')}")
        return 0
    names = [name for section in COMMANDS.values() for name in section]
    group = [name for name in names if name.split()[:1] == words[:1]]
    if not words or words[0] in ("-h", "--help"):
        print(_help(names))
        return 0
    if group and words[1:] in (["-h"], ["--help"]):
        print(_help(group))
        return 0
    from difflib import get_close_matches

    near = group or get_close_matches(words[0], names) or ["--help"]
    tried = " ".join(words[: 2 if group else 1])
    choices = " or ".join(f"`phaseboard {name}`" for name in near)
    print(f"There is no command {tried!r}. Try {choices}.", file=sys.stderr)
    return 2


def _help(names: list[str]) -> str:
    width = max(map(len, names))
    parts = ["Usage: phaseboard COMMAND [OPTIONS]", "Agents you can trust with money and stock."]
    for title, section in COMMANDS.items():
        if rows := [f"  {n:{width}}  {row[1]}" for n, row in section.items() if n in names]:
            parts.append("\n".join([f"{title}:", *rows]))
    parts.append("Try `phaseboard up --demo`. Each command has its own --help.")
    return "\n\n".join(parts)
