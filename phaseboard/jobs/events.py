"""Which events of the audit log are sent as webhooks, and what leaves with them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard.records import CaseKey, as_text
from phaseboard.blackboard.scrubbing import scrub_reason
from phaseboard.client.answers import Json
from phaseboard.contracts.declarations import Declaration
from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.events import AnyEvent
from phaseboard.engine.app import App
from phaseboard.engine.erasure import Eraser, Erasure
from phaseboard.jobs.webhook_tables import deliveries

SYSTEM = "system"
ANY = "*"  # in place of a workflow's name


@dataclass(frozen=True)
class WebhookEvent(Eraser):
    """Sends one of an App's own audit events to the endpoints that ask for it.

        app.add(WebhookEvent("claim", "settled", fields=["cents", "iban"], personal=["iban"]))

        outbox.note(case.key, "accounts", {"type": "settled", "cents": 1250, "iban": iban})

    That is sent as "claim.settled". With None for the workflow it is an event of no case, noted
    under the key "", and is sent as "system.settled".

    Only `fields` leave, beside the case's id as "id". The event's own "id" leaves as `id_as`.
    The `personal` fields are blanked in every delivery, sent or not, when their case is erased.
    """

    workflow: str | None
    type: str
    _: KW_ONLY
    fields: Sequence[str] = ()
    personal: Sequence[str] = ()
    id_as: str | None = None

    def __post_init__(self) -> None:
        declared = Declaration(f"The webhook event {self.type!r}")
        declared.one(str, "a name", workflow=self.workflow, type=self.type, id_as=self.id_as)
        declared.many(str, "names", fields=self.fields, personal=self.personal)
        sent = {*self.fields, self.id_as}
        if "." in self.type:
            problem = "its type may have no dot"
        elif not sent.issuperset(self.personal):
            problem = "each personal field must be among its fields"
        elif self.personal and not self.workflow:
            problem = "it has no case to be erased with, so it may send nothing personal"
        elif self.workflow and "id" in sent:
            problem = "'id' is its case's id. Give its own another name, with id_as"
        else:
            return
        raise Misconfigured("invalid_app", f"{declared.owner}: {problem}.")

    def finish(self, conn: sa.Connection, erasure: Erasure) -> None:
        """Blank the personal fields in the deliveries about erased cases. An erasure calls this."""
        if not self.personal:
            return
        of_type = deliveries.c.type.endswith(f".{self.type}", autoescape=True)
        for row in conn.execute(
            sa.select(*deliveries.c["id", "type", "body"]).where(of_type)
        ).all():
            workflow, body = row.type.rpartition(".")[0], msgspec.json.decode(row.body)
            data = body["data"]
            key = CaseKey(workflow, data.get("id", "")).text
            if self.workflow in (workflow, ANY) and key in erasure.keys:
                data |= {name: scrub_reason(data[name]) for name in self.personal if name in data}
                conn.execute(deliveries.update().filter_by(id=row.id).values(body=as_text(body)))


# Those of every workflow, besides its transitions.
CASE_EVENTS = {
    event.type: event
    for event in (
        WebhookEvent(ANY, "parked", fields=["reason"], personal=["reason"]),
        WebhookEvent(
            ANY,
            "approval_requested",
            fields=["tool", "reason"],
            personal=["reason"],
            id_as="approval_id",
        ),
    )
}
_TRANSITION = WebhookEvent(ANY, "transition", fields=["from"])


class EventCatalog:
    """The events that one App sends."""

    def __init__(self, app: App) -> None:
        self._workflows = app.workflows
        self._own: dict[tuple[str, str], WebhookEvent] = {}
        for event in app.parts(WebhookEvent):
            scope = event.workflow or SYSTEM
            workflow = self._workflows.get(scope)
            taken = [*CASE_EVENTS, _TRANSITION.type]
            taken += [*workflow.steps, *workflow.finals] if workflow else []
            if event.workflow and not workflow:
                message = f"The webhook event {scope}.{event.type} names no workflow of the App."
                raise Misconfigured("invalid_app", message)
            if event.type in taken or (scope, event.type) in self._own:
                message = f"The App has two webhook events called {scope}.{event.type}. Rename one."
                raise Misconfigured("invalid_app", message)
            self._own[scope, event.type] = event

    def types(self) -> dict[str, bool]:
        """Each type, and whether an endpoint that names none gets it: all but phases on the way."""
        types = {f"{SYSTEM}.{each}": True for each in self._own_of(SYSTEM)}
        for name, workflow in self._workflows.items():
            usual = [*workflow.finals, *CASE_EVENTS, *self._own_of(name)]
            types |= {f"{name}.{each}": each in usual for each in (*workflow.steps, *usual)}
        return types

    def message(self, key: str, event: AnyEvent) -> tuple[str, Json] | None:
        """The type and data with which an event of the audit log is sent, if it is."""
        scope, case_id = CaseKey.parse(key) if key else (SYSTEM, "")
        moved = event["type"] == _TRANSITION.type
        declared = CASE_EVENTS.get(event["type"]) or self._own.get((scope, event["type"]))
        if not (declared := _TRANSITION if moved else declared):
            return None
        data: Json = {"id": case_id} if case_id else {}
        data |= {field: event.get(field) for field in declared.fields}
        if declared.id_as and "id" in event:
            data[declared.id_as] = event["id"]
        return f"{scope}.{event['to'] if moved else declared.type}", data

    def _own_of(self, scope: str) -> list[str]:
        return [name for of, name in self._own if of == scope]
