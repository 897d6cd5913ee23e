"""Typed working state on a case, changed only by named updates that keep its invariants."""

from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from pydantic import BaseModel, ValidationError

from phaseboard.contracts.declarations import Declaration
from phaseboard.contracts.events import Event
from phaseboard.contracts.rules import Rule, Verdict, Violation, describe, enforce, require_plain

S = TypeVar("S", bound=BaseModel)
P = ParamSpec("P")


class State(Generic[S]):
    """Typed facts that a case carries from phase to phase. Only named updates change them.

        BUDGET = State(Budget(left=100))  # for Workflow(state=BUDGET)

        @BUDGET.update
        def spend(budget: Budget, amount: int) -> None:
            budget.left -= amount

    An agent then calls `case.update(spend, 30)`, and reads `case.state`.
    """

    def __init__(self, initial: S, *, name: str | None = None, observe: bool = False) -> None:
        Declaration("A State").one(BaseModel, "an instance of a pydantic model", initial=initial)
        self.model = type(initial)
        self.name = name or self.model.__name__
        self.initial = initial.model_dump_json(by_alias=True, round_trip=True)
        self.observe = observe
        self.invariants: list[Rule] = []
        self.updates: dict[str, Callable[..., None]] = {}

    def invariant(self, test: Callable[[S], Verdict]) -> Callable[[S], Verdict]:
        """A rule that must hold after every update, or the update is refused."""
        self.invariants.append(Rule.of(test))
        return test

    def update(
        self, change: Callable[Concatenate[S, P], None]
    ) -> Callable[Concatenate[S, P], None]:
        """Name an update. It changes the copy that it is given."""
        self.updates[change.__name__] = require_plain(change)
        return change

    def problems(self) -> list[str]:
        """The invariants that the initial state breaks."""
        return [
            f"The initial {self.name} breaks '{rule.name}': {objection}"
            for rule in ([] if self.observe else self.invariants)
            if (objection := rule.objection(self.read(None)))
        ]

    def read(self, stored: str | None) -> S:
        """The state that this JSON holds or, with none, the initial one."""
        return self.model.model_validate_json(stored or self.initial)

    def apply(
        self,
        stored: str | None,
        change: Callable[..., object],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        events: list[Event],
    ) -> str:
        """The state after one update, as JSON. Raises Violation and leaves `stored` as it was."""
        name = change.__name__
        if self.updates.get(name) is not change:
            message = f"'{name}' is not one of the updates of {self.name}."
            raise Violation("unknown_update", message, contract=self.name, rule=name)
        draft = self.read(stored)
        try:
            if change(draft, *args, **kwargs) is not None:
                raise TypeError(f"'{name}' must change the state it is given, and return nothing.")
            text = draft.model_dump_json(by_alias=True, round_trip=True, warnings=False)
            draft = self.read(text)
        except ValidationError as error:
            raise Violation(
                "state_contract", describe(error), contract=self.name, rule="type", subject=args
            ) from None
        observed = events if self.observe else None
        enforce(
            self.invariants, draft, code="state_contract", contract=self.name, observed=observed
        )
        return text
