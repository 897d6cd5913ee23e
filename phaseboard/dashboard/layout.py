"""Lays out any workflow's table as a diagram.

Phases stand on a grid: the usual path along the top, the others close to their neighbours. Edges
run only in the streets between them, each in a lane of its own, so none passes through a phase.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise, product
from typing import Any

from phaseboard.phases.workflow import Workflow

Point = tuple[float, float]
Cell = tuple[int, int]  # row, column
Link = tuple[str, str]

MAX_COLUMNS = 6
MAX_PASSES = 8
LANE = 16
MARGIN = 6
CORNER = 8


@dataclass(frozen=True)
class Shape:
    """A phase's size and the gap after it, along the usual path and across it."""

    along: int
    across: int
    gap: int
    street: int
    upright: bool


WIDE = Shape(along=172, across=104, gap=58, street=56, upright=False)
TALL = Shape(along=104, across=146, gap=40, street=44, upright=True)


@dataclass
class Layout:
    width: float
    height: float
    box: Point
    usual_path: list[str]
    corners: dict[str, Point]
    lines: dict[Link, list[Point]]

    def path(self, link: Link) -> str:
        """The edge as SVG path data, with rounded corners."""
        points = self.lines[link]
        steps = ["M{:g} {:g}".format(*points[0])]
        for before, at, after in zip(points, points[1:], points[2:], strict=False):
            bend = (*_toward(at, before), *at, *_toward(at, after))
            steps.append("L{:g} {:g}Q{:g} {:g} {:g} {:g}".format(*bend))
        return "".join(steps) + "L{:g} {:g}".format(*points[-1])

    def arrow(self, link: Link) -> str:
        before, (x, y) = self.lines[link][-2:]
        dx, dy = ((a > b) - (a < b) for a, b in zip((x, y), before, strict=True))
        wings = [(x - 6 * dx + side * dy, y - 6 * dy + side * dx) for side in (-4, 4)]
        return "M{:g} {:g}L{:g} {:g}L{:g} {:g}".format(*wings[0], x - dx, y - dy, *wings[1])

    def middle(self, link: Link) -> tuple[float, float, float]:
        """Of the edge's longest stretch, where its label goes, and how wide that stretch is."""
        a, b = max(pairwise(self.lines[link]), key=lambda ends: _distance(*ends))
        return (a[0] + b[0]) / 2, (a[1] + b[1]) / 2, abs(a[0] - b[0])


@dataclass(eq=False)
class _Run:
    """An edge's stretch along one street. Each end is an x, and whether it leaves upward."""

    street: int
    ends: list[tuple[float, bool]] = field(default_factory=list)
    lane: int = 0

    def covers(self, x: float) -> bool:
        return min(self.ends)[0] <= x <= max(self.ends)[0]


@cache
def lay_out(workflow: Workflow[Any], shape: Shape) -> Layout:
    links = [(name, to) for name, phase in workflow.steps.items() for to in phase.targets]
    cells = _place(workflow, links, 1 + len(workflow.phases) if shape.upright else MAX_COLUMNS)
    left = {name: MARGIN + c * (shape.along + shape.gap) for name, (_, c) in cells.items()}
    runs = _runs(links, cells, left, shape)

    # Street n lies above row n.
    rows = 1 + max(row for row, _ in cells.values())
    tops, first_lanes, y = [], [], float(MARGIN)
    for street in range(rows + 1):
        lanes = _assign_lanes([r for each in runs.values() for r in each if r.street == street])
        between = 0 < street < rows
        height = max(shape.street * between, lanes and (lanes + 1) * LANE)
        first_lanes.append(y + (height - (lanes - 1) * LANE) / 2)
        tops.append(y + height)
        y += height + shape.across

    lines: dict[Link, list[Point]] = {}
    for link in links:
        source, target = link
        if link in runs:
            points = [
                (x, first_lanes[run.street] + run.lane * LANE)
                for run in runs[link]
                for x, _ in run.ends
            ]
            start = tops[cells[source][0]] + shape.across * runs[link][0].ends[0][1]
            end = tops[cells[target][0]] + shape.across * runs[link][-1].ends[1][1]
            straight = all(x == points[0][0] for x, _ in points)
            lines[link] = [(points[0][0], start), *points * (not straight), (points[-1][0], end)]
        else:
            forward = left[source] < left[target]
            y = tops[cells[source][0]] + shape.across / 2
            y += (-LANE if forward else LANE) * ((target, source) in links)
            xs = left[source] + shape.along * forward, left[target] + shape.along * (not forward)
            lines[link] = [(x, y) for x in xs]

    def turned(x: float, y: float) -> Point:
        return (y, x) if shape.upright else (x, y)

    right = max(max(left.values()) + shape.along, *(x for line in lines.values() for x, _ in line))
    return Layout(
        *turned(right + MARGIN, tops[-1] + MARGIN),
        turned(shape.along, shape.across),
        usual_path(workflow),
        {name: turned(left[name], tops[row]) for name, (row, _) in cells.items()},
        {link: [turned(*point) for point in line] for link, line in lines.items()},
    )


def usual_path(workflow: Workflow[Any]) -> list[str]:
    """From the start, the edges tried first, as long as they lead somewhere new and good."""
    path = [workflow.start]
    while phase := workflow.steps.get(path[-1]):
        ahead = [edge.to for edge in phase.routes if edge.to not in path]
        if not ahead:
            break
        ends = workflow.finals
        path.append(min(ahead, key=lambda to: (to in ends, to in ends and ends[to].failed)))
    return path


