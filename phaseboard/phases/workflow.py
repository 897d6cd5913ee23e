"""A workflow is a declared table: its phases, and the edges along which a case may move."""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, runtime_checkable

from pydantic import BaseModel

from phaseboard.blackboard.records import INITIAL, as_text
from phaseboard.contracts.declarations import Declaration
from phaseboard.contracts.errors import Invalid
from phaseboard.contracts.rules import Rule, Verdict, field_names, require_plain, unknown_field
from phaseboard.contracts.state import State

if TYPE_CHECKING:
    from phaseboard.phases.case import Case

Input = TypeVar("Input", bound=BaseModel)
Condition = Callable[["Case[Any, Any]"], Verdict]

# The error route that hands a case to a person, where it is.
PARK = "(park)"
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


@runtime_checkable
class Named(Protocol):
    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class Edge:
    """A way out of a phase, taken if `when(result)` holds. A phase's edges are tried in order.

        edges=[Edge("paying", when=lambda checked: checked.covered), "declined"]

    `before` judges the case as the agent found it, and `after` with its result and new state.
    """

    to: str
    _: KW_ONLY
    when: Callable[[Any], bool] | None = None
    label: str | None = None
    before: Sequence[Condition] = ()
    after: Sequence[Condition] = ()
    observe: bool = False

    def __post_init__(self) -> None:
        declared = Declaration(f"The edge to {self.to!r}")
        declared.one(str, "a phase's name", to=self.to)
        declared.one(Callable, "a function of the result", when=self.when)
        declared.many(Callable, "functions", before=self.before, after=self.after)
        for function in filter(None, (self.when, *self.before, *self.after)):
            require_plain(function)

    @cached_property
    def rules(self) -> tuple[list[Rule], list[Rule]]:
        """Its `before` and its `after`, as rules."""
        return list(map(Rule.of, self.before)), list(map(Rule.of, self.after))


@dataclass(frozen=True)
class Phase:
    """A step of a workflow, in which one agent may call these tools and must give this result.

        Phase("paying", tools=[pay], result=Receipt, edges=["paid"], on_error=PARK)

    The result picks one of `edges`. Each is the name of a phase, or an `Edge`.
    """

    name: str
    _: KW_ONLY
    result: type[BaseModel] | None = None
    tools: Sequence[str | Named] = ()
    edges: Sequence[str | Edge] = ()
    # Where a case goes when its attempts are used up: a phase, or PARK.
    on_error: str | None = None
    # Where a cancel, a rejection or an expired approval leads. Without it, a cancel must wait.
    undo: str | None = None
    attempts: int = 3
    backoff: timedelta = timedelta(seconds=1)
    # How long a case may stay, waiting included. It then takes `on_deadline`, or the error route.
    deadline: timedelta | None = None
    on_deadline: str | None = None
    # How long one turn of the agent may take. Its lease is renewed for that long.
    timeout: timedelta = timedelta(minutes=10)

    def __post_init__(self) -> None:
        declared = Declaration(f"The phase {self.name!r}")
        declared.models(result=self.result)
        declared.many(str | Named, "@tool functions or their names", tools=self.tools)
        declared.many(str | Edge, "Edges or phases' names", edges=self.edges)
        routes = {"on_error": self.on_error, "undo": self.undo, "on_deadline": self.on_deadline}
        declared.one(str, "a phase's name", **routes)
        declared.durations(backoff=self.backoff, deadline=self.deadline, timeout=self.timeout)

    @cached_property
    def routes(self) -> list[Edge]:
        """Its `edges`, each as an `Edge`."""
        return [Edge(edge) if isinstance(edge, str) else edge for edge in self.edges]

    @cached_property
    def tool_names(self) -> list[str]:
        """Its whitelist."""
        return [tool if isinstance(tool, str) else tool.name for tool in self.tools]

    @cached_property
    def targets(self) -> list[str]:
        """Every phase that a case can move to from here, for whatever cause."""
        named = [*(edge.to for edge in self.routes), self.on_error, self.undo, self.on_deadline]
        return list(dict.fromkeys(name for name in named if name and name != PARK))


@dataclass(frozen=True)
class Final:
    """A phase in which a case ends: `Final("paid")`. One that `failed` can be run again."""

    name: str
    _: KW_ONLY
    failed: bool = False


