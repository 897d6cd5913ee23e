"""A tool: a function, with the contract and the gates that guard each call of it."""

import hashlib
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack, get_args, overload

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from phaseboard.contracts.codec import Codec, codec_of, values_in
from phaseboard.contracts.declarations import Declaration
from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.rules import Rule, Verdict, field_names, leaves, name_of, require_plain
from phaseboard.contracts.sealing import masked
from phaseboard.tools.call import Call
from phaseboard.tools.limits import Limit
from phaseboard.tools.pacing import Pace
from phaseboard.tools.threads import as_async, is_async, on_loop, on_thread

Args = TypeVar("Args", bound=BaseModel)
Output = TypeVar("Output")
T = TypeVar("T")

Later: TypeAlias = T | Awaitable[T]
# Tools and gates take the arguments and, if they want it, the call.
Function: TypeAlias = Callable[[Args], T] | Callable[[Args, Call[Args]], T]
Expected: TypeAlias = Mapping[str, Any] | BaseModel
OutputRule: TypeAlias = Callable[[Args, Output], Verdict]
# What a guard's decorator gives when it is called with options.
Adder: TypeAlias = Callable[[T], Callable[..., Any]]

MAX_ISOLATED_SECONDS = 86_400
MIN_MEMORY_MB = 32  # a thread's stack counts too


class Options(TypedDict, total=False):
    """See Tool for what each means."""

    name: str
    version: int
    timeout: timedelta
    read_only: bool
    deterministic: bool
    idempotent: bool
    local: bool
    key: Sequence[str]
    needs_undo: bool
    per_second: float
    at_once: int
    pace: Pace
    approval_expires: timedelta
    observe: bool
    isolated: bool
    memory_mb: int


@dataclass(frozen=True)
class Gate:
    name: str
    function: Callable[..., Any]
    ask: Callable[[Call[Any]], Awaitable[Any]]
    # What it would refuse is logged, and passes.
    observe: bool = False

    @classmethod
    def of(cls, function: Callable[..., Any], observe: bool = False) -> "Gate":
        return cls(name_of(function), function, _taking_call(function, as_async(function)), observe)


