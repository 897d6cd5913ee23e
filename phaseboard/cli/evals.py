"""Commands that try an agent out with no effects: on a file of cases, or on recorded ones."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from phaseboard.cli.context import STORES, Setup
from phaseboard.cli.logs import setup_with_logs
from phaseboard.cli.options import Apps, AsJson, Data, NoOrders, Phase
from phaseboard.cli.output import say, say_json
from phaseboard.contracts.errors import Invalid, NotFound
from phaseboard.contracts.plurals import counted
from phaseboard.engine import controls
from phaseboard.engine.app import App, Assignment
from phaseboard.engine.engine import Engine
from phaseboard.evals import datasets
from phaseboard.evals.empty_stores import empty_engine
from phaseboard.evals.scoring import score

Report = dict[str, Any]
Repeats = Annotated[int, Option(min=1, max=100, help="How often to run each case.")]
Parallel = Annotated[int, Option(min=1, max=1000, help="How many turns to run at once.")]
MinScore = Annotated[
    float, Option(min=0, max=1, help="Exit with 1 if a smaller share of the runs is as expected.")
]
SHOWN_CHARACTERS = 300


def evaluate(
    phase: Phase,
    file: Annotated[Path, Argument(metavar="FILE", help="JSON Lines: {input, expect} a line.")],
    repeats: Repeats = 3,
    parallel: Parallel = 8,
    min_score: MinScore = 1,
    as_json: AsJson = False,
    data: Data = None,
    apps: Apps = None,
    no_orders: NoOrders = False,
) -> None:
    """No tool with effects runs. Gates and reading tools do, on the database of the running
    phaseboard or, if there is none, on an empty one.
    """
    setup = setup_with_logs(data, apps, no_orders)
    assignment = _assignment(setup.app, phase)

    async def work(engine: Engine) -> Report:
        return await score(
            engine, assignment, datasets.from_file(engine, assignment, file), repeats, parallel
        )

    has_stores = all(name in setup.values for name in STORES)
    report = asyncio.run((_beside_the_system if has_stores else _on_empty_stores)(setup, work))
    _tell(report, as_json, min_score, "case", "right", "expected")


def shadow(
    phase: Phase,
    limit: Annotated[int, Option(min=1, max=10_000, help="How many of the newest cases.")] = 100,
    ids: Annotated[
        list[str] | None, Option("--id", metavar="ID", help="Only this case. May be repeated.")
    ] = None,
    repeats: Repeats = 1,
    parallel: Parallel = 8,
    min_score: MinScore = 1,
    as_json: AsJson = False,
    data: Data = None,
    apps: Apps = None,
    no_orders: NoOrders = False,
) -> None:
    """Name the App with the new agent or prompt with --app. No tool with effects runs."""
    setup = setup_with_logs(data, apps, no_orders)
    assignment = _assignment(setup.app, phase)

    async def work(engine: Engine) -> Report:
        samples = await engine.database.read(
            datasets.from_audit_log, engine, assignment, ids or [], limit
        )
        if not samples:
            raise NotFound(
                "no_turns", f"None of those cases has had a turn in '{assignment.phase}'."
            )
        return await score(engine, assignment, samples, repeats, parallel)

    report = asyncio.run(_beside_the_system(setup, work))
    _tell(report, as_json, min_score, "turn", "as recorded", "recorded")


def _assignment(app: App, name: str) -> Assignment:
    workflow, _, phase = controls.find_phase(app, name).partition("/")
    assignment = app.assignments.get((app.workflow(workflow).table, phase))
    if not (assignment and assignment.act):
        raise Invalid("no_agent", f"'{phase}' has no agent here to run. Name an App with --app.")
    return assignment


async def _beside_the_system(setup: Setup, work: Callable[[Engine], Awaitable[Report]]) -> Report:
    engine = Engine(setup.app, setup.config)  # never opened, which would publish its tables
    try:
        return await work(engine)
    finally:
        await engine.close()


async def _on_empty_stores(setup: Setup, work: Callable[[Engine], Awaitable[Report]]) -> Report:
    async with empty_engine(setup.app) as engine:
        return await work(engine)


def _tell(report: Report, as_json: bool, least: float, noun: str, good: str, was: str) -> None:
    cases, repeats = report["cases"], report["repeats"]
    if as_json:
        say_json(report)
    else:
        for case in cases:
            if case["differences"] or not case["consistent"]:
                varies = "" if case["consistent"] else ", and its runs disagree"
                say(f"{case['id']}: {case['right']} of {repeats} {good}{varies}")
                for each in case["differences"]:
                    say(
                        f"  {each['at']}: {was} {_show(each['expected'])}, got {_show(each['got'])}"
                    )
                if case["error"]:
                    say(f"  error: {case['error']}")
        say(f"{report['agent']} in {report['phase']}, {counted(len(cases), noun)}:")
        say(f"  Runs {good}: {_share(report['runs_right'], report['runs'])}")
        if repeats > 1:
            say(f"  Always {good}: {_share(report['always_right'], len(cases))}")
            say(f"  Consistent: {_share(report['consistent'], len(cases))}")
        say(f"  Refusals met: {report['refusals']:,}")
    if report["runs_right"] / report["runs"] < least:
        raise Exit(1)


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part * 100 // whole}%)"


def _show(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}…"
