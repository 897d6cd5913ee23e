"""A workflow's table as a Mermaid state diagram."""

import re
from collections import defaultdict
from typing import Any

from phaseboard.contracts.rules import name_of
from phaseboard.phases.workflow import PARK, Edge, Workflow

# Mermaid reads these, and any name with a "-", as syntax.
_RESERVED = re.compile(
    r"state|note|class|classDef|style|direction|click|default|end|as|scale|hide|.*-.*", re.I
)


def mermaid(workflow: Workflow[Any]) -> str:
    names = [phase.name for phase in workflow.phases]
    ids = {name: f"_{n}" if _RESERVED.fullmatch(name) else name for n, name in enumerate(names)}
    lines = [f'state "{name}" as {ids[name]}' for name in names if ids[name] != name]
    lines.append(f"[*] --> {ids[workflow.start]}")
    for name, phase in workflow.steps.items():
        causes = defaultdict[str, list[str]](list)
        for edge in phase.routes:
            lines.append(_arrow(ids[name], ids[edge.to], _label(edge)))
        overdue = phase.deadline and (phase.on_deadline or phase.on_error)
        for cause, target in (
            ("error", phase.on_error),
            ("undo", phase.undo),
            ("deadline", overdue),
        ):
            if isinstance(target, str) and target != PARK:
                causes[target].append(cause)
        lines += [_arrow(ids[name], ids[to], ", ".join(why)) for to, why in causes.items()]
    lines += [f"{ids[name]} --> [*]" for name in workflow.finals]
    return "\n    ".join(["stateDiagram-v2", *lines])


def _label(edge: Edge) -> str:
    when = name_of(edge.when) if edge.when else ""
    words = [edge.label or ("" if when == "<lambda>" else when)]
    if conditions := [name_of(test) for test in (*edge.before, *edge.after)]:
        words.append(f"[{', '.join(conditions)}]")
    if edge.observe:
        words.append("(observe only)")
    return " ".join(filter(None, words))


def _arrow(source: str, target: str, label: str) -> str:
    text = re.sub(r"[^\w ,.()\[\]'-]", lambda found: f"#{ord(found[0])};", label)
    return f"{source} --> {target}{text and ': '}{text}"
