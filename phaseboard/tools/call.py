"""One call of a tool, and the things that the App provides for it."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, cast

from pydantic import BaseModel
from typing_extensions import TypeVar

from phaseboard.phases.case import Case

if TYPE_CHECKING:
    from phaseboard.tools.local import LocalRow

Args = TypeVar("Args", bound=BaseModel, default=Any)
T = TypeVar("T")


class Resources:
    """Clients, settings and the like, by type. Each is made once per process, on first use.

    app.provide(Bank, lambda resources: Bank(resources.use(BankSettings).url))
    """

    def __init__(self, makers: Mapping[Any, Callable[["Resources"], Any]], *made: object) -> None:
        self._makers = makers
        self._made: dict[Any, Any] = {type(thing): thing for thing in made}

    def use(self, kind: Callable[..., T]) -> T:
        """The one thing of that type."""
        if kind not in self._made:
            if kind not in self._makers:
                raise LookupError(f"The App provides no {kind.__name__}: see App.provide.")
            self._made[kind] = self._makers[kind](self)
        return cast(T, self._made[kind])

    async def close(self) -> None:
        """Await the `aclose` of each thing that was made. The engine does this as it stops."""
        for kind, thing in list(self._made.items()):
            if kind in self._makers and hasattr(thing, "aclose"):
                await thing.aclose()


@dataclass(slots=True)
class Call(Generic[Args]):
    """One call of a tool, which the tool and its gates get if they take a second argument.

        @tool(idempotent=True)
        def pay(args: Payment, call: Call[Payment]) -> Receipt:
            return call.use(Bank).send(args, idempotency_key=call.key)

    `args` are the checked arguments, and `case` is the case that the call is made for.
    """

    args: Args
    case: Case
    # The same however often the step runs. Pass it on as an idempotency key. Empty for a read.
    key: str
    resources: Resources
    # The engine's own: when it is too late to start, the row that a local tool's transaction
    # writes, and a plain tool's thread.
    start_by_ms: int = field(default=0, repr=False)
    local_row: "LocalRow | None" = field(default=None, repr=False)
    thread: "asyncio.Future[Any] | None" = field(default=None, repr=False)

    def use(self, kind: Callable[..., T]) -> T:
        """Something that the App provides: see `App.provide`."""
        return self.resources.use(kind)
