"""A layered layout, in which each name and each link's label has a box of its own, so that none overlap."""

from collections import defaultdict
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

import networkx

_SWEEPS = 4
_GAP_ALONG, _GAP_ACROSS, _PASSING, _MARGIN = 30, 8, 10, 2  # In pixels.
_THINNEST, _THICKEST = 1.2, 7.0
_TURNED = {"forwards": "backwards", "backwards": "forwards"}


class Node(NamedTuple):
    name: str
    copy: int = 0  # Tells apart the boxes of a name that is drawn twice.


class Link(NamedTuple):
    """`way` is `forwards`, `backwards`, `both` or `leap`. `weight` is from 0 to 1."""

    source: Node
    target: Node
    label: str
    way: str
    weight: float
    times: frozenset[Any] = frozenset()
    is_faint: bool = False

    def joined(self, other: "Link") -> "Link":
        return self._replace(weight=self.weight + other.weight, times=self.times | other.times)

    def turned(self) -> "Link":
        return self._replace(source=self.target, target=self.source, way=_TURNED.get(self.way, self.way))


class Box(NamedTuple):
    """`kind` is `start`, `end`, `name` or `label`."""

    x: float
    y: float
    width: int
    height: int
    kind: str
    text: str
    link: Link | None


class Line(NamedTuple):
    """As the data of SVG paths."""

    curve: str
    arrow: str
    thickness: float
    link: Link


