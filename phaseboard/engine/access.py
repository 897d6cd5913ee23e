"""Who is calling, what each role may do, and operations that check it themselves."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import update_wrapper
from typing import Concatenate, Generic, Literal, ParamSpec, TypeVar

from phaseboard.contracts.errors import Forbidden
from phaseboard.engine.engine import Engine

P = ParamSpec("P")
T = TypeVar("T")

Role = Literal["viewer", "submitter", "warehouse", "approver", "admin", "agent"]


@dataclass(frozen=True)
class Caller:
    """Whoever asks for an operation. The audit log shows `name`.

    Routes and pages are handed the holder of the token. Code that acts by itself, such as a job,
    makes its own: `Caller("payroll", "submitter")`.
    """

    name: str
    role: Role
    agent: str | None = None  # the agent that a token with the role "agent" acts as


class Permission:
    """The roles that may do something. The admin may too, unless it is an agent's work.

    SETTLE = Permission("approver", "warehouse")
    """

    def __init__(self, *roles: Role) -> None:
        self.roles: tuple[Role, ...] = roles if roles == ("agent",) else (*roles, "admin")

    def allows(self, caller: Caller) -> bool:
        """Whether the caller has one of its roles."""
        return caller.role in self.roles

    def check(self, caller: Caller) -> None:
        """Raise Forbidden unless the caller has one of its roles."""
        if not self.allows(caller):
            needed = " or ".join(self.roles)
            raise Forbidden("forbidden", f"This needs the role {needed}, not {caller.role}.")


READ = Permission("viewer", "submitter", "warehouse", "approver")
SUBMIT = Permission("submitter")
MANAGE = Permission("submitter", "approver")  # cancel, retry, signal and correct
APPROVE = Permission("approver")
ADMINISTER = Permission()
WORK_AS_AGENT = Permission("agent")


class Operation(Generic[P, T]):
    """What `@operation` makes. Call it as the function. Routes and pages read its `permission`."""

    def __init__(
        self,
        permission: Permission,
        function: Callable[Concatenate[Engine, Caller, P], Awaitable[T]],
    ) -> None:
        update_wrapper(self, function)
        self.permission, self._function = permission, function

    async def __call__(
        self, engine: Engine, caller: Caller, /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        self.permission.check(caller)
        return await self._function(engine, caller, *args, **kwargs)


def operation(
    permission: Permission,
) -> Callable[[Callable[Concatenate[Engine, Caller, P], Awaitable[T]]], Operation[P, T]]:
    """Make a function refuse callers who lack a permission, whichever route or page they came by.

    @operation(APPROVE)
    async def settle(engine: Engine, caller: Caller, claim_id: str) -> None: ...
    """
    return lambda function: Operation(permission, function)
