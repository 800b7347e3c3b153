"""The released layout of all of a forecast's paths as one graph. Across is in percent, and down in rem."""

from dataclasses import dataclass, field
from itertools import pairwise

from tkgrl.evidence.records import ForecastRecord, Step

_NAME_HEIGHT, _LANE_HEIGHT = 3.9, 1.5
_BOX_SHARE = 0.76  # Of a column's width.


@dataclass
class Node:
    """An entity in a column, or a `lane`: the label of a step that passes the column by."""

    label: str
    role: str  # start, via, lane or answer
    answers: set[int] = field(default_factory=set)  # Whose paths use it.
    left: float = 0.0
    y: float = 0.0

    @property
    def height(self) -> float:
        return _LANE_HEIGHT if self.role == "lane" else _NAME_HEIGHT


@dataclass(frozen=True)
class Line:
    """One path, as SVG strokes that each cross facts (True) or are only supported by them."""

    answer: int
    width: float
    strokes: list[tuple[str, bool]]


@dataclass(frozen=True)
class Drawing:
    nodes: list[Node]
    lines: list[Line]
    columns: int
    box_width: float
    height: float


def draw_paths(forecast: ForecastRecord) -> Drawing:
    """The given entity on the left, the answers on the right, and a column for each stop between."""
    answers = forecast.answers
    paths = [(number, path) for number, answer in enumerate(answers) for path in answer.paths or []]
    last = max([2, *(len(path.steps) for _, path in paths)])
    start = Node(forecast.query.start, "start", set(range(len(answers))))
    ends = [Node(answer.name, "answer", {number}) for number, answer in enumerate(answers)]
    between: list[dict[object, Node]] = [{} for _ in range(last - 1)]
    routes = []
    for index, (number, path) in enumerate(paths):
        route, steps = [start], path.steps or [Step("stays", start.label, [])]
        for column, nodes in enumerate(between):
            if column < len(steps) - 1:
                node = nodes.setdefault(steps[column].to, Node(steps[column].to, "via"))
            else:
                node = nodes[index] = Node(_step_label(steps[-1]), "lane")
            node.answers.add(number)
            route.append(node)
        crosses = [steps[min(column, len(steps) - 1)].kind == "fact" for column in range(last)]
        routes.append(([*route, ends[number]], crosses))

    columns = [[start], *(sorted(nodes.values(), key=_mean_answer) for nodes in between), ends]
    box = 100 * _BOX_SHARE / len(columns)
    height = _place(columns, box)
    heaviest = max((path.probability for _, path in paths), default=0) or 1
    lines = [
        Line(
            number,
            1 + 5 * (path.probability / heaviest) ** 0.5,
            [(_curve(*pair, box), crossed) for pair, crossed in zip(pairwise(route), crosses, strict=True)],
        )
        for (number, path), (route, crosses) in zip(paths, routes, strict=True)
    ]
    return Drawing([node for column in columns for node in column], lines, len(columns), box, height)


def _place(columns: list[list[Node]], box: float) -> float:
    """Spread each column over the height of the tallest, and return that."""
    heights = [sum(node.height for node in column) for column in columns]
    for number, column in enumerate(columns):
        scale, y = max(heights) / max(heights[number], 1), 0.0
        for node in column:
            node.left, node.y = number * (100 - box) / (len(columns) - 1), y + scale * node.height / 2
            y += scale * node.height
    return max(heights)


def _step_label(step: Step) -> str:
    if step.kind != "fact":
        return f"({step.kind})"
    relations = {fact.relation for fact in step.facts}
    return relations.pop() if len(relations) == 1 else "their history"


def _mean_answer(node: Node) -> float:
    return sum(node.answers) / len(node.answers)


def _curve(source: Node, target: Node, box: float) -> str:
    start, end = source.left + box, target.left
    middle, onward = (start + end) / 2, f"h{box:.2f}" if target.role == "lane" else ""
    bends = f"{middle:.2f} {source.y:.2f} {middle:.2f} {target.y:.2f}"
    return f"M{start:.2f} {source.y:.2f}C{bends} {end:.2f} {target.y:.2f}{onward}"
