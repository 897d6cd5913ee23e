"""A story is an App, its cases and the faults that befall them. A seed gives one."""

import copy
import random

import msgspec

from tests.support.payouts.design import Design, Payout, draw_case, draw_design

# Where a worker can be when something befalls it.
POINTS = (
    *("after_claim", "after_gate", "before_sql", "after_sql", "before_bank", "before_bank"),
    *("after_bank", "after_bank", "after_bank", "before_commit", "after_commit"),
)
HOLDS = (*["before_sql"] * 2, "after_sql", "before_gate", "after_gate", "before_commit")
ACTIONS = {
    "kill": 5, "freeze": 4, "hold": 4, "cut": 2, "redeploy": 1,
    "cancel": 3, "retry": 2, "attend": 3,
    "lose_redis": 2, "wind_back": 2, "copy_redis": 1, "archive": 1,
}  # fmt: skip


class Step(msgspec.Struct, omit_defaults=True):
    """It happens when a worker passes the point `at` for the `nth` time, or else after `within`."""

    action: str
    at: str | None = None
    nth: int = 1
    within: float = 0
    # Which case it concerns, unless the point names one.
    case: int = 0
    seconds: float = 0
    # For a redeploy: its tools have other keys.
    new_keys: bool = False


class Story(msgspec.Struct, omit_defaults=True):
    seed: int
    design: Design
    cases: list[Payout]
    steps: list[Step]
    # Only kills befall agents that repeat themselves, so no case may be parked.
    calm: bool = False

    def as_json(self):
        plain = msgspec.json.encode(self, enc_hook=lambda c: c.model_dump(exclude_defaults=True))
        return plain.decode()

    @classmethod
    def from_json(cls, text):
        return msgspec.json.decode(text, type=cls, dec_hook=lambda kind, given: kind(**given))


def draw_story(seed):
    pick, calm = random.Random(seed), seed % 5 == 0
    design = draw_design(pick, calm)
    cases = [draw_case(pick, design, calm) for _ in range(pick.randint(2, 4))]
    steps = []
    for number in range(len(cases)):
        steps.append(Step("submit", case=number, within=pick.choice([0, 0, 2, 6])))
        for _ in range(pick.randint(1, 2 if calm else 4)):
            [action] = ["kill"] if calm else pick.choices(list(ACTIONS), list(ACTIONS.values()))
            step = Step(action, pick.choice(POINTS), pick.choice([1, 1, 2, 3]), 2, number)
            if action == "freeze":
                step.seconds = pick.choice([1, 3, 7, 15])
            elif action == "hold":
                step.at, step.seconds = pick.choice(HOLDS), pick.choice([1, 3.5, 7, 11])
            elif action in ("attend", "retry") or (not calm and pick.random() < 0.2):
                step.at, step.nth, step.within = None, 1, pick.choice([0, 0.5, 3, 6])
            step.new_keys = action == "redeploy" and len(steps) % 2 == 0
            if action == "wind_back":
                steps.append(Step("copy_redis", pick.choice(POINTS), within=1))
            steps.append(step)
    return Story(seed, design, cases, steps, calm)


def shorten(story, still_fails):
    """Leave out whatever the failure does not need."""
    while True:
        before = story
        for place in reversed(_places(story)):
            trial = copy.deepcopy(story)
            if _simplify(trial, place) and still_fails(trial):
                story = trial
        if story is before:
            return story


def _places(story):
    """The path to each item that can be left out, and each flag that can be cleared."""
    places = []
    for number in range(len(story.design.tools)):
        flags = ("plain", "lookup", "gated", "limited", "paced")
        places += [("design", "tools", number, flag) for flag in flags if not story.calm]
    for number in range(len(story.design.phases)):
        places += [("design", "phases", number, flag) for flag in ("plain", "back")]
    for number in sorted({step.case for step in story.steps if step.action == "submit"}):
        case = story.cases[number]
        for slot, order in enumerate(case.orders[:-1]):  # the last is the refund
            places.append(("cases", number, "orders", slot))
            weathers = range(len(order.weathers))
            places += [("cases", number, "orders", slot, "weathers", n) for n in weathers]
        places += [("cases", number, "habits", n) for n in range(len(case.habits))]
    return places + [("steps", number) for number in range(len(story.steps))]


def _simplify(story, place):
    *path, last = place
    for name in path:
        story = story[name] if isinstance(name, int) else getattr(story, name)
    if isinstance(last, int):
        del story[last]
        return True
    was = getattr(story, last)
    setattr(story, last, False if isinstance(was, bool) else None)
    return bool(was)