def _place(workflow: Workflow[Any], links: list[Link], max_columns: int) -> dict[str, Cell]:
    path = usual_path(workflow)
    others = [phase.name for phase in workflow.phases if phase.name not in path]
    columns = min(max(len(path), 3), max_columns)
    cells: dict[str, Cell] = {}
    for index, name in enumerate(path):  # A long path winds back and forth.
        turn, column = divmod(index, columns)
        cells[name] = (2 * turn, columns - 1 - column if turn % 2 else column)
    rows = cells[path[-1]][0] + 2 + len(others) // columns
    free = [cell for cell in product(range(rows), range(columns)) if cell not in cells.values()]
    cells |= dict(zip(others, free, strict=False))
    neighbours = defaultdict[str, list[str]](list)
    for source, target in links:
        neighbours[source].append(target)
        neighbours[target].append(source)

    def cost(names: list[str]) -> float:
        spans = (_distance(cells[a], cells[b]) ** 1.3 for a in names for b in neighbours[a])
        return float(sum(spans)) + 2 * sum(cells[name][0] for name in names)

    for _ in range(MAX_PASSES):
        before = dict(cells)
        for name, cell in product(others, free):
            swapped = [name, *(other for other in others if cells[other] == cell)]
            old, old_cost = {each: cells[each] for each in swapped}, cost(swapped)
            cells |= dict(zip(swapped, (cell, cells[name]), strict=False))
            if cost(swapped) >= old_cost:
                cells |= old
        if cells == before:
            break
    used = sorted({row for row, _ in cells.values()})
    return {name: (used.index(row), column) for name, (row, column) in cells.items()}


def _runs(
    links: list[Link], cells: dict[str, Cell], left: dict[str, int], shape: Shape
) -> dict[Link, list[_Run]]:
    """The streets of each edge that does not simply join two phases side by side."""
    runs: dict[Link, list[_Run]] = {}
    avenues = defaultdict[int, list[Link]](list)  # by the column that they pass on its right
    ports = defaultdict[tuple[str, int], list[tuple[float, Link, int]]](list)
    for link in links:
        (row, column), (to_row, to_column) = cells[link[0]], cells[link[1]]
        if row == to_row and abs(column - to_column) == 1:
            continue
        if row == to_row:
            streets = [row + (row > 0)]
        else:
            streets = list(dict.fromkeys((row + (to_row > row), to_row + (to_row < row))))
        runs[link] = [_Run(street, [(0, False)] * 2) for street in streets]
        heads: list[float] = [to_column - column, column - to_column]
        between = ((each, column) for each in range(min(row, to_row) + 1, max(row, to_row)))
        if len(streets) == 2 and (column != to_column or any(c in cells.values() for c in between)):
            avenue = to_column - (to_column > column)
            avenues[avenue].append(link)
            heads = [avenue + 0.5 - column, avenue + 0.5 - to_column]
        elif link[0] == link[1]:
            heads = [0.1, 0.2]
        for end in (0, 1):
            ports[link[end], streets[-end]].append((heads[end], link, end))

    for (name, street), here in ports.items():
        below = street > cells[name][0]
        here.sort()
        ahead = [port for port in here if port[0] == 0]
        sides = [p for p in reversed(here) if p[0] < 0], [p for p in here if p[0] > 0]
        offsets = {port: LANE * (i - (len(ahead) - 1) / 2) for i, port in enumerate(ahead)}
        clear = shape.along / 4 if ahead else LANE  # of a straight edge's label
        for sign, side in zip((-1, 1), sides, strict=True):
            # The two sides of a street are out of step, so that their ends never meet head on.
            step = (shape.along / 2 - clear - CORNER) / (len(side) + 0.5)
            for i, port in enumerate(side):
                offsets[port] = sign * round(clear + step * (i + (0.9 if below else 0.4)), 1)
        for (_, link, end), offset in offsets.items():
            runs[link][-end].ends[end] = (left[name] + shape.along / 2 + offset, below)

    xs = {link: each[0].ends[0][0] for link, each in runs.items() if len(each) == 2}  # straight on
    for column, passing in avenues.items():
        start = MARGIN + column * (shape.along + shape.gap) + shape.along
        for i, link in enumerate(passing, 1):
            xs[link] = round(start + shape.gap * i / (len(passing) + 1), 1)
    for link, x in xs.items():
        first, last = runs[link]
        upward = last.street < first.street
        first.ends[1], last.ends[0] = (x, upward), (x, not upward)
    return runs


def _assign_lanes(runs: list[_Run]) -> int:
    """Stacks one street's runs so that few cross. Returns the number of lanes."""

    def crossings(upper: _Run, lower: _Run) -> int:
        down = sum(lower.covers(x) for x, upward in upper.ends if not upward)
        return down + sum(upper.covers(x) for x, upward in lower.ends if upward)

    stack: list[_Run] = []
    for run in runs:
        if run.ends[0][0] != run.ends[1][0]:
            costs = [sum(crossings(run, other) for other in stack)]
            for other in stack:
                costs.append(costs[-1] - crossings(run, other) + crossings(other, run))
            stack.insert(costs.index(min(costs)), run)
    for index, run in enumerate(stack):
        above = [
            other.lane
            for other in stack[:index]
            if other.covers(min(run.ends)[0]) or run.covers(min(other.ends)[0])
        ]
        run.lane = max(above, default=-1) + 1
    return max((run.lane + 1 for run in stack), default=0)


def _distance(a: Point, b: Point) -> float:
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


def _toward(at: Point, other: Point) -> Point:
    share = min(0.5, CORNER / (_distance(at, other) or 1))
    return at[0] + (other[0] - at[0]) * share, at[1] + (other[1] - at[1]) * share
