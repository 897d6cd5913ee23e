"""How each workflow is named and filtered, and what follows from that for all pages."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import tzinfo
from typing import Any

import tzlocal

from phaseboard.contracts.declarations import Declaration
from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.parts import Part
from phaseboard.engine.access import Role
from phaseboard.engine.app import App
from phaseboard.phases.workflow import Workflow

# The parameters of a list's address. Each label is one more, so none may be named like these.
FILTERS = ("q", "phase", "status", "reason", "from", "to")
RESERVED = (*FILTERS, "cursor")

ROLES: dict[Role, str] = {
    "viewer": "only looks",
    "submitter": "enters, retries and cancels",
    "warehouse": "looks, and does what an App allows it",
    "approver": "decides, retries and cancels",
    "admin": "does everything",
}


@dataclass(frozen=True)
class Display(Part):
    """How the dashboard shows one workflow. All of it is optional.

        Display(CLAIM, plural="claims", labels={"iban": "IBAN"}, normalize={"iban": str.upper})

    `labels` gives the title of each label that its list can be filtered by. By default they are
    those that its cases have. `normalize` turns what was typed for a label into its stored form.

    The rest holds for all pages, and the first Display to give one decides: the `search_hint` in
    the empty search box, the `time_zone` (by default the machine's), and what the People page says
    that `roles` do, as in `{"approver": "pays claims"}`.
    """

    workflow: Workflow[Any]
    _: KW_ONLY
    plural: str | None = None
    labels: Mapping[str, str] | None = None
    normalize: Mapping[str, Callable[[str], str]] = field(default_factory=dict)
    search_hint: str | None = None
    time_zone: tzinfo | None = None
    roles: Mapping[Role, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        Declaration("A Display").one(Workflow, "a Workflow", workflow=self.workflow)
        Declaration("A Display").one(tzinfo, "a ZoneInfo", time_zone=self.time_zone)
        if taken := set(self.labels or ()) & set(RESERVED):
            message = f"A Display: every list has a filter {min(taken)!r}, so no label can be one."
            raise Misconfigured("invalid_app", message)


class Displays:
    """All that an App has, with the defaults filled in."""

    def __init__(self, app: App) -> None:
        given = app.parts(Display)
        self._by_workflow = {name: Display(workflow) for name, workflow in app.workflows.items()}
        names = [each.workflow.name for each in given]
        for name, each in zip(names, given, strict=True):
            if name not in app.workflows:
                message = f"A Display is for the workflow {name!r}, which the App does not have."
                raise Misconfigured("invalid_app", message)
            if names.count(name) > 1:
                raise Misconfigured("invalid_app", f"The App has two Displays for {name!r}.")
            self._by_workflow[name] = each
        self.search_hint = next((d.search_hint for d in given if d.search_hint), "Id or label")
        zone = next((each.time_zone for each in given if each.time_zone), None)
        self.time_zone: tzinfo = zone or tzlocal.get_localzone()
        self.roles = {
            role: next((each.roles[role] for each in given if role in each.roles), usual)
            for role, usual in ROLES.items()
        }

    def __getitem__(self, workflow: str) -> Display:
        return self._by_workflow[workflow]

    def plural(self, workflow: str) -> str:
        return self[workflow].plural or "cases"