class Drawing(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    lines: list[Line]


class Picture(NamedTuple):
    """One graph from left to right, and from top to bottom. It is so many `hops` long and `lanes` broad."""

    wide: Drawing
    tall: Drawing
    hops: int
    lanes: int


# A node, or the number of a link with a rank that it passes. Even ranks hold nodes, and odd ones labels.
_Slot = Node | tuple[int, int]


def laid_out(links: list[Link], start: Node, end: Node | None) -> Picture:
    links, layers = _layered(links, start, end)
    # Parallel links are in the order of their dates, and the sweeps keep that.
    links.sort(key=lambda link: (not link.times, max(link.times, default=0)))
    ranks = defaultdict[int, list[_Slot]](list)
    routes: list[list[_Slot]] = []
    for number, link in enumerate(links):
        first, last = 2 * layers[link.source], 2 * layers[link.target]
        routes.append([link.source, *((number, rank) for rank in range(first + 1, last)), link.target])
        for rank, slot in enumerate(routes[-1], first):
            if slot not in ranks[rank]:
                ranks[rank].append(slot)
    ordered = [ranks[rank] for rank in sorted(ranks)]
    _uncross(ordered, routes)
    labels = {route[1]: link for route, link in zip(routes, links, strict=True)}
    lanes = max(sum(isinstance(slot, Node) or slot in labels for slot in rank) for rank in ordered)
    kinds: dict[_Slot | None, str] = {start: "start", end: "end"}
    wide, tall = (_drawn(ordered, routes, labels, kinds, is_tall) for is_tall in (False, True))
    return Picture(wide, tall, len(ordered) // 2, lanes)


def _layered(links: list[Link], start: Node, end: Node | None) -> tuple[list[Link], dict[Node, int]]:
    """The links, of which any that would close a cycle is turned, and each node's layer."""
    graph: networkx.DiGraph[Node] = networkx.DiGraph()
    nodes = list(dict.fromkeys(node for link in links for node in (link.source, link.target)))
    graph.add_nodes_from(nodes)
    graph.add_edges_from((start, node) for node in nodes if node != start and start in nodes)
    graph.add_edges_from((node, end) for node in nodes if end and node != end)
    onwards = []
    for link in links:
        onwards.append(link.turned() if networkx.has_path(graph, link.target, link.source) else link)
        graph.add_edge(onwards[-1].source, onwards[-1].target)
    generations = networkx.topological_generations(graph)
    return onwards, {node: layer for layer, generation in enumerate(generations) for node in generation}


def _uncross(ranks: list[list[_Slot]], routes: list[list[_Slot]]) -> None:
    """Sort each rank by where its slots' neighbours are, in sweeps up and down."""
    before, after = defaultdict[_Slot, list[_Slot]](list), defaultdict[_Slot, list[_Slot]](list)
    for first, second in (pair for route in routes for pair in pairwise(route)):
        after[first].append(second)
        before[second].append(first)
    for sweep in range(_SWEEPS):
        in_turn, neighbours = (ranks, before) if sweep % 2 else (ranks[::-1], after)
        for fixed, moved in pairwise(in_turn):
            places = {slot: (place + 0.5) / len(fixed) for place, slot in enumerate(fixed)}
            means = {slot: fmean([places[other] for other in neighbours[slot]] or [0.5]) for slot in moved}
            moved.sort(key=means.__getitem__)


def _drawn(
    ranks: list[list[_Slot]],
    routes: list[list[_Slot]],
    labels: dict[_Slot, Link],
    kinds: dict[_Slot | None, str],
    is_tall: bool,
) -> Drawing:
    """Places are worked out along the paths and across them, and become x and y only at the end."""
    length, breadth = (62, 112) if is_tall else (132, 50)  # Of a box.

    def xy(along: float, across: float) -> tuple[Any, Any]:
        return (round(across, 1), round(along, 1)) if is_tall else (round(along, 1), round(across, 1))

    def point(along: float, across: float) -> str:
        return "{} {}".format(*xy(along, across))

    sizes = [
        [breadth if isinstance(slot, Node) or slot in labels else _PASSING for slot in rank] for rank in ranks
    ]
    spans = [sum(own) + _GAP_ACROSS * (len(own) - 1) for own in sizes]
    places = dict[_Slot, tuple[float, float]]()  # Where each slot starts along, and its middle across.
    boxes = []
    for number, (rank, own) in enumerate(zip(ranks, sizes, strict=True)):
        along, across = _MARGIN + number * (length + _GAP_ALONG), _MARGIN + (max(spans) - spans[number]) / 2
        for slot, size in zip(rank, own, strict=True):
            places[slot], frame = (along, across + size / 2), (*xy(along, across), *xy(length, breadth))
            if isinstance(slot, Node):
                boxes.append(Box(*frame, kinds.get(slot, "name"), slot.name, None))
            elif slot in labels:
                boxes.append(Box(*frame, "label", labels[slot].label, labels[slot]))
            across += size + _GAP_ACROSS

    def port(route: list[_Slot], at: int, beside: int) -> float:
        """Links that meet at a node are spread along its side, in the order in which they come."""
        others = sorted(places[other[beside]][1] for other in routes if other[at] == route[at])
        share = (others.index(places[route[beside]][1]) + 0.5) / len(others) - 0.5
        return places[route[at]][1] + share * min(0.85 * breadth, 22 * len(others))

    lines = []
    for route in routes:
        link = labels[route[1]]
        thickness = _THINNEST + (_THICKEST - _THINNEST) * min(link.weight, 1)
        tip, half = 6 + thickness, 3.5 + thickness / 2
        first, last = (
            (places[route[0]][0] + length, port(route, 0, 1)),
            (places[route[-1]][0], port(route, -1, -2)),
        )
        stops = [(first[0] + tip * (link.way == "backwards"), first[1])]
        stops += [(places[slot][0] + shift, places[slot][1]) for slot in route[1:-1] for shift in (0, length)]
        stops.append((last[0] - tip * (link.way == "forwards"), last[1]))
        curve = f"M{point(*stops[0])}" + "".join(
            f"C{point((a + b) / 2, p)} {point((a + b) / 2, q)} {point(b, q)}"
            for (a, p), (b, q) in pairwise(stops)
        )
        (apex, middle), base = (last, -tip) if link.way == "forwards" else (first, tip)
        corners = point(apex, middle), point(apex + base, middle - half), point(apex + base, middle + half)
        lines.append(
            Line(curve, f"M{'L'.join(corners)}Z" if link.way in _TURNED else "", round(thickness, 1), link)
        )
    whole = 2 * _MARGIN + len(ranks) * (length + _GAP_ALONG) - _GAP_ALONG, 2 * _MARGIN + max(spans)
    return Drawing(*xy(*whole), boxes, lines)