@dataclass(frozen=True, eq=False)
class Workflow(Generic[Input]):
    """A table of phases, along whose edges a case moves. A case starts in the first.

        Workflow("refund", input=Refund, phases=[paying, Final("paid")])

    Once it has run, a change to its phases, edges or tools needs a higher `version`.
    """

    name: str
    _: KW_ONLY
    input: type[Input]
    phases: Sequence[Phase | Final]
    version: int = 1
    state: State[Any] | None = None
    # The names of the signals that people and other systems may send to its cases.
    signals: Sequence[str] = ()
    # What cases are found by, such as {"customer": ["c7"]}.
    labels: Callable[[Input], Mapping[str, Iterable[str]]] | None = None
    # What summaries add up: an amount and its unit. Asked after each result until it is known.
    amount: Callable[["Case[Any, Any]"], tuple[Decimal, str] | None] | None = None
    description: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        declared = Declaration(f"The workflow {self.name!r}")
        declared.models(input=self.input)
        declared.many(Phase | Final, "Phases and Finals", phases=self.phases)
        declared.many(str, "names", signals=self.signals)
        declared.one(State, "a State", state=self.state)

    @cached_property
    def table(self) -> str:
        """The name of this version's table, such as "refund@1"."""
        return f"{self.name}@{self.version}"

    @cached_property
    def steps(self) -> dict[str, Phase]:
        """The phases that an agent works in, by name."""
        return {phase.name: phase for phase in self.phases if isinstance(phase, Phase)}

    @cached_property
    def finals(self) -> dict[str, Final]:
        """The phases in which a case ends, by name."""
        return {phase.name: phase for phase in self.phases if isinstance(phase, Final)}

    @cached_property
    def undo_phases(self) -> set[str]:
        """The names of the phases with an agent that some phase names as its `undo`."""
        return {phase.undo for phase in self.steps.values() if phase.undo in self.steps}

    @property
    def start(self) -> str:
        """The name of the first phase."""
        return self.phases[0].name

    def refuse_unknown_fields(self, given: object) -> None:
        """Raise Invalid if a dict has a field that the input model lacks."""
        if (unknown := unknown_field(given, self._input_names)) is not None:
            message = f"The input of '{self.name}' has no field {unknown!r}."
            raise Invalid("invalid_request", message)

    @cached_property
    def _input_names(self) -> frozenset[str] | None:
        return field_names(self.input)

    def problems(self) -> list[str]:
        """All that is wrong with the table itself."""
        if not self.steps or self.start not in self.steps:
            return [f"{self.table} must begin with a Phase."]
        names = [phase.name for phase in self.phases]
        found = [
            f"'{name}' is not a name: use letters, digits, '_' and '-'."
            for name in (self.name, *names, *self.signals)
            if not NAME.fullmatch(name)
        ]
        found += [
            f"The name '{name}' is taken."
            for name in dict.fromkeys(names)
            if names.count(name) > 1 or name == INITIAL
        ]
        for phase in self.steps.values():
            found += [f"'{phase.name}' {problem}" for problem in self._problems_of(phase)]
        found += self.state.problems() if self.state else []
        reachable = self._reachable(self.start)
        found += [f"'{name}' cannot be reached." for name in names if name not in reachable]
        return [f"{self.table}: {problem}" for problem in found]

    def observed(self) -> list[str]:
        """Its contracts that only observe."""
        found = self.state.observed() if self.state else []
        for name, phase in self.steps.items():
            found += [f"the edge {name}->{edge.to}" for edge in phase.routes if edge.observe]
        return found

    def definition(self, agents: Mapping[str, str], remote: Container[str] = ()) -> dict[str, Any]:
        """The table as the commit script enforces it."""
        phases: dict[str, dict[str, Any]] = {
            name: {"final": True, "tools": "[]"} for name in self.finals
        }
        for name, phase in self.steps.items():
            overdue = phase.on_deadline or phase.on_error
            parts = {
                "agent": agents[name],
                "remote": name in remote or None,
                "tools": as_text(sorted(phase.tool_names)),
                "edges": dict.fromkeys(phase.targets, True),
                "undo": phase.undo,
                "loops": any(name in self._reachable(to) for to in phase.targets) or None,
                "attempts": phase.attempts,
                "deadline_ms": phase.deadline and phase.deadline // timedelta(milliseconds=1),
                "on_deadline": None if overdue == PARK else overdue,
            }
            phases[name] = {key: value for key, value in parts.items() if value is not None}
        return {"name": self.name, "start": self.start, "phases": phases}

    def _problems_of(self, phase: Phase) -> Iterable[str]:
        for target in phase.targets:
            if target not in self.steps and target not in self.finals:
                yield f"leads to '{target}', which is not a phase."
        if not phase.routes or not self._reachable(phase.name) & self.finals.keys():
            yield "is a dead end: no result leads from it to a final phase."
        for edge in phase.routes[:-1]:
            if edge.when is None:
                yield f"always takes its edge to '{edge.to}', so the later edges are never tried."
        if phase.on_error is None:
            yield "has no error route: set on_error to a phase, or to PARK."
        if phase.attempts < 1:
            yield "must allow at least one attempt."
        if phase.deadline is not None and phase.deadline <= timedelta():
            yield "must have a deadline above zero."
        if phase.on_deadline and phase.deadline is None:
            yield "has on_deadline but no deadline."
        if phase.timeout <= timedelta():
            yield "must have a timeout above zero."
        if any(edge.to == PARK for edge in phase.routes):
            yield "cannot have an edge to PARK: its agent may raise Park instead."
        if phase.undo == PARK:
            yield "must name a phase as its undo."
        undoing = self.steps.get(phase.undo or "")
        if undoing and (undoing.undo or undoing.on_error != PARK):
            yield f"is undone by '{undoing.name}', which must park on error and have no undo."

    def _reachable(self, start: str) -> set[str]:
        seen, fresh = set[str](), {start}
        while fresh:
            seen |= fresh
            fresh = {to for name in fresh & self.steps.keys() for to in self.steps[name].targets}
            fresh -= seen
        return seen
