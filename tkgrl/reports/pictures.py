"""An answer's paths, or a forecast's clues, as the links of one graph."""

import networkx

from tkgrl.forecasts.evidence import Clue, EvidencePath, Fact, Step, Terms
from tkgrl.reports.layout import Link, Node, Picture, laid_out
from tkgrl.reports.sentences import lead_of
from tkgrl.reports.text import least_marked

MOST_CLUES = 16  # Links. The page lists all facts beneath.
_LEAPS = {
    "jump": "as with anyone",
    "group": "same group",
    "group-mates": "as with its group",
    "role-mates": "as with its kind",
    "sequel": "what has followed",
    "subject's habit": "its habit",
    "object's habit": "as by others",
}


def paths_picture(paths: list[EvidencePath], start: str, terms: Terms) -> Picture | None:
    """Steps that several paths share are one link, whose weight is their share of all of `paths`."""
    whole, links, end = sum(path.probability for path in paths), dict[tuple[object, ...], Link](), None
    for path in paths:
        here = Node(start)
        for number, step in enumerate(path.steps, 1):
            # The answer is a node of its own, even if it is the start. So is the far end of a loop.
            is_last = number == len(path.steps)
            there = Node(step.to, -1 if is_last else here.copy + 1 if step.to == here.name else 0)
            link = _of_step(here, there, step, path.probability / (whole or 1), terms)
            earlier = links.get(key := (here, there, link.label, link.way))
            links[key] = earlier.joined(link) if earlier else link
            here, end = there, there if is_last else end
    return laid_out(list(links.values()), Node(start), end) if links else None


def _of_step(here: Node, there: Node, step: Step, weight: float, terms: Terms) -> Link:
    if step.kind != "fact" or not step.facts:
        return Link(
            here, there, _LEAPS.get(step.kind, step.kind) if step.facts else "no facts", "leap", weight
        )
    lead = lead_of(step)
    # Of the listed facts, those of the event that the label names.
    alike = (fact for fact in step.facts if _parts(fact) == _parts(lead))
    return _of_fact(here, there, lead, weight, terms)._replace(
        times=frozenset(fact.time for fact in alike) - {None}
    )


def _parts(fact: Fact) -> tuple[str, str, str]:
    return fact.subject, fact.relation, fact.object


def _of_fact(here: Node, there: Node, fact: Fact, weight: float, terms: Terms) -> Link:
    """An arrow always points from who acts to whom, whichever way a path went."""
    way = "both" if terms.undirected else "forwards" if fact.subject == here.name else "backwards"
    return Link(
        here, there, fact.relation if terms.relation else "", way, weight, frozenset([fact.time]) - {None}
    )


def clues_picture(clues: list[Clue], start: str, terms: Terms) -> Picture | None:
    """Each event is one link, with the weight of its heaviest fact. Those that did not matter are faint."""
    links: dict[tuple[str, str, str], Link] = {}
    least, heaviest = least_marked(clues), max((max(clue.weights) for clue in clues), default=0) or 1
    for clue in clues:
        for fact, weight in zip(clue.facts, clue.weights, strict=True):
            ends = Node(fact.subject), Node(fact.object, int(fact.object == fact.subject))
            link = _of_fact(*ends, fact, weight, terms)
            if earlier := links.get(_parts(fact)):
                link = earlier.joined(link)._replace(weight=max(weight, earlier.weight))
            links[_parts(fact)] = link._replace(is_faint=link.weight < least)
    graph: networkx.Graph[Node] = networkx.Graph([(link.source, link.target) for link in links.values()])
    graph.add_node(Node(start))
    hops = networkx.single_source_shortest_path_length(graph, Node(start))

    def distance(node: Node) -> int:
        return hops.get(node, len(hops))

    outwards = [
        link if distance(link.source) <= distance(link.target) else link.turned() for link in links.values()
    ]
    outwards.sort(key=lambda link: (link.is_faint, distance(link.source), -link.weight))
    drawn = [link._replace(weight=link.weight / heaviest) for link in outwards[:MOST_CLUES]]
    return laid_out(drawn, Node(start), None) if drawn else None
