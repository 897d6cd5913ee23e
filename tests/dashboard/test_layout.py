import random
from itertools import combinations, pairwise

import pytest
from pydantic import BaseModel

from phaseboard import PARK, Edge, Final, Phase, Workflow
from phaseboard.dashboard.layout import TALL, WIDE, lay_out
from phaseboard.shop.orders.workflow import ORDER


class Nothing(BaseModel):
    pass


def random_table(seed):
    """With loops, edges that lead back, and up to 30 phases."""
    chance = random.Random(seed)
    steps = [f"step{n}" for n in range(chance.randint(1, 4 + seed % 24))]
    ends = [f"end{n}" for n in range(chance.randint(1, 3))]
    phases = [
        Phase(
            name,
            edges=[Edge(to, when=bool) for to in {after: 0, chance.choice(steps + ends): 0}],
            on_error=chance.choice([PARK, *ends]),
        )
        for name, after in pairwise([*steps, ends[0]])
    ]
    for phase in phases:
        chance.shuffle(phase.edges)
    return Workflow("random", input=Nothing, phases=[*phases, *map(Final, ends)])


def box_of(a, b):
    return min(a[0], b[0]), min(a[1], b[1]), max(a[0], b[0]), max(a[1], b[1])


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def touches(point, box):
    return box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]


@pytest.mark.parametrize("shape", [WIDE, TALL], ids=["wide", "tall"])
def test_any_table_is_drawn_whole_and_no_edge_passes_through_a_phase(shape):
    for seed in range(60):
        workflow = random_table(seed)
        layout = lay_out(workflow, shape)
        (width, height), page = layout.box, (0, 0, layout.width, layout.height)
        boxes = {name: (x, y, x + width, y + height) for name, (x, y) in layout.corners.items()}
        assert boxes.keys() == {phase.name for phase in workflow.phases}
        assert not any(overlap(*pair) for pair in combinations(boxes.values(), 2)), seed
        edges = {(name, to) for name, phase in workflow.steps.items() for to in phase.targets}
        assert layout.lines.keys() == edges
        for (source, target), line in layout.lines.items():
            assert touches(line[0], boxes[source]) and touches(line[-1], boxes[target]), seed
            for a, b in pairwise(line):
                assert touches(a, page) and (a[0] == b[0] or a[1] == b[1]), seed
                assert not any(overlap(box_of(a, b), box) for box in boxes.values()), seed


def test_the_order_table_has_its_usual_path_on_top_and_no_edges_that_cross():
    layout = lay_out(ORDER, WIDE)
    top = [name for name, (_, y) in layout.corners.items() if y == layout.corners[ORDER.start][1]]
    assert top == [*list(ORDER.steps)[:4], "confirmation"]
    for one, other in combinations(layout.lines.values(), 2):
        assert not any(
            overlap(box_of(*a), box_of(*b)) for a in pairwise(one) for b in pairwise(other)
        )
