"""An App: workflows, with the tools that their phases name and the agents that work them."""

import warnings
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import sqlalchemy as sa

from phaseboard.blackboard.outbox import Outbox
from phaseboard.contracts.declarations import Declaration
from phaseboard.contracts.errors import Misconfigured, NotFound
from phaseboard.contracts.parts import Part
from phaseboard.engine import signatures
from phaseboard.phases.case import Case
from phaseboard.phases.workflow import NAME, Workflow
from phaseboard.tools import limits
from phaseboard.tools.call import Resources
from phaseboard.tools.executor import Tools
from phaseboard.tools.threads import as_async, is_async
from phaseboard.tools.tool import Tool

if TYPE_CHECKING:
    from phaseboard.contracts.documents import Contract

T = TypeVar("T")
Act = TypeVar("Act", bound=Callable[[Case[Any, Any], Tools], Any])
SubmitGuard = Callable[[str, Any], None]
CancelGuard = Callable[[sa.Connection, Outbox, Case], list[str] | None]


@dataclass(frozen=True)
class Assignment:
    """One agent's work in one phase. A remote agent has no function here."""

    agent: str
    workflow: Workflow[Any]
    phase: str
    function: Callable[..., Any] | None
    act: Callable[[Case, Tools], Awaitable[Any]] | None

    @cached_property
    def is_plain(self) -> bool:
        return self.function is not None and not is_async(self.function)


