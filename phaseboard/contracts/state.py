"""Typed working state on a case, changed only by named updates that keep its invariants."""

from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from pydantic import BaseModel, ValidationError

from phaseboard.contracts.codec import TooLarge, codec_of
from phaseboard.contracts.declarations import Declaration
from phaseboard.contracts.events import Event
from phaseboard.contracts.redaction import note_secrets
from phaseboard.contracts.rules import Rule, Verdict, Violation, describe, enforce, require_plain

S = TypeVar("S", bound=BaseModel)
P = ParamSpec("P")
Invariant = Callable[[S], Verdict]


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
        self._codec = codec_of(self.model)
        self._initial = initial.model_copy(deep=True)
        # As it is shown, with asterisks for its secrets.
        self.initial = initial.model_dump_json(by_alias=True, round_trip=True)
        self.observe = observe
        self.invariants: list[Rule] = []
        self.updates: dict[str, Callable[..., None]] = {}

    @overload
    def invariant(self, test: Invariant[S]) -> Invariant[S]: ...
    @overload
    def invariant(self, *, observe: bool) -> Callable[[Invariant[S]], Invariant[S]]: ...
    def invariant(self, test: Any = None, *, observe: bool = False) -> Any:
        """A rule that must hold after every update, or the update is refused.

        With `@BUDGET.invariant(observe=True)`, what it would refuse is logged and passes.
        """
        if test is None:
            return partial(self.invariant, observe=observe)
        self.invariants.append(Rule.of(test, observe))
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
            for rule in self.invariants
            if not (self.observe or rule.observe) and (objection := rule.objection(self.read(None)))
        ]

    def observed(self) -> list[str]:
        """What of it only observes."""
        if self.observe:
            return [f"the state {self.name}"]
        return [f"the invariant {rule.name}" for rule in self.invariants if rule.observe]

    def read(self, stored: str | None) -> S:
        """The state that this JSON holds or, with none, the initial one."""
        if not stored and self._codec.has_secrets:
            note_secrets(self._initial)
            return self._initial.model_copy(deep=True)
        return self._codec.load(stored or self.initial)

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
            draft = self._codec.check(draft)
        except (ValidationError, TooLarge) as error:
            raise Violation(
                "state_contract", describe(error), contract=self.name, rule="type", subject=args
            ) from None
        enforce(
            self.invariants,
            draft,
            code="state_contract",
            contract=self.name,
            events=events,
            observe=self.observe,
        )
        return self._codec.dump(draft)
