"""The client, with its calls for any workflow."""

from collections.abc import Iterator
from typing import Any, Literal, cast

from phaseboard.client.answers import (
    Approval,
    Case,
    Controls,
    DecidedApproval,
    Discrepancy,
    Erased,
    Json,
    Outcome,
    Summary,
    Token,
)
from phaseboard.client.books import BookCalls
from phaseboard.client.catalog import CatalogCalls
from phaseboard.client.connection import Document, given, path
from phaseboard.client.orders import OrderCalls
from phaseboard.client.warehouse import WarehouseCalls


class Client(OrderCalls, CatalogCalls, WarehouseCalls, BookCalls):
    """The calls of phaseboard's HTTP API. `wait` is always in seconds.

        with Client("http://127.0.0.1:8000", token) as client:
            case = client.submit_case("claim", "c7", {"cents": 2500}, wait=5)

    `retry_seconds` bounds how long a request is repeated while the server is busy or down.
    """

    # Cases of any workflow. Where `workflow` may be left out, the case is an order.

    def submit_case(self, workflow: str, id: str, input: Any, *, wait: float | None = None) -> Case:
        """Submit a case. With `wait`, it returns once the case is done, waiting or parked.

        client.submit_case("claim", "c7", {"cents": 2500}, wait=5)["current_phase"]
        """
        return cast(Case, self._post(_cases(workflow), {"id": id, "input": input}, wait=wait))

    def submit_cases(self, workflow: str, inputs: Document) -> list[Outcome]:
        """Submit up to 1,000 inputs, keyed by their cases' ids.

        outcomes = client.submit_cases("claim", {"c7": {"cents": 2500}, "c8": {"cents": 900}})
        """
        cases = [{"id": id, "input": input} for id, input in inputs.items()]
        return list(self._post(_cases(workflow, "batch"), {"cases": cases})["results"])

    def case(self, workflow: str, id: str, *, wait: float | None = None) -> Case:
        """One case. With `wait`, once it is done, waiting or parked.

        client.case("claim", "c7", wait=5)["results"]
        """
        return cast(Case, self.request("GET", _cases(workflow, id), params={"wait": wait}))

    def cases(self, workflow: str, **filters: str | int | None) -> Iterator[Case]:
        """Newest first, by `phase`, `status`, `reason`, `label` or `q`, `limit` to a page.

        parked = [case["id"] for case in client.cases("claim", status="parked")]
        """
        return self.pages(_cases(workflow), "cases", filters)

    def events(self, id: str, *, workflow: str | None = None) -> list[Json]:
        """A case's audit trail, oldest first.

        [event["type"] for event in client.events("c7", workflow="claim")]
        """
        return list(self.pages(_cases(workflow, id, "events"), "events"))

    def cancel(self, id: str, *, workflow: str | None = None) -> Json:
        """Send a case along its undo edge. Raises Conflict if it is too late.

        client.cancel("c7", workflow="claim")
        """
        return self._post(_cases(workflow, id, "cancel"))

    def retry(self, id: str, *, workflow: str | None = None, repeat_calls: bool = False) -> Json:
        """Let a parked case go on, or run a failed one again.

            client.retry("c7", workflow="claim")

        An approver's retry of an `outcome_unknown` says that its call did not happen. With an
        approver's `repeat_calls`, a new run makes again the calls that stand.
        """
        return self.request("POST", _cases(workflow, id, "retry"), {"repeat_calls": repeat_calls})

    def resolve(
        self,
        id: str,
        *,
        happened: bool,
        output: Any = None,
        key: str | None = None,
        note: str | None = None,
        workflow: str | None = None,
    ) -> Json:
        """Say whether the call of a case that is parked as `outcome_unknown` took effect.

        `output` is what its tool would have returned, and `key` picks one of the case's `calls`:

            client.resolve("c7", happened=True, output={"receipt": "r1"}, workflow="claim")
        """
        body = given(happened=happened, output=output, key=key, note=note)
        return self.request("POST", _cases(workflow, id, "resolve"), body)

    def end(self, id: str, *, note: str | None = None, workflow: str | None = None) -> Json:
        """Let a case that is parked as `effect_stands` end as it is.

        client.end("c7", note="Taken back by hand", workflow="claim")
        """
        return self.request("POST", _cases(workflow, id, "end"), given(note=note))

    def signal(self, workflow: str, id: str, name: str, payload: Any = True) -> Case:
        """End a case's wait. Its agent finds `payload` in `case.signal(name)`.

        client.signal("claim", "c7", "receipt", {"cents": 2500})
        """
        body = {"name": name, "payload": payload}
        return cast(Case, self.request("POST", _cases(workflow, id, "signals"), body))

    def summary(self, workflow: str | None = None) -> Summary:
        """How many cases are in each phase and status, and their amounts.

        client.summary("claim")["statuses"].get("parked", 0)
        """
        where = path("workflows", workflow, "summary") if workflow else path("summary")
        return cast(Summary, self.request("GET", where))

    # People

    def approvals(self) -> list[Approval]:
        """The open requests for approval.

        reasons = {request["id"]: request["reason"] for request in client.approvals()}
        """
        return list(self.pages(path("approvals"), "approvals"))

    def decide(
        self,
        approval_id: str,
        decision: Literal["approve", "reject"],
        *,
        note: str | None = None,
        arguments: Document | None = None,
    ) -> DecidedApproval:
        """Approve or reject a waiting call.

        `arguments` change those of the call, which passes through its gates again:

            client.decide(request["id"], "approve", arguments={"cents": 2000})
        """
        body = given(decision=decision, note=note, arguments=arguments)
        return cast(DecidedApproval, self.request("POST", path("approvals", approval_id), body))

    def discrepancies(self) -> list[Discrepancy]:
        """Where the ledger and a case's history disagree, and nobody has looked yet.

        keys = [each["key"] for each in client.discrepancies()]
        """
        return list(self.pages(path("discrepancies"), "discrepancies"))

    def dismiss_discrepancy(self, id: str, *, note: str | None = None) -> Discrepancy:
        """Say that a discrepancy has been dealt with.

        client.dismiss_discrepancy(found["id"], note="The second payment is refunded")
        """
        return cast(Discrepancy, self._post(path("discrepancies", id, "dismiss"), given(note=note)))

    def create_token(self, name: str, role: str, *, agent: str | None = None) -> str:
        """A new token, which is shown only this once. The role "agent" needs the `agent`'s name.

        token = client.create_token("dock", "warehouse")
        """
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
        """Erase for good the personal data of a customer, or of one `case` ("order/1001").

        client.erase("c7", dry_run=True)["cases"]
        """
        body = given(value=value, label=label, case=case, dry_run=dry_run)
        return cast(Erased, self.request("POST", path("erasures"), body))

    def tokens(self) -> list[Token]:
        """Every token but the admin's, without the secrets.

        roles = {token["name"]: token["role"] for token in client.tokens()}
        """
        return list(self.request("GET", path("tokens"))["tokens"])

    def revoke_token(self, name: str) -> None:
        """Make a token useless, by its name.

        client.revoke_token("dock")
        """
        self.request("DELETE", path("tokens", name))

    # Controls. Each call returns all of them.

    def controls(self) -> Controls:
        """The paused phases and the tools that are off, each with who did it.

        client.controls()["paused"]
        """
        return cast(Controls, self.request("GET", path("controls")))

    def pause(self, phase: str) -> Controls:
        """Stop agents from taking a phase's cases, which queue until it is resumed.

        client.pause("payment_processing")
        """
        return cast(Controls, self.request("PUT", path("controls", "paused", phase)))

    def resume(self, phase: str) -> Controls:
        """Let agents take a paused phase's cases again.

        client.resume("payment_processing")
        """
        return cast(Controls, self.request("DELETE", path("controls", "paused", phase)))

    def switch_tool(self, tool: str, *, on: bool) -> Controls:
        """Switch a tool off or on. A case that calls one that is off tries again later.

        client.switch_tool("charge_card", on=False)
        """
        return cast(
            Controls, self.request("DELETE" if on else "PUT", path("controls", "tools_off", tool))
        )

    # Working as a remote agent, with an `agent` token. A Conflict means that the turn is over.

    def claim(
        self, *, wait: float | None = None, lease_seconds: float | None = None
    ) -> Json | None:
        """The next turn, with its `lease`, or None if no case is ready within `wait` seconds.

        if turn := client.claim(wait=30):
            client.submit_result(turn["lease"], {"approved": True})
        """
        turn: Json | None = self._agent("claim", wait=wait, lease_seconds=lease_seconds)["turn"]
        return turn

    def call_tool(self, lease: str, tool: str, arguments: Any = None) -> Any:
        """The tool's output. Raises Refusal if a contract or a gate says no.

        receipt = client.call_tool(turn["lease"], "pay", {"cents": 2500})
        """
        body = given(lease=lease, tool=tool, arguments=arguments)
        return self._post(path("agent", "call"), body)["output"]

    def renew(self, lease: str) -> Json:
        """Keep a turn for longer. Call it before the lease runs out.

        client.renew(turn["lease"])
        """
        return self._post(path("agent", "renew"), {"lease": lease})

    def submit_result(self, lease: str, result: Any = None) -> Json:
        """End the turn with its phase's result. Raises Refusal if that breaks a contract.

        client.submit_result(turn["lease"], {"approved": True})
        """
        return self._agent("result", lease=lease, result=result)

    def fail(
        self,
        lease: str,
        message: str,
        *,
        code: str | None = None,
        then: Literal["retry", "park", "undo"] = "retry",
    ) -> Json:
        """End the turn without a result. `then` says what becomes of the case.

        client.fail(turn["lease"], "The receipt cannot be read.", code="unreadable", then="park")
        """
        return self._agent("fail", lease=lease, message=message, code=code, then=then)

    def wait_for(self, lease: str, on: str, *, seconds: float | None = None) -> Json:
        """End the turn, and let the case wait until a signal comes or `seconds` have passed.

        client.wait_for(turn["lease"], "receipt", seconds=3600)
        """
        return self._agent("wait", lease=lease, on=on, seconds=seconds)

    def _agent(self, action: str, **body: Any) -> Json:
        return self.request("POST", path("agent", action), given(**body))


def _cases(workflow: str | None, *rest: str) -> str:
    return path("workflows", workflow, "cases", *rest) if workflow else path("orders", *rest)
