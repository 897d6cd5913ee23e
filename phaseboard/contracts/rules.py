"""Rules and violations: the one mechanism behind tool, state and edge contracts."""

import hashlib
import inspect
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json, to_jsonable_python

from phaseboard.contracts.codec import codec_of
from phaseboard.contracts.errors import Invalid, Misconfigured, Outage, Refused
from phaseboard.contracts.events import Event, Refusal
from phaseboard.contracts.redaction import hide_secrets

M = TypeVar("M", bound=BaseModel)
F = TypeVar("F", bound=Callable[..., Any])

# Only True passes, so a rule that forgets to return refuses. Text says why not.
Verdict = bool | str

_MAX_ERRORS = 50_000  # beyond which they are only counted
_MAX_MESSAGE = 20_000
_OURS = ("phaseboard.contracts.", "phaseboard.tools.", "phaseboard.phases.case")
# A stack that leads here holds no line of the user's.
_ENGINE = (
    "asyncio.",
    "phaseboard.phases.routing",
    "phaseboard.agents.turn",
    "phaseboard.agents.remote",
    "phaseboard.engine.",
    "phaseboard.evals.",
)


class Violation(Refused):
    """A contract or a gate said no. `expected` holds the right values, where they are known.

    try:
        await tools.call(pay, guess)
    except Violation as refusal:
        await tools.call(pay, refusal.corrected(guess))
    """

    def __init__(
        self,
        code: str,
        message: str,
        *,
        contract: str,
        rule: str,
        subject: object = None,
        expected: Any = None,
        test: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(code, hide_secrets(message[:_MAX_MESSAGE], subject))
        self.contract = contract
        self.rule = rule
        self.input_hash = hashlib.sha256(as_json(subject)).hexdigest()[:16]
        self.expected = expected
        self.line = calling_line() or _line_of(test) or "the engine"

    def __str__(self) -> str:
        where = f"contract {self.contract}, rule {self.rule}, input {self.input_hash}"
        return f"{self.message} ({where}, at {self.line})"

    def corrected(self, args: M) -> M:
        """`args` with the right values. Raises this violation again if those are not known."""
        if not self.expected:
            raise self
        names = {field.alias or name: name for name, field in type(args).model_fields.items()}
        right = {names.get(name, name): value for name, value in self.expected.items()}
        return codec_of(type(args)).check(args.model_copy(update=right))

    def event(self, *, observed: bool = False) -> Refusal:
        """As the audit log keeps it."""
        return {
            "type": "observed" if observed else "refusal",
            "code": self.code,
            "message": printable(self.message),
            "contract": self.contract,
            "rule": self.rule,
            "input_hash": self.input_hash,
            "line": self.line,
            "expected": to_jsonable_python(self.expected, fallback=repr),
        }


@dataclass(frozen=True)
class Rule:
    name: str
    test: Callable[..., Verdict]
    # What it would refuse is logged, and passes.
    observe: bool = False

    @classmethod
    def of(cls, test: Callable[..., Verdict], observe: bool = False) -> "Rule":
        return cls(name_of(require_plain(test)), test, observe)

    def objection(self, *subjects: Any) -> str | None:
        try:
            return explain(self.test(*subjects), self.test)
        except Outage:
            raise
        except Exception as error:
            return f"The rule raised {describe(error)}"


def enforce(
    rules: Iterable[Rule],
    *subjects: Any,
    code: str,
    contract: str,
    events: list[Event],
    observe: bool = False,
) -> None:
    """Raise the first broken rule, unless it only observes: then it joins `events`."""
    for rule in rules:
        if (objection := rule.objection(*subjects)) is not None:
            violation = Violation(
                code,
                objection,
                contract=contract,
                rule=rule.name,
                subject=subjects[0],
                test=rule.test,
            )
            if not (observe or rule.observe):
                raise violation
            events.append(violation.event(observed=True))


def explain(verdict: object, test: Callable[..., Any]) -> str | None:
    """None if the verdict passes. Otherwise its text, or else what the function says of itself."""
    if verdict is True:
        return None
    if isinstance(verdict, str) and verdict:
        return verdict
    said = inspect.getdoc(test) if inspect.isroutine(test) else None
    return said or f"'{name_of(test)}' does not hold."


def name_of(function: object) -> str:
    """The same in every process, so that it can be logged and exported."""
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


def require_plain(function: F) -> F:
    if inspect.iscoroutinefunction(function):
        raise Misconfigured(
            "invalid_rule",
            f"'{name_of(function)}' must be a plain function, as it is never awaited. "
            "Only agents, tools and gates may be async.",
        )
    return function


def field_names(model: type[BaseModel]) -> frozenset[str] | None:
    """None if the model has a say of its own in which names it takes."""
    fields = model.model_fields
    aliases = [field.validation_alias or name for name, field in fields.items()]
    names = [alias for alias in aliases if isinstance(alias, str)]
    validators = model.__pydantic_decorators__.model_validators.values()
    reshapes = model.__pydantic_root_model__ or any(v.info.mode != "after" for v in validators)
    if "extra" in model.model_config or reshapes or names != aliases:
        return None
    return frozenset([*names, *(fields if model.model_config.get("validate_by_name") else ())])


def unknown_field(given: object, names: frozenset[str] | None) -> str | None:
    """Pydantic ignores one, so a misspelt optional field would silently take its default."""
    if isinstance(given, dict) and names is not None and (unknown := given.keys() - names):
        return min(map(str, unknown))[:100]
    return None


def leaves(tree: object) -> Iterable[object]:
    """Every value in nested dicts, lists and sets."""
    if isinstance(tree, dict | list | tuple | set | frozenset):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)
    else:
        yield tree


