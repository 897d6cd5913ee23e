"""Where samples come from: a file of cases for an evaluation, or the audit log for a shadow run."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, TypeAdapter
from pydantic_core import to_jsonable_python

from phaseboard.blackboard import audit, queries, tables
from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.records import CaseKey, Entry, as_text
from phaseboard.blackboard.tables import CaseRow
from phaseboard.contracts.codec import codec_of
from phaseboard.contracts.errors import Invalid, NotFound
from phaseboard.contracts.rules import describe
from phaseboard.engine.app import Assignment
from phaseboard.engine.engine import Engine
from phaseboard.evals.dry_run import Situation, report_of
from phaseboard.evals.scoring import DECISION, Amount, Sample
from phaseboard.storage import rows

MAX_FILE_BYTES = 64 * 2**20
# A turn with one of these was not ended by its agent's own decision.
_ACCIDENTS = {"error", "outage", "deadline_passed"}


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Effect(_Strict):
    tool: str
    arguments: dict[str, Any] = {}


class _Expected(_Strict):
    result: dict[str, Any] | None = None
    state: dict[str, Any] | None = None
    next: str = ""
    effects: list[_Effect] = []
    refusals: list[str] = []


class _Line(_Strict):
    id: str = Field("", coerce_numbers_to_str=True)
    input: Any
    results: dict[str, Any] = {}
    state: Any = None
    now: AwareDatetime | None = None
    outputs: dict[str, Any] = {}
    expect: _Expected


def from_file(engine: Engine, assignment: Assignment, path: Path) -> list[Sample]:
    with path.open("rb") as file:
        if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise Invalid("too_large", f"{path} is above {MAX_FILE_BYTES // 2**20} MB.")
    try:
        lines = content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    except UnicodeDecodeError:
        raise Invalid("bad_cases", f"{path} is not UTF-8. Save it as UTF-8.") from None
    samples = []
    for number, text in enumerate(lines, 1):
        try:
            if text.strip():
                samples.append(_sample(engine, assignment, _Line.model_validate_json(text), number))
        except ValueError as error:
            cause = describe(error).removeprefix("ValueError: ")
            hint = ". Each line is one JSON object." if "JSON" in cause else ""
            raise Invalid("bad_cases", f"{path}, line {number}: {cause}{hint}") from None
    if not samples:
        raise Invalid("bad_cases", f"{path} holds no cases.")
    return samples


def _sample(engine: Engine, assignment: Assignment, line: _Line, number: int) -> Sample:
    workflow, phase = assignment.workflow, assignment.workflow.steps[assignment.phase]
    tools = {name: engine.app.tools[name] for name in phase.tool_names}
    state = workflow.state.model if workflow.state else None
    expected = line.expect.model_dump(include=line.expect.model_fields_set)
    if all(part == {} for part in expected.values()):
        raise ValueError("It expects nothing, so it could never fail.")
    _known("tool", [*line.outputs, *(effect.tool for effect in line.expect.effects)], tools)
    for part, kind in (("result", phase.result), ("state", state)):
        if expected.get(part):
            expected[part] = _typed(f"{part} field", expected[part], kind)
    for effect in expected.get("effects", ()):
        effect["arguments"] = _typed("argument", effect["arguments"], tools[effect["tool"]].input)
    for name, output in line.outputs.items():
        tools[name].outputs.check(output)
    case = CaseHash.ready(workflow.table, assignment.phase, _checked(workflow.input, line.input))
    case.visit = 1
    _known("phase", line.results, workflow.steps)
    for name, result in line.results.items():
        case.set_result(name, _checked(workflow.steps[name].result, result))
    if line.state is not None:
        case.state = _checked(state, line.state)
    now_ms = int(line.now.timestamp() * 1000) if line.now else engine.board.now_ms()
    case_id = line.id or f"line-{number}"
    situation = Situation(CaseKey(workflow.name, case_id).text, case, now_ms, outputs=line.outputs)
    return Sample(case_id, situation, expected)


def _checked(kind: type[BaseModel] | None, value: object) -> str:
    if kind is None:
        raise ValueError("It gives a result or a state where the workflow declares none.")
    return codec_of(kind).dump(codec_of(kind).check(value))


def _typed(what: str, given: dict[str, Any], kind: type[BaseModel] | None) -> dict[str, Any]:
    """The values as these fields would store them, so that a typo is not blamed on the agent."""
    declared = kind.model_fields if kind else {}
    types: dict[str, Any] = {
        field.serialization_alias or name: field.annotation for name, field in declared.items()
    }
    _known(what, given, types)
    typed = {}
    for name, value in given.items():
        adapter = _adapter(types[name])
        try:
            parsed = adapter.validate_json(as_text(value))
        except ValueError as error:
            raise ValueError(f"The {what} {name!r}: {describe(error)}") from None
        typed[name] = _plain(adapter.dump_python(parsed, by_alias=True))
    return typed


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {str(to_jsonable_python(name)): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return Amount(value) if isinstance(value, Decimal) else to_jsonable_python(value)


def _known(what: str, given: Iterable[str], known: Iterable[str]) -> None:
    if unknown := set(given) - set(known):
        raise ValueError(f"There is no {what} {min(unknown)!r}, only: {', '.join(known)}.")


def from_audit_log(
    conn: sa.Connection, engine: Engine, assignment: Assignment, ids: Sequence[str], limit: int
) -> list[Sample]:
    """A sample for each turn in the phase, of these cases or else of the newest."""
    name = assignment.workflow.name
    if ids:
        cases = rows.load(
            conn, CaseRow, tables.cases.c.key, [CaseKey(name, each).text for each in ids]
        )
        if absent := set(ids) - {case.id for case in cases}:
            raise NotFound("unknown_case", f"There is no {name} {min(absent)!r}.")
    else:
        cases = queries.search(conn, queries.Search(name, limit=limit)).items
    # Whoever had the phase then, which need not be the agent that is being tried.
    agents = {
        table: msgspec.json.decode(definition)["phases"].get(assignment.phase, {}).get("agent")
        for table, definition in conn.execute(sa.select(tables.workflow_tables))
    }
    history = audit.history(conn, [case.key for case in cases])
    return [
        sample
        for case in cases
        if case.input  # unless it was erased
        for sample in _turns(engine, assignment, agents, case, history.get(case.key, []))
    ]


def _turns(
    engine: Engine,
    assignment: Assignment,
    agents: dict[str, str],
    case: CaseRow,
    entries: list[Entry],
) -> Iterator[Sample]:
    stored = CaseHash()
    start: Situation | None = None
    for entry in (entry for entry in entries if entry.version):
        if stored.run != entry.run:
            stored, start = CaseHash(), None
            stored.run, stored.input = entry.run, case.input
        ours = stored.phase == assignment.phase and stored.status == "ready"
        if ours and entry.actor == agents.get(stored.table):
            start = start or Situation(case.key, stored, entry.at)
            start.recording.extend(entry.read_events())
        stored = stored | entry.changed
        if entry.changed.status:
            situation, start = start, None
            # After a request for approval, it was a person who decided.
            if situation and not (situation.case.approval or stored.cancel):
                kinds = {event["type"] for event in situation.recording}
                if entry.actor == agents.get(stored.table) and not kinds & _ACCIDENTS:
                    was = report_of(engine, assignment, situation.recording, entry.changed)
                    yield Sample(case.id, situation, {part: was[part] for part in DECISION})
