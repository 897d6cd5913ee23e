"""The commands that serve any App."""

from phaseboard.cli.declarations import Command

SECTIONS = {
    "Run": [
        Command("up", "phaseboard.cli.up:up", "Run everything, and restart any process that dies."),
        Command("api", "phaseboard.cli.serve:api", "Run the HTTP API and the dashboard."),
        Command("controller", "phaseboard.cli.serve:controller", "Run the timers and the archive."),
        Command("agent", "phaseboard.cli.serve:agent", "Run one agent."),
        Command(
            "jobs",
            "phaseboard.cli.jobs:jobs",
            "Run webhooks, isolated tools and the Apps' own jobs.",
        ),
    ],
    "Workflows and contracts": [
        Command(
            "check",
            "phaseboard.cli.check:check",
            "Check that tables, contracts, tools and agents agree.",
        ),
        Command("graph", "phaseboard.cli.graph:graph", "Print a workflow as a Mermaid diagram."),
        Command(
            "export contracts",
            "phaseboard.cli.contracts:export",
            "Write contracts as versioned JSON Schema.",
        ),
        Command(
            "draft contract",
            "phaseboard.cli.contracts:draft_contract",
            "Draft a contract from recorded calls.",
        ),
    ],
    "Cases and approvals": [
        Command("list", "phaseboard.cli.cases:list_cases", "List cases, newest first."),
        Command("show", "phaseboard.cli.cases:show", "Show a case and its history."),
        Command("cancel", "phaseboard.cli.cases:cancel", "Cancel a case that has not ended."),
        Command(
            "retry",
            "phaseboard.cli.cases:retry",
            "Let a parked case go on, or run a failed one again.",
        ),
        Command(
            "approvals",
            "phaseboard.cli.approvals:approvals",
            "List what waits for a person's decision.",
        ),
        Command("approve", "phaseboard.cli.approvals:approve", "Approve what a case waits for."),
        Command("reject", "phaseboard.cli.approvals:reject", "Reject what a case waits for."),
        Command("resolve", "phaseboard.cli.calls:resolve", "Say whether an unknown call happened."),
        Command("end", "phaseboard.cli.calls:end", "End a parked case although its call stands."),
        Command(
            "discrepancies",
            "phaseboard.cli.calls:discrepancies",
            "List the calls on which the ledger and a case disagree.",
        ),
        Command("dismiss", "phaseboard.cli.calls:dismiss", "Mark a discrepancy as dealt with."),
    ],
    "The audit log and backups": [
        Command(
            "audit verify", "phaseboard.cli.audit:verify", "Check that the audit log is whole."
        ),
        Command(
            "audit head",
            "phaseboard.cli.audit:head",
            "Print the audit log's head, to keep elsewhere.",
        ),
        Command(
            "audit export", "phaseboard.cli.audit:export", "Print the audit log for an auditor."
        ),
        Command(
            "audit replay",
            "phaseboard.cli.audit:replay_case",
            "Show a case as it stood at any step.",
        ),
        Command(
            "erase",
            "phaseboard.cli.audit:erase",
            "Erase a customer's personal data from every store.",
        ),
        Command("backup", "phaseboard.cli.backups:backup", "Write a backup of the system."),
        Command(
            "restore", "phaseboard.cli.backups:restore", "Make a new data folder from a backup."
        ),
    ],
    "Trying an agent out": [
        Command(
            "eval", "phaseboard.cli.evals:evaluate", "Score a phase's agent on a file of cases."
        ),
        Command(
            "shadow",
            "phaseboard.cli.evals:shadow",
            "Run an agent on recorded cases, and show where it differs.",
        ),
    ],
    "Controls and tokens": [
        Command(
            "controls",
            "phaseboard.cli.controls:controls",
            "List the paused phases and the tools that are off.",
        ),
        Command(
            "pause", "phaseboard.cli.controls:pause", "Stop a phase's agent from taking cases."
        ),
        Command("resume", "phaseboard.cli.controls:resume", "Let a paused phase go on."),
        Command("tool off", "phaseboard.cli.controls:tool_off", "Switch a tool off."),
        Command("tool on", "phaseboard.cli.controls:tool_on", "Switch a tool on again."),
        Command("token create", "phaseboard.cli.tokens:create", "Make a named token with a role."),
        Command("token list", "phaseboard.cli.tokens:list_tokens", "List the tokens."),
        Command("token revoke", "phaseboard.cli.tokens:revoke", "Revoke a token."),
    ],
}
# Only these can be an App's instead. The others run without a look at any App's module.
REPLACEABLE = ("list", "show", "cancel", "retry")
