"""Scores an agent by dry runs on samples, each a situation and what is expected of it."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from phaseboard.engine.app import Assignment
from phaseboard.engine.engine import Engine
from phaseboard.evals.dry_run import Situation, TurnReport, dry_run

# What an agent decided. The refusals that it met on the way are not part of that.
DECISION = ("effects", "result", "state", "next")


class Amount(str):
    """A decimal, which is text in JSON, and equals another with more or fewer zeros."""


@dataclass(frozen=True)
class Sample:
    id: str
    situation: Situation
    # Any of an outcome's parts. A result, or an effect's arguments, may name only some fields.
    expected: TurnReport


async def score(
    engine: Engine, assignment: Assignment, samples: Sequence[Sample], repeats: int, parallel: int
) -> dict[str, Any]:
    slots = asyncio.Semaphore(parallel)

    async def once(sample: Sample) -> TurnReport:
        async with slots:
            return await dry_run(engine, assignment, sample.situation)

    outcomes = await asyncio.gather(*(once(sample) for sample in samples for _ in range(repeats)))
    cases = [
        _judge(sample, outcomes[number * repeats : (number + 1) * repeats])
        for number, sample in enumerate(samples)
    ]
    return {
        "phase": f"{assignment.workflow.name}/{assignment.phase}",
        "agent": assignment.agent,
        "repeats": repeats,
        "runs": len(outcomes),
        "runs_right": sum(case["right"] for case in cases),
        "always_right": sum(case["right"] == repeats for case in cases),
        "consistent": sum(case["consistent"] for case in cases),
        "refusals": sum(len(each["refusals"]) for each in outcomes),
        "cases": cases,
    }


def _judge(sample: Sample, outcomes: Sequence[TurnReport]) -> dict[str, Any]:
    wrong = [list(_differences(sample.expected, each)) for each in outcomes]
    first = {part: outcomes[0][part] for part in DECISION}
    return {
        "id": sample.id,
        "right": wrong.count([]),
        "consistent": not any(any(_differences(first, each)) for each in outcomes[1:]),
        "differences": next(filter(None, wrong), []),
        "error": next((each["error"] for each in outcomes if "error" in each), None),
    }


def _differences(expected: TurnReport, got: TurnReport) -> Iterator[dict[str, Any]]:
    for part, wanted in expected.items():
        found = got[part]
        if part == "effects" and [e["tool"] for e in wanted] == [e["tool"] for e in found]:
            for one, other in zip(wanted, found, strict=True):
                yield from _fields(one["tool"], one["arguments"], other["arguments"])
        else:
            yield from _fields(part, wanted, found)


def _fields(where: str, wanted: Any, found: Any) -> Iterator[dict[str, Any]]:
    pairs = [(where, wanted, found)]
    if isinstance(wanted, dict) and isinstance(found, dict):
        pairs = [(f"{where}.{name}", value, found.get(name)) for name, value in wanted.items()]
    for at, one, other in pairs:
        if not _same(one, other):
            yield {"at": at, "expected": one, "got": other}


def _same(wanted: Any, found: Any) -> bool:
    if isinstance(wanted, dict) and isinstance(found, dict):
        return wanted.keys() == found.keys() and all(_same(v, found[k]) for k, v in wanted.items())
    if isinstance(wanted, list) and isinstance(found, list):
        return len(wanted) == len(found) and all(map(_same, wanted, found))
    if isinstance(wanted, Amount):
        try:
            return Decimal(wanted) == Decimal(str(found))
        except InvalidOperation:
            return False
    return bool(wanted == found) and isinstance(wanted, bool) == isinstance(found, bool)
