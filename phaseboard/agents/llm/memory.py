"""Typed facts that outlast a case, kept under a state contract and erased with their customer."""

import hashlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar, get_type_hints

import sqlalchemy as sa
from pydantic import BaseModel, JsonValue
from pydantic_core import to_jsonable_python

from phaseboard.agents.llm import store
from phaseboard.contracts.state import State
from phaseboard.phases.case import Case
from phaseboard.storage.database import Database
from phaseboard.tools.call import Call
from phaseboard.tools.executor import Tools
from phaseboard.tools.tool import Tool

S = TypeVar("S", bound=BaseModel)
Args = TypeVar("Args", bound=BaseModel)

MAX_EXCHANGES = 20


class Noted(BaseModel):
    """It repeats no fact, as a tool's output goes in the audit log."""

    noted: bool = True


class Memory(Generic[S]):
    """Typed facts that outlast a case: `ModelAgent(..., memory=[Memory(State(Likes()))])`.

    Whose memory it is follows from the case's `customer` label, never from a model's word.
    """

    def __init__(self, contract: State[S], *, per_case: bool = False) -> None:
        self.contract, self.name, self._per_case = contract, contract.name, per_case

    async def read(self, case: Case, tools: Tools | Call[Any]) -> S:
        """The facts kept for this case's customer."""
        database = tools.use(Database)
        stored = await database.read(store.get, store.owner_of(case), self._row(case), case.now_ms)
        return self.contract.read(stored)

    async def update(
        self,
        case: Case,
        tools: Tools | Call[Any],
        key: str,
        change: Callable[..., None],
        *args: Any,
    ) -> None:
        """Apply a named update, once for each `key` in this visit to the phase."""
        owner, row = store.owner_of(case), self._row(case)
        mark = f"applied/{self.name}/{case.key}/{case.run}/{case.stored.visit}/{key}"

        def apply(conn: sa.Connection) -> None:
            stored = store.lock(conn, owner, row, self.contract.initial)
            if store.get(conn, owner, mark, case.now_ms) is None:
                changed = self.contract.apply(stored, change, args, {}, case.events)
                store.put(conn, owner, row, changed, case.now_ms)
                store.put(conn, owner, mark, "", case.now_ms)

        if not case.dry_run:
            await tools.use(Database).write(apply)

    def tool(self, change: Callable[[S, Args], None]) -> Tool[Args, Noted]:
        """Make a tool of the update `change(facts, args: Model)`. It takes gates like any other."""
        self.contract.update(change)
        *_, takes = (hint for name, hint in get_type_hints(change).items() if name != "return")

        async def run(args: Args, call: Call[Args]) -> Noted:
            key = hashlib.sha256(call.key.encode()).hexdigest()
            await self.update(call.case, call, key, change, args)
            return Noted()

        run.__annotations__["args"], run.__doc__ = takes, change.__doc__
        return Tool(function=run, name=change.__name__, local=True, key=list(takes.model_fields))

    def _row(self, case: Case) -> str:
        return f"memory/{self.name}" + (f"/{case.key}" if self._per_case else "")


class Exchanges(BaseModel):
    exchanges: list[JsonValue] = []


# What models were shown and answered in a case's earlier phases.
CONVERSATION = Memory(State(Exchanges(), name="conversation"), per_case=True)


@CONVERSATION.contract.update
def add_exchange(conversation: Exchanges, exchange: object) -> None:
    conversation.exchanges.append(to_jsonable_python(exchange))
    del conversation.exchanges[:-MAX_EXCHANGES]
