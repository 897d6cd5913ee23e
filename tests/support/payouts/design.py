"""Plain data that describes an App and its cases, and how chance draws them."""

from typing import Annotated

import msgspec
from pydantic import AfterValidator, BaseModel, SecretStr

from phaseboard import PARK
from tests.support.payouts.bank import REFUND, WEATHERS

WORKFLOW, UNDOING, AGENT = "payout", "undoing", "cashier"
KINDS = ("no_flag", "idempotent", "local", "batch")
# In cents: what one tool may pay in one visit without a person, and what one payer may in all.
ALLOWANCE, LIMIT = 1000, 2000
EDITED = 1100  # what an approver makes of an amount
# An agent with only these repeats its calls, or asks what was done, on a second run.
GOOD_HABITS = ("gathers", "asks", "waits")
BAD_HABITS = ("fickle", "invents", "swallows", "blocks", "hurries", "fails", "gives_up")


class ToolDesign(msgspec.Struct, omit_defaults=True):
    name: str
    kind: str = "no_flag"
    plain: bool = False
    lookup: bool = False
    gated: bool = False
    limited: bool = False
    paced: bool = False
    needs_undo: bool = True

    @property
    def label(self):
        return self.kind + "+lookup" * self.lookup


class PhaseDesign(msgspec.Struct, omit_defaults=True):
    name: str
    plain: bool = False
    on_error: str = PARK
    undo: str | None = None
    # In seconds.
    deadline: float | None = None
    on_deadline: str | None = None
    # The phase that its agent goes back to, until the case has had its laps.
    back: str | None = None
    attempts: int = 3
    agent: str = AGENT


class Design(msgspec.Struct, omit_defaults=True):
    tools: list[ToolDesign]
    phases: list[PhaseDesign]
    # In seconds: of a tool, of a turn, and of a request for approval.
    timeout: float = 3
    turn_timeout: float = 10
    approval_expires: float = 12
    # How likely an agent is to follow a bad habit, each time that it could.
    mischief: float = 0.35
    # The arguments in each tool's key. A deploy may change them.
    key: tuple[str, ...] = ("label",)


class Order(BaseModel):
    """A payment that an agent is to make in each visit to that phase."""

    phase: str
    tool: str
    units: int = 1
    weathers: list[str] = []
    closes_after: int | None = None
    blind: int = 0


class Payout(BaseModel):
    orders: list[Order]
    habits: list[str] = []
    laps: int = 1
    payer: str = "all"
    # The first run ends in a failed final phase, by its agent's own result.
    declines: bool = False


class Transfer(BaseModel):
    label: str
    slot: int
    lap: int
    # Given in units. Validating it twice, or not at all, shows in the bank's books.
    cents: Annotated[int, AfterValidator(lambda units: units * 100)]
    account: SecretStr


class Receipt(BaseModel):
    id: str
    cents: int


class Visited(BaseModel):
    lap: int
    to: str
    receipts: list[str]


def draw_design(pick, calm=False):
    """If `calm`, every tool has a lookup or is idempotent, and nothing runs out."""
    tools = []
    for number in range(pick.randint(1, 3)):
        kind = pick.choice(("no_flag", *KINDS))
        odds = {"plain": 0.5, "lookup": 0.4, "gated": 0.5, "limited": 0.25, "paced": 0.1}
        flags = {name: pick.random() < chance for name, chance in odds.items()}
        flags["lookup"] |= calm and kind == "no_flag"
        tools.append(ToolDesign(f"pay{number}", kind, needs_undo=pick.random() < 0.9, **flags))
    names = ["first", "second", "third"][: pick.randint(1, 3)]
    looping = pick.randrange(len(names)) if pick.random() < 0.35 else -1
    phases = []
    for number, name in enumerate(names):
        phase = PhaseDesign(name, plain=pick.random() < 0.5, attempts=pick.randint(1, 3))
        phase.undo = pick.choice([None, "cancelled", UNDOING, UNDOING])
        # An agent counts its laps by its results, so no error may lead to another lap.
        ways_out = [PARK, "failed", *names[max(number, looping) + 1 :]]
        ways_out += [UNDOING] * (phase.undo == UNDOING)
        phase.on_error = pick.choice(ways_out)
        if number == looping:
            phase.back = pick.choice(names[: number + 1])
        if calm:
            phase.attempts = 10
        elif pick.random() < 0.3:
            phase.deadline = pick.choice([1, 4, 15])
            phase.on_deadline = pick.choice([None, *ways_out[1:]])
        phases.append(phase)
    return Design(tools, phases, approval_expires=1000 if calm else 12)


def draw_case(pick, design, calm=False, bad_weather=0.4):
    """If `calm`, the agent repeats itself and the bank never fails."""
    habits = [habit for habit in GOOD_HABITS if pick.random() < 0.25]
    if not calm:
        habits += pick.sample(BAD_HABITS, pick.choice([0, 1, 1, 2]))
    orders = [
        draw_order(pick, phase.name, pick.choice(design.tools).name, calm, bad_weather)
        for phase in design.phases
        for _ in range(pick.choice([1, 1, 2, 3]))
    ]
    orders.append(draw_order(pick, UNDOING, REFUND, calm, bad_weather / 2))
    laps = pick.randint(1, 3) if any(phase.back for phase in design.phases) else 1
    return Payout(orders=orders, habits=habits, laps=laps, declines=pick.random() < 0.2)


def draw_order(pick, phase, tool, calm, bad_weather):
    order = Order(phase=phase, tool=tool, units=pick.choice([1, 1, 2, 6, 6, 12]))
    while pick.random() < bad_weather:
        order.weathers.append(pick.choice(("slow", "pending") if calm else WEATHERS))
    if order.weathers and not calm:
        order.closes_after = pick.choice([None, None, 1, 2])
        order.blind = pick.choice([0, 0, 0, 1, 2])
    return order
