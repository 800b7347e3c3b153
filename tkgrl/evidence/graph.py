"""A forecast's paths as a networkx graph."""

import networkx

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
