"""A forecast's paths as a networkx graph, and as GraphML."""

from collections.abc import Mapping, Sequence
from typing import Any

import networkx

from tkgrl.errors import printable
from tkgrl.evidence.forecast import Forecast


def evidence_graph(forecast: Forecast) -> "networkx.MultiDiGraph[str]":
    """Entities joined by the steps of the paths.

    A node has a `role` (`query`, `answer` or `other`), and an answer also a `probability`. A crossed fact is
    an edge from its subject to its object, with `relation` and `time`; any other step is an edge in the
    direction walked. Each edge has its `kind`, and the summed `probability` of the paths that use it.
    """
    graph: networkx.MultiDiGraph[str] = networkx.MultiDiGraph()
    for answer in forecast.answers:
        graph.add_node(answer.name, role="answer", probability=answer.probability)
    graph.add_node(forecast.query.start, role="query")
    for path in (path for answer in forecast.answers for path in answer.paths or []):
        edges: dict[tuple[str, str, str], dict[str, str | int]] = {}  # A path may cross one fact twice.
        here = forecast.query.start
        for step in path.steps:
            if step.kind != "fact":
                edges[here, step.to, step.kind] = {"kind": step.kind}
            for fact in step.facts if step.kind == "fact" else []:
                key = (fact.subject, fact.object, f"{fact.time} {fact.relation}")
                edges[key] = {"kind": "fact", "relation": fact.relation, "time": fact.time}
            here = step.to
        for key, attributes in edges.items():
            carried = graph.edges[key]["probability"] if graph.has_edge(*key) else 0.0
            graph.add_edge(*key, probability=carried + path.probability)
            graph.edges[key].update(attributes)
    for _, node in graph.nodes(data=True):
        node.setdefault("role", "other")
    return graph


def evidence_graphml(forecasts: Sequence[Forecast]) -> str:
    """Their graphs side by side. A node's id is its `label`, after its query's number if many."""
    whole: networkx.MultiDiGraph[str] = networkx.MultiDiGraph()
    for number, forecast in enumerate(forecasts, 1):
        graph, prefix = evidence_graph(forecast), f"{number}: " * (len(forecasts) > 1)
        for name, attributes in graph.nodes(data=True):
            whole.add_node(prefix + printable(name), **_for_xml(attributes | {"label": name}))
        for edge, (source, target, attributes) in enumerate(graph.edges(data=True)):
            ends = (prefix + printable(source), prefix + printable(target))
            whole.add_edge(*ends, key=f"q{number}e{edge}", **_for_xml(attributes))
    return "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', *networkx.generate_graphml(whole), ""])


def _for_xml(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """XML has no way to write most control characters."""
    return {key: printable(value) if isinstance(value, str) else value for key, value in attributes.items()}