class App:
    """Workflows, their agents, and whatever they add to the servers. `up --app` runs one.

    app = App(REFUND)

    @app.agent("paying")
    async def cashier(case: Case[Refund], tools: Tools) -> Receipt: ...
    """

    def __init__(
        self,
        *workflows: Workflow[Any],
        tools: Iterable[Tool[Any, Any]] = (),
        final_say: bool = False,
    ) -> None:
        """Pass `tools` that phases name by text. List an old version until its cases end.

        With `final_say`, a remote agent that stands in for one of this App's own cannot end a
        turn by its word: the App's own agent finishes it, and that result counts.
        """
        named: list[object] = list(tools)
        Declaration("An App").many(Workflow, "Workflows", arguments=workflows)
        Declaration("An App").many(Tool, "@tool functions", tools=named)
        self.final_say = {workflow.table: final_say for workflow in workflows}
        self.tables: dict[str, Workflow[Any]] = {}
        self.tools: dict[str, Tool[Any, Any]] = {}
        self.assignments: dict[tuple[str, str], Assignment] = {}
        self.providers: dict[Any, Callable[[Resources], Any]] = {}
        self.submit_guards: dict[str, SubmitGuard] = {}
        self.cancel_guards: dict[str, CancelGuard] = {}
        # Each imported contract, with those of its Python rules that are not enforced here.
        self.imported: dict[str, list[str]] = {}
        self._parts: dict[int, Part] = {}
        # Each part's id with each workflow of the App that it was added to, which a merge keeps.
        self._added_beside: dict[tuple[int, str], None] = {}
        for workflow in workflows:
            _add(self.tables, workflow.table, workflow, "workflows")
            named += [tool for phase in workflow.steps.values() for tool in phase.tools]
        for tool in named:
            if isinstance(tool, Tool):
                _add(self.tools, tool.name, tool, "tools")

    @classmethod
    def merge(cls, *apps: "App") -> Self:
        """One App with all that these have, as in `App.merge(refunds, claims)`."""
        merged = cls()
        for app in apps:
            for part, entries in vars(app).items():
                for name, entry in entries.items():
                    _add(getattr(merged, part), name, entry, part)
        return merged

    def agent(
        self, phase: str, *, name: str | None = None, workflow: Workflow[Any] | None = None
    ) -> Callable[[Act], Act]:
        """Make `act(case, tools) -> result` the agent of a phase. Each name is one process."""
        Declaration("@app.agent(phase)").one(str, "a phase's name", phase=phase)

        def register(function: Act) -> Act:
            self._assign(name or function.__name__, phase, workflow, function)
            return function

        return register

    def remote_agent(self, phase: str, *, name: str, workflow: Workflow[Any] | None = None) -> None:
        """Leave a phase to an agent that connects over HTTP or MCP."""
        self._assign(name, phase, workflow, None)

    def provide(self, kind: Callable[..., T], make: Callable[[Resources], T]) -> None:
        """What `call.use(kind)` gives. It is made once per process, and its `aclose` is awaited."""
        self.providers[kind] = make

    def add(self, *parts: Part) -> None:
        """Add routes, pages, tables, kinds of job, webhook events or hooks: see `phaseboard.ext`.

        app.add(routes, pages, Schema("claims", [create_claims]))
        """
        Declaration("app.add").many(
            Part, "instances of parts, such as Routes(...),", arguments=parts
        )
        self._parts |= {id(part): part for part in parts}
        self._added_beside |= {(id(part), name): None for part in parts for name in self.workflows}

    def parts(self, kind: type[T]) -> list[T]:
        """Those of one kind that were added, in their order."""
        return [part for part in self._parts.values() if isinstance(part, kind)]

    def workflows_of(self, part: Part) -> list[str]:
        """The names of the workflows of the App that a part was added to, before any merge."""
        return [name for part_id, name in self._added_beside if part_id == id(part)]

    def before_submit(self, workflow: Workflow[Any], guard: SubmitGuard) -> None:
        """`guard(id, input)` may raise Invalid, and the case is then not accepted."""
        earlier = self.submit_guards.get(workflow.name)

        def both(case_id: str, given: Any) -> None:
            for each in filter(None, (earlier, guard)):
                each(case_id, given)

        self.submit_guards[workflow.name] = both if earlier else guard

    def before_cancel(self, workflow: Workflow[Any], guard: CancelGuard) -> None:
        """`guard(conn, outbox, case)` runs in a cancel's transaction, and may raise Conflict.

        It may return the phases that the case must pass before it turns back. A phase with no
        `undo` takes a cancel only if it is among them. Each of several guards has its say.
        """
        earlier = self.cancel_guards.get(workflow.name)

        def both(conn: sa.Connection, outbox: Outbox, case: Case) -> list[str]:
            guards = filter(None, (earlier, guard))
            return [phase for each in guards for phase in each(conn, outbox, case) or ()]

        self.cancel_guards[workflow.name] = both if earlier else guard

    def export_contracts(self) -> list["Contract"]:
        """The contract of each tool, and of the newest version of each workflow."""
        from phaseboard.engine import sharing

        return sharing.export([*self.workflows.values(), *self.tools.values()])

    def load_contracts(self, path: str | Path) -> None:
        """Also enforce an exported contract, or a folder of them. Refuses one that has drifted."""
        from phaseboard.contracts.documents import read_contracts
        from phaseboard.engine import sharing

        for file, own in sharing.match(read_contracts(Path(path)), self.export_contracts()):
            name = file.header.name
            if file.header.kind == "tool":
                self.tools[name] = sharing.bind_tool(self.tools[name], file)
            else:
                bound = sharing.bind_workflow(self.workflows[name], file)
                self.tables[bound.table] = bound
                self.before_submit(bound, sharing.submit_guard(file))
                for queue, assignment in self.assignments.items():
                    if queue[0] == bound.table:
                        self.assignments[queue] = replace(assignment, workflow=bound)
            self.imported[str(file)] = missing = sharing.left_behind(file, own)
            if missing:
                warnings.warn(_imported_note(str(file), missing), stacklevel=2)

    def notes(self) -> list[str]:
        """What is allowed, but should be known: what observes, cannot be undone or was imported."""
        observed = [
            f"{each} {name}" if tool.observe else f"{each} of {name}"
            for name, tool in self.tools.items()
            for each in tool.observed()
        ]
        observed += [f"{each} of {t}" for t, w in self.tables.items() for each in w.observed()]
        return [
            *(f"Observe only: {each} logs what it would refuse." for each in observed),
            *(note for workflow in self.workflows.values() for note in self._standing(workflow)),
            *(_imported_note(name, missing) for name, missing in self.imported.items()),
        ]

    @property
    def workflows(self) -> dict[str, Workflow[Any]]:
        """The newest version of each workflow, which is the one that takes new cases."""
        by_age = sorted(self.tables.values(), key=lambda workflow: workflow.version)
        return {workflow.name: workflow for workflow in by_age}

    @property
    def first_workflow(self) -> str:
        """The name of the one that is meant where a page or a request names none."""
        return next(iter(self.tables.values())).name

    def workflow(self, name: str) -> Workflow[Any]:
        """The newest version of one workflow, or NotFound."""
        if (found := self.workflows.get(name)) is None:
            known = ", ".join(self.workflows)
            raise NotFound("unknown_workflow", f"There is no workflow {name!r}, only {known}.")
        return found

    @property
    def agent_names(self) -> list[str]:
        """The agents that run here."""
        return list(
            dict.fromkeys(
                assignment.agent for assignment in self.assignments.values() if assignment.act
            )
        )

    def problems(self) -> list[str]:
        """Each way in which its tables, tools and agents disagree."""
        found = [
            f"The tool '{name}': {problem}"
            for name, tool in self.tools.items()
            for problem in signatures.of_tool(tool)
        ]
        found += limits.problems(self.tools.values())
        newest = self.workflows.values()
        for table, workflow in self.tables.items():
            found += workflow.problems()
            found += signatures.of_edges(workflow)
            for name, phase in workflow.steps.items():
                if (table, name) not in self.assignments:
                    found.append(f"{table}: '{name}' has no agent.")
                # One function may serve several versions, and is written for the newest.
                elif (assignment := self.assignments[table, name]).function and workflow in newest:
                    found += [
                        f"{table}: the agent '{assignment.agent}' of '{name}' {problem}"
                        for problem in signatures.of_agent(assignment.function, workflow, name)
                    ]
                found += [
                    f"{table}: '{name}' names the tool '{tool}', which the App does not have."
                    for tool in phase.tool_names
                    if tool not in self.tools
                ]
        return found

    def check(self) -> None:
        """Raise Misconfigured if it has any problem. Every process does this as it starts."""
        if problems := self.problems():
            raise Misconfigured("invalid_app", "\n".join(problems))

    def definitions(self) -> dict[str, dict[str, Any]]:
        """Each workflow's table, as the board enforces it."""
        return {
            table: workflow.definition(
                {name: self.assignments[table, name].agent for name in workflow.steps},
                [name for name in workflow.steps if not self.assignments[table, name].act],
            )
            for table, workflow in self.tables.items()
        }

    def _standing(self, workflow: Workflow[Any]) -> Iterable[str]:
        """The phases that give up straight into a final phase, which a done call prevents."""
        for name, phase in workflow.steps.items():
            tools = (self.tools[tool] for tool in phase.tool_names if tool in self.tools)
            lasting = [tool.name for tool in tools if tool.needs_undo and not tool.read_only]
            exits = [
                to
                for to in (phase.undo, phase.on_error, phase.on_deadline)
                if to in workflow.finals
            ]
            if lasting and exits:
                yield (
                    f"No undo: once {' or '.join(lasting)} has run in '{name}' of "
                    f"{workflow.table}, it takes an approver to give up into '{exits[0]}'. Go by "
                    "way of a phase that undoes the call, or give the tool needs_undo=False."
                )

    def _assign(
        self,
        agent: str,
        phase: str,
        workflow: Workflow[Any] | None,
        function: Callable[..., Any] | None,
    ) -> None:
        if not NAME.fullmatch(agent):
            message = f"{agent!r} cannot name an agent: use letters, digits, '_' and '-'."
            raise Misconfigured("invalid_app", message)
        found = [
            w for t, w in self.tables.items() if phase in w.steps and t == (workflow or w).table
        ]
        if len({w.name for w in found}) != 1:
            problem = "is in several workflows: pass workflow=" if found else "is not in the App"
            raise Misconfigured("invalid_app", f"The phase '{phase}' of '{agent}' {problem}.")
        for each in found:
            assignment = Assignment(agent, each, phase, function, function and as_async(function))
            _add(self.assignments, (each.table, phase), assignment, "agents")


def _imported_note(contract: str, missing: list[str]) -> str:
    lost = f" Its Python rules did not travel, and are not enforced here: {', '.join(missing)}."
    return f"Imported: {contract}.{lost if missing else ''}"


def _add(entries: dict[Any, T], name: object, entry: T, what: str) -> None:
    if entries.setdefault(name, entry) is not entry:
        raise Misconfigured("invalid_app", f"The App has two {what} for {name!r}.")