def describe(error: BaseException) -> str:
    """Any exception on one short line, without the values that pydantic's would quote."""
    if isinstance(error, ValidationError):
        return describe_invalid(error.errors(include_input=False))
    return printable(f"{type(error).__name__}: {error}".removesuffix(": "))


def describe_invalid(errors: Iterable[Any]) -> str:
    """Pydantic's complaints on one line, without the input, which may be personal."""
    complaints = [
        f"{'.'.join(map(str, error['loc']))}: {error['msg'].removeprefix('Value error, ')}"
        for error, _ in zip(errors, range(5), strict=False)
    ]
    return printable("; ".join(complaint.removeprefix(": ") for complaint in complaints))


def as_invalid(error: ValidationError) -> Invalid:
    """Pydantic's error as a coded one, without the input, which may be a card number."""
    if error.error_count() > _MAX_ERRORS:
        return Invalid("invalid_request", f"{error.error_count():,} of its values are not valid.")
    return invalid_values(error.errors()[:5])


def invalid_values(complaints: Sequence[Any]) -> Invalid:
    """A rule of ours gives its own code."""
    ours = "message" in (complaints[0].get("ctx") or {})
    code = complaints[0]["type"] if ours else "invalid_request"
    return Invalid(code, describe_invalid(complaints))


def printable(text: str) -> str:
    """A message as the audit log and the answers may have it: short, and without secrets."""
    # It is cut last, or half of a secret could be left.
    return storable(hide_secrets(text[:_MAX_MESSAGE]))


def storable(text: str) -> str:
    """Short enough for the audit log, and free of what JSON or PostgreSQL cannot store."""
    return text[:1000].encode(errors="replace").decode().replace("\0", "?")


def as_json(subject: object) -> bytes:
    """Anything as JSON, for the record of a call that may be arbitrarily wrong."""
    try:
        return to_json(subject, fallback=_stand_in, inf_nan_mode="strings")
    except ValueError:
        return to_json(ascii(subject))


def calling_line() -> str | None:
    for frame, number in traceback.walk_stack(inspect.currentframe()):
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(_OURS):
            return None if module.startswith(_ENGINE) else f"{module}:{number}"
    return None


def _line_of(function: Any) -> str | None:
    function = getattr(function, "func", function)
    code = getattr(function, "__code__", None)
    return code and f"{function.__module__}:{code.co_firstlineno}"


def _stand_in(value: object) -> object:
    """An object that is not data, such as a case, may name the data that stands for it."""
    return value.__subject__() if hasattr(value, "__subject__") else repr(value)
