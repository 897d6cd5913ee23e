"""A client for phaseboard's HTTP API.

    with Client("http://127.0.0.1:8000", token) as client:
        order = client.submit_order({"id": "1001", ...}, wait=5)

A refusal raises a subclass of `Error`, whose `code` is the server's. One client may be shared
among threads.
"""

from collections.abc import Iterator
from typing import Any, Literal, cast

from phaseboard.client.answers import (
    Approval,
    Case,
    Controls,
    DecidedApproval,
    Erased,
    Events,
    Json,
    Outcome,
    Outcomes,
    Progress,
    Reason,
    Summary,
    Token,
)
from phaseboard.client.connection import Document, Refusal, given, path
from phaseboard.client.order_answers import Credit, Order, Product, ProductOutcome, Stock
from phaseboard.client.orders import ShopCalls
from phaseboard.contracts.errors import (
    Conflict,
    Error,
    Forbidden,
    Invalid,
    NotFound,
    Outage,
    Overloaded,
)

__all__ = [
    "Approval",
    "Case",
    "Client",
    "Conflict",
    "Controls",
    "Credit",
    "DecidedApproval",
    "Erased",
    "Error",
    "Events",
    "Forbidden",
    "Invalid",
    "NotFound",
    "Order",
    "Outage",
    "Outcome",
    "Outcomes",
    "Overloaded",
    "Product",
    "ProductOutcome",
    "Progress",
    "Reason",
    "Refusal",
    "Stock",
    "Summary",
    "Token",
]


class Client(ShopCalls):
    """The shop's calls, and those that serve any workflow."""

    # Cases of any workflow. Where `workflow` may be left out, the case is an order.

    def submit_case(self, workflow: str, id: str, input: Any, *, wait: float | None = None) -> Case:
        return cast(Case, self._post(_cases(workflow), {"id": id, "input": input}, wait=wait))

    def submit_cases(self, workflow: str, inputs: Document) -> list[Outcome]:
        """Submit up to 1,000 inputs, keyed by their cases' ids."""
        cases = [{"id": id, "input": input} for id, input in inputs.items()]
        return list(self._post(_cases(workflow, "batch"), {"cases": cases})["results"])

    def case(self, workflow: str, id: str, *, wait: float | None = None) -> Case:
        return cast(Case, self.request("GET", _cases(workflow, id), params={"wait": wait}))

    def cases(self, workflow: str, **filters: str | int | None) -> Iterator[Case]:
        return self.pages(_cases(workflow), "cases", filters)

    def events(self, id: str, *, workflow: str | None = None) -> list[Json]:
        """A case's audit trail, oldest first."""
        return list(self.request("GET", _cases(workflow, id, "events"))["events"])

    def cancel(self, id: str, *, workflow: str | None = None) -> Json:
        return self._post(_cases(workflow, id, "cancel"))

    def retry(self, id: str, *, workflow: str | None = None) -> Json:
        """Let a parked case go on, or run a failed one again."""
        return self.request("POST", _cases(workflow, id, "retry"))

    def signal(self, workflow: str, id: str, name: str, payload: Any = True) -> Case:
        """End a case's wait. Its agent finds `payload` in `case.signal(name)`."""
        body = {"name": name, "payload": payload}
        return cast(Case, self.request("POST", _cases(workflow, id, "signals"), body))

    def summary(self, workflow: str | None = None) -> Summary:
        where = path("workflows", workflow, "summary") if workflow else path("summary")
        return cast(Summary, self.request("GET", where))

    # People

    def approvals(self) -> list[Approval]:
        """The open requests for approval."""
        return list(self.pages(path("approvals"), "approvals"))

    def decide(
        self,
        approval_id: str,
        decision: Literal["approve", "reject"],
        *,
        note: str | None = None,
        arguments: Document | None = None,
    ) -> DecidedApproval:
        """`arguments` change those of the waiting call, which passes through its gates again."""
        body = given(decision=decision, note=note, arguments=arguments)
        return cast(DecidedApproval, self.request("POST", path("approvals", approval_id), body))

    def create_token(self, name: str, role: str, *, agent: str | None = None) -> str:
        body = given(name=name, role=role, agent=agent)
        return str(self.request("POST", path("tokens"), body)["token"])

    def erase(
        self,
        value: str | None = None,
        *,
        label: str = "customer",
        case: str | None = None,
        dry_run: bool = False,
    ) -> Erased:
        """Erase for good the personal data of a customer, or of one `case` ("order/1001")."""
        body = given(value=value, label=label, case=case, dry_run=dry_run)
        return cast(Erased, self.request("POST", path("erasures"), body))

    def tokens(self) -> list[Token]:
        return list(self.request("GET", path("tokens"))["tokens"])

    def revoke_token(self, name: str) -> None:
        self.request("DELETE", path("tokens", name))

    # Controls. Each returns all of them, as {"paused": {name: by}, "tools_off": {name: by}}.

    def controls(self) -> Controls:
        return cast(Controls, self.request("GET", path("controls")))

    def pause(self, phase: str) -> Controls:
        return cast(Controls, self.request("PUT", path("controls", "paused", phase)))

    def resume(self, phase: str) -> Controls:
        return cast(Controls, self.request("DELETE", path("controls", "paused", phase)))

    def switch_tool(self, tool: str, *, on: bool) -> Controls:
        return cast(
            Controls, self.request("DELETE" if on else "PUT", path("controls", "tools_off", tool))
        )

    # Working as a remote agent, with an `agent` token. A Conflict means that the turn is over.

    def claim(
        self, *, wait: float | None = None, lease_seconds: float | None = None
    ) -> Json | None:
        """The next turn, with its `lease`, or None if no case is ready within `wait` seconds."""
        turn: Json | None = self._agent("claim", wait=wait, lease_seconds=lease_seconds)["turn"]
        return turn

    def call_tool(self, lease: str, tool: str, arguments: Any = None) -> Any:
        """The tool's output. Raises Refusal if a contract or a gate says no."""
        body = given(lease=lease, tool=tool, arguments=arguments)
        return self._post(path("agent", "call"), body)["output"]

    def renew(self, lease: str) -> Json:
        return self._post(path("agent", "renew"), {"lease": lease})

    def submit_result(self, lease: str, result: Any = None) -> Json:
        return self._agent("result", lease=lease, result=result)

    def fail(
        self,
        lease: str,
        message: str,
        *,
        code: str | None = None,
        then: Literal["retry", "park", "undo"] = "retry",
    ) -> Json:
        return self._agent("fail", lease=lease, message=message, code=code, then=then)

    def wait_for(self, lease: str, on: str, *, seconds: float | None = None) -> Json:
        return self._agent("wait", lease=lease, on=on, seconds=seconds)

    def _agent(self, action: str, **body: Any) -> Json:
        return self.request("POST", path("agent", action), given(**body))


def _cases(workflow: str | None, *rest: str) -> str:
    return path("workflows", workflow, "cases", *rest) if workflow else path("orders", *rest)