@dataclass(eq=False, kw_only=True)
class Tool(Generic[Args, Output]):
    """A function with its contract and gates. `@tool` makes one, and its methods add the guards.

        @pay.authority_gate
        def small(args: Payment) -> bool:
            return args.cents <= 10_000

    By default a tool is taken to have effects that must not be repeated.
    """

    function: Callable[..., Any]
    name: str = ""
    version: int = 1
    timeout: timedelta = timedelta(seconds=30)
    # It has no effects, and runs afresh on every call.
    read_only: bool = False
    # It is read-only, and its output depends on its arguments alone, so it is cached.
    deterministic: bool = False
    # Running it twice with one `call.key` has the effect of running it once.
    idempotent: bool = False
    # It is idempotent and writes only to phaseboard's database, through `call.use(Database)`.
    local: bool = False
    # Arguments that tell apart several calls in one phase, such as a shipment's id.
    key: Sequence[str] = ()
    # False for an effect such as a notice, which need not hold up a cancel or a failure.
    needs_undo: bool = True
    # Over all processes: how many of its calls may start in a second, and run at the same time.
    per_second: float | None = None
    at_once: int | None = None
    # In place of those two, a pace that it shares with other tools and with jobs.
    pace: Pace | None = None
    approval_expires: timedelta = timedelta(days=7)
    # Its one rule, gate or imported contract only observes. Of several, each says so itself.
    observe: bool = False
    # `phaseboard jobs` runs it in a process of its own, killed at `timeout`, with this memory.
    isolated: bool = False
    memory_mb: int = 512
    batch: bool = False

    def __post_init__(self) -> None:
        self.name = self.name or self.function.__name__
        declared = Declaration(f"The tool {self.name!r}")
        declared.durations(timeout=self.timeout, approval_expires=self.approval_expires)
        self.description = inspect.getdoc(self.function) or ""
        self.key = [self.key] if isinstance(self.key, str) else self.key
        self.read_only |= self.deterministic
        self.idempotent |= self.local or self.read_only
        self.input, returns = self._types()
        self.arguments: Codec[Args] = codec_of(self.input)
        self.outputs: Codec[Output] = Codec(returns)
        self.output = self.outputs.adapter
        self.argument_names = field_names(self.input)
        self.takes_floats = any(
            isinstance(leaf, str) and leaf == "float"
            for leaf in leaves(self.input.__pydantic_core_schema__)
        )
        # Calls the function, here and now, with what it takes of a call or a batch.
        self.start = self.function if self.batch else _taking_call(self.function, self.function)
        self.runs_on = on_loop if is_async(self.function) else on_thread
        self.normalizers: list[Callable[[Any], Any]] = []
        self.input_rules: list[Rule] = []
        self.output_rules: list[Rule] = []
        # The rules of `require` that take the call too.
        self.call_rules: list[Rule] = []
        # The input and output rules of imported contracts, which only an App's own copy has.
        self.imported: tuple[list[Rule], list[Rule]] = ([], [])
        self.state_gates: list[Gate] = []
        self.check_gates: list[Gate] = []
        self.authority_gates: list[Gate] = []
        self.finder: Gate | None = None
        self.spendings: list[tuple[Limit, Gate]] = []
        if self.per_second is not None or self.at_once is not None:
            if self.pace:
                raise self._wrong("takes either a pace, or per_second and at_once.")
            self.pace = Pace(f"tool:{self.name}", per_second=self.per_second, at_once=self.at_once)
        if self.batch and not self.idempotent:
            raise self._wrong("must be idempotent, because a batch that fails is run again.")
        if min(self.timeout, self.approval_expires) <= timedelta():
            raise self._wrong("must have a timeout and an approval_expires above zero.")
        if self.isolated and (self.batch or self.timeout.total_seconds() > MAX_ISOLATED_SECONDS):
            raise self._wrong("is isolated, so it takes one call at a time, for at most a day.")
        if self.memory_mb < MIN_MEMORY_MB:
            raise self._wrong(f"must have a memory_mb of at least {MIN_MEMORY_MB}.")
        if unknown := set(self.key) - self.input.model_fields.keys():
            raise self._wrong(f"has no argument {min(unknown)!r} to use in its key.")

    @overload
    def require(self, test: Function[Args, Verdict]) -> Callable[..., Verdict]: ...
    @overload
    def require(self, *, observe: bool) -> Adder[Function[Args, Verdict]]: ...
    def require(self, test: Any = None, *, observe: bool = False) -> Any:
        """A rule on the arguments, which may also take the call. Its no is final.

        With `@pay.require(observe=True)`, what this one rule would refuse is logged and passes.
        """
        if test is None:
            return partial(self.require, observe=observe)
        (self.call_rules if _takes_call(test) else self.input_rules).append(Rule.of(test, observe))
        return test

    @overload
    def ensure(self, test: OutputRule[Args, Output]) -> OutputRule[Args, Output]: ...
    @overload
    def ensure(self, *, observe: bool) -> Adder[OutputRule[Args, Output]]: ...
    def ensure(self, test: Any = None, *, observe: bool = False) -> Any:
        """A rule on the output, given the arguments. `observe` is as for `require`."""
        if test is None:
            return partial(self.ensure, observe=observe)
        self.output_rules.append(Rule.of(test, observe))
        return test

    def normalize(self, tidy: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Tidies what the function returned, before that is checked."""
        self.normalizers.append(require_plain(tidy))
        return tidy

    @overload
    def state_gate(self, gate: Function[Args, Later[Verdict]]) -> Callable[..., Later[Verdict]]: ...
    @overload
    def state_gate(self, *, observe: bool) -> Adder[Function[Args, Later[Verdict]]]: ...
    def state_gate(self, gate: Any = None, *, observe: bool = False) -> Any:
        """True if the data that the call rests on is still fresh. `observe` is as for `require`."""
        if gate is None:
            return partial(self.state_gate, observe=observe)
        self.state_gates.append(Gate.of(gate, observe))
        return gate

    @overload
    def check_gate(
        self, gate: Function[Args, Later[Expected]]
    ) -> Callable[..., Later[Expected]]: ...
    @overload
    def check_gate(self, *, observe: bool) -> Adder[Function[Args, Later[Expected]]]: ...
    def check_gate(self, gate: Any = None, *, observe: bool = False) -> Any:
        """The right values of some or all of the arguments. `observe` is as for `require`."""
        if gate is None:
            return partial(self.check_gate, observe=observe)
        self.check_gates.append(Gate.of(gate, observe))
        return gate

    def authority_gate(self, gate: Function[Args, Later[Verdict]]) -> Callable[..., Later[Verdict]]:
        """True if an agent may decide this alone. Otherwise a person is asked."""
        self.authority_gates.append(Gate.of(gate))
        return gate

    def lookup(self, find: Function[Args, Later[Output | None]]) -> Callable[..., Any]:
        """Gives the output of a call that did happen, or None if it did not and no longer can.

            @pay.lookup
            def find_payment(args: Payment, call: Call[Payment]) -> Receipt | None:
                return call.use(Bank).find(reference=call.key)

        A tool that returns None has a lookup that gives True.
        """
        if self.read_only or self.finder:
            raise self._wrong("can have one lookup, and only if it has effects.")
        self.finder = Gate.of(find)
        return find

    def spends(
        self, limit: Limit
    ) -> Callable[[Function[Args, Later[Decimal | int]]], Callable[..., Any]]:
        """Gives how much of a limit a call uses. One that would pass it waits for a person.

        @pay.spends(DAILY)
        def cents(args: Payment) -> int:
            return args.cents
        """
        Declaration(f"@{self.name}.spends(limit)").one(Limit, "a Limit", limit=limit)
        if self.read_only:
            raise self._wrong("is read-only, so it cannot spend a limit.")

        def register(amount: Function[Args, Later[Decimal | int]]) -> Callable[..., Any]:
            self.spendings.append((limit, Gate.of(amount)))
            return amount

        return register

    @property
    def has_facts(self) -> bool:
        """Whether a call is judged by more than its arguments, apart from its authority."""
        return bool(self.call_rules or self.state_gates or self.check_gates)

    @property
    def is_gated(self) -> bool:
        """Whether one call's effect could change the verdict on the next."""
        return self.has_facts or bool(self.authority_gates)

    def key_of(self, args: Args) -> str:
        """The part of a call's key that comes from its arguments."""
        named = self.input.model_fields if self.read_only else self.key
        if not named:
            return ""
        values = [getattr(args, name) for name in named]
        if self.arguments.has_secrets or self.arguments.has_sets:
            stored = from_json(self.arguments.dump(args))
            for number, name in enumerate(named):
                part = stored.get(self.input.model_fields[name].serialization_alias or name)
                if masked(text := to_json(part).decode()) != text:
                    values[number] = f"secret-{hashlib.sha256(text.encode()).hexdigest()[:32]}"
                elif _has_set(values[number]):
                    values[number] = part
        return to_json(values).decode()

    def observed(self) -> list[str]:
        """What of it only observes, such as "the input rule accounts_differ"."""
        if self.observe:
            return ["the tool"]
        return [f"the {kind} {each.name}" for kind, each in self.refusers() if each.observe]

    def refusers(self) -> list[tuple[str, Rule | Gate]]:
        """Each of its own rules and gates that can refuse a call, with its kind."""
        return [
            *(("input rule", rule) for rule in (*self.input_rules, *self.call_rules)),
            *(("state gate", gate) for gate in self.state_gates),
            *(("check gate", gate) for gate in self.check_gates),
            *(("output rule", rule) for rule in self.output_rules),
        ]

    def guards(self) -> list[tuple[str, Callable[..., Any]]]:
        """Each function that a call passes through, with its kind, in their order."""
        return [
            *(("input rule", rule.test) for rule in (*self.input_rules, *self.call_rules)),
            *(("state gate", gate.function) for gate in self.state_gates),
            *(("check gate", gate.function) for gate in self.check_gates),
            *(("authority gate", gate.function) for gate in self.authority_gates),
            *(("normalizer", tidy) for tidy in self.normalizers),
            *(("output rule", rule.test) for rule in self.output_rules),
        ]

    def _types(self) -> tuple[type[Args], Any]:
        signature = inspect.signature(self.function, eval_str=True)
        first = next(iter(signature.parameters.values()), None)
        takes, gives = first and first.annotation, signature.return_annotation
        if self.batch:
            try:
                [call], [outcome] = get_args(takes), get_args(gives)
                [takes], [gives] = get_args(call), set(get_args(outcome)) - {BaseException}
            except ValueError:
                shape = "list[Call[Model]] and return list[Output | BaseException]"
                raise self._wrong(f"must take {shape}.") from None
        if not (isinstance(takes, type) and issubclass(takes, BaseModel)):
            raise self._wrong("must take a pydantic model as its first argument.")
        if gives is signature.empty:
            raise self._wrong("must have a return type.")
        return takes, gives  # type: ignore[return-value]

    def _wrong(self, problem: str) -> Misconfigured:
        return Misconfigured("invalid_tool", f"The tool '{self.name}' {problem}")


class _Decorator:
    def __init__(self, options: Options) -> None:
        self._options = options

    @overload
    def __call__(self, function: Function[Args, Awaitable[Output]], /) -> Tool[Args, Output]: ...
    @overload
    def __call__(self, function: Function[Args, Output], /) -> Tool[Args, Output]: ...
    def __call__(self, function: Callable[..., Any], /) -> Tool[Any, Any]:
        return Tool(function=function, **self._options)


@overload
def tool(function: Function[Args, Awaitable[Output]], /) -> Tool[Args, Output]: ...
@overload
def tool(function: Function[Args, Output], /) -> Tool[Args, Output]: ...
@overload
def tool(**options: Unpack[Options]) -> _Decorator: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a tool of `def name(args: Model) -> Output`, which may also take `call`, or be async.

        @tool(idempotent=True)
        def pay(args: Payment, call: Call[Payment]) -> Receipt: ...

    The options are the fields of `Tool`.
    """
    return _Decorator(options)(function) if function else _Decorator(options)


def batch_tool(
    **options: Unpack[Options],
) -> Callable[
    [Callable[[list[Call[Args]]], Later[list[Output | BaseException]]]], Tool[Args, Output]
]:
    """Make a tool of a function over the calls made at the same moment, with an outcome for each.

        @batch_tool(idempotent=True)
        async def reserve(calls: list[Call[Wanted]]) -> list[Held | BaseException]: ...

    Agents and gates still see one call.
    """
    return lambda function: Tool(function=function, batch=True, **options)


def _has_set(value: object) -> bool:
    """A set's order differs from process to process, and a key must not."""
    return isinstance(value, set | frozenset) or any(map(_has_set, values_in(value)))


def _takes_call(function: Callable[..., Any]) -> bool:
    # A further parameter with a default, as `partial` leaves, is the function's own business.
    second = list(inspect.signature(function).parameters.values())[1:2]
    return any(each.default is each.empty or each.name == "call" for each in second)


def _taking_call(function: Callable[..., Any], run: Callable[..., Any]) -> Callable[[Any], Any]:
    if _takes_call(function):
        return lambda call: run(call.args, call)
    return lambda call: run(call.args)
