"""Commands for the audit log. All but `erase` also work while the system is stopped."""

import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument, Exit, Option

from phaseboard.blackboard import audit, chain, replay, verification
from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.records import CaseKey, timestamp
from phaseboard.cli import stores
from phaseboard.cli.commands import default_workflow
from phaseboard.cli.context import Setup, connect
from phaseboard.cli.options import AsJson, Data, Workflow
from phaseboard.cli.output import say, say_json, say_table, warn
from phaseboard.contracts.errors import Invalid, NotFound
from phaseboard.contracts.plurals import counted

MAX_HEADS_BYTES = 16 * 2**20
ERASE_SECONDS = 3600  # it ends by rewriting SQLite's whole file


def verify(
    heads: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Heads that `audit head` printed earlier. All must still hold."
        ),
    ] = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Names the first row of each partition that was changed, removed, inserted or reordered.
    Also checks each transition and tool call against its table, and each input against its digest.
    """
    setup, kept = Setup.read(data), _read_heads(heads) if heads else []
    with stores.snapshot(setup) as conn:
        report = verification.verify(conn, stores.audit_key(setup), kept)
    if as_json:
        say_json(asdict(report) | {"heads": list(map(str, report.heads))})
    elif report.faults:
        for finding in report.findings:
            say(finding.message)
        say(f"The audit log is NOT whole: {counted(report.faults, 'fault')}.")
    else:
        size = f"{counted(report.rows, 'row')}, {counted(report.cases, 'case')}"
        say(f"The audit log is whole: {size}.")
        steps = counted(report.transitions, "transition"), counted(report.tool_calls, "tool call")
        say("Its {} and {} were allowed at the time.".format(*steps))
        if heads:
            say(f"It still has the {counted(len(kept), 'head')} that you kept.")
    if report.faults:
        raise Exit(1)


def head(data: Data = None) -> None:
    """One line for each partition. Append them to a file where the database's users cannot write,
    and give that to `audit verify --heads`.
    """
    with stores.snapshot(Setup.read(data)) as conn:
        for each in chain.heads(conn):
            say(str(each))


def export(
    id: Annotated[str | None, Argument(metavar="[ID]", help="Only this case.")] = None,
    raw: Annotated[bool, Option("--raw", help="The rows as stored, with their chain.")] = False,
    workflow: Workflow = None,
    data: Data = None,
) -> None:
    """Prints JSON lines: an event on each, with its row, case, time and actor."""
    key, found = _key(workflow, id, data) if id else None, False
    encode = msgspec.json.Encoder().encode_lines
    with stores.snapshot(Setup.read(data)) as conn, suppress(BrokenPipeError):
        for row in replay.stored_rows(conn, key):
            if workflow and CaseKey.parse(row.key).workflow != workflow:
                continue
            lines = (
                [row._asdict()]
                if raw
                else [
                    {"partition": row.partition, "row": row.seq, "case": row.key or None}
                    | {"at": timestamp(entry.at), "actor": entry.actor, "event": event}
                    for entry in audit.decode_entries(row.entries)
                    for event in msgspec.json.decode(entry.events, type=list[msgspec.Raw])
                ]
            )
            found = True
            sys.stdout.buffer.write(encode(lines))
    if key and not found:
        raise NotFound("unknown_case", f"The audit log has nothing of {key}.")


def replay_case(
    id: Annotated[str, Argument(metavar="ID")],
    step: Annotated[
        int | None, Option(metavar="N", min=1, help="Print the case as it stood after this step.")
    ] = None,
    workflow: Workflow = None,
    data: Data = None,
) -> None:
    """Lists the steps of a case, rebuilt from the audit log alone."""
    with stores.snapshot(Setup.read(data)) as conn:
        steps = replay.steps(conn, key := _key(workflow, id, data))
    if step:
        if step > len(steps):
            raise NotFound("unknown_step", f"{key} has only {counted(len(steps), 'step')}.")
        entry = steps[step - 1]
        made = {"case": key, "step": step, "at": timestamp(entry.at), "actor": entry.actor}
        return say_json(made | replay.state_after(steps[:step]))
    table, case = [], CaseHash()
    for number, entry in enumerate(steps, 1):
        case.update(entry.changed)
        events = ", ".join(str(event.get("tool") or event["type"]) for event in entry.read_events())
        standing = case.phase, case.status
        table.append([number, timestamp(entry.at), entry.actor, *standing, events])
    return say_table(["STEP", "AT", "ACTOR", "PHASE", "STATUS", "EVENTS"], table)


def erase(
    customer: Annotated[
        str | None, Argument(metavar="[CUSTOMER]", help="The id, or the email of one who has none.")
    ] = None,
    label: Annotated[str, Option(metavar="NAME", help="The label that names them.")] = "customer",
    case: Annotated[
        str | None, Option("--id", metavar="ID", help="Erase one case instead: a guest's.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Erase. It cannot be undone.")] = False,
    workflow: Workflow = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Amounts, lines and ids are kept, and the audit log stays whole. Without --yes it only says
    what it would erase. Backups and exports made earlier keep their copies.
    """
    with connect(data) as client:
        client.timeout_seconds = ERASE_SECONDS
        one = case and _key(workflow, case, data)
        done = client.erase(customer, label=label, case=one, dry_run=not yes)
    if as_json:
        say_json(done)
    elif yes:
        say(f"Erased the personal data of {counted(done['cases'], 'case')}.")
    else:
        say(f"This would erase the personal data of {counted(done['cases'], 'case')}, for good.")
        say("Nothing has been erased yet. Add --yes.")
    for note in done["notes"]:
        warn(note)
    if not yes:
        raise Exit(1)  # so that a script which forgot --yes does not pass for done


def _key(workflow: str | None, id: str, data: Path | None) -> str:
    return CaseKey(workflow or default_workflow(data), id).text


def _read_heads(file: Path) -> list[chain.Head]:
    with file.open("rb") as opened:
        content = opened.read(MAX_HEADS_BYTES + 1)
    if len(content) > MAX_HEADS_BYTES:
        raise Invalid("too_large", f"{file} is over {MAX_HEADS_BYTES // 2**20} MB.")
    if not (words := content.decode("utf-8-sig", errors="replace").split()):
        raise Invalid("bad_head", f"{file} holds no head, so it would prove nothing.")
    return list(map(chain.Head.parse, words))
