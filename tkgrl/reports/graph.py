"""A forecast's paths as a networkx graph, and as GraphML."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count
from typing import IO, TYPE_CHECKING, Any

import networkx

from tkgrl._utils.errors import printable
from tkgrl.reports.text import repeated_cautions, row_texts, with_sides_named

if TYPE_CHECKING:
    from tkgrl.forecasts.forecast import Forecast, Report


def evidence_graph(forecast: Forecast) -> networkx.MultiDiGraph[str]:
    """Entities joined by the steps of the paths.

    A node has a `role` (`query`, `answer` or `other`), and an answer also a `probability`. A crossed fact is
    an edge from its subject to its object, with `relation` and `time`; any other step is an edge in the
    direction walked. Each edge has its `kind`, and the summed `probability` of the paths that use it.
    Any `cautions` are an attribute of the graph.
    """
    forecast = with_sides_named(forecast)
    graph: networkx.MultiDiGraph[str] = networkx.MultiDiGraph()
    graph.graph.update({"cautions": " ".join(forecast.cautions)} if forecast.cautions else {})
    for answer in forecast.answers:
        if answer.entity is not None:
            graph.add_node(answer.entity, role="answer", probability=answer.probability)
    graph.add_node(forecast.query.start, role="query")
    for path in (path for answer in forecast.answers for path in answer.paths or []):
        edges: dict[tuple[str, str, str], dict[str, str | int]] = {}  # A path may cross one fact twice.
        here = forecast.query.start
        for step in path.steps:
            if step.kind != "fact":
                edges[here, step.to, step.kind] = {"kind": step.kind}
            for fact in step.facts if step.kind == "fact" else []:
                key = (
                    fact.subject,
                    fact.object,
                    fact.relation if fact.time is None else f"{fact.time} {fact.relation}",
                )
                edges[key] = {"kind": "fact", "relation": fact.relation}
                if fact.time is not None:
                    edges[key]["time"] = fact.time
                if rows := row_texts(fact):
                    edges[key]["rows"] = " | ".join(rows)
            here = step.to
        for key, attributes in edges.items():
            carried = graph.edges[key]["probability"] if graph.has_edge(*key) else 0.0
            graph.add_edge(*key, probability=carried + path.probability)
            graph.edges[key].update(attributes)
    for _, node in graph.nodes(data=True):
        node.setdefault("role", "other")
    return graph


def evidence_graphml(forecasts: Sequence[Forecast]) -> str:
    """The graphs of `forecasts` in one. A node's id is its `label`, after its query's number if many."""
    whole: networkx.MultiDiGraph[str] = networkx.MultiDiGraph()
    shared = repeated_cautions(forecasts)
    cautions = list(shared.values())
    for number, forecast in enumerate(forecasts, 1):
        graph = evidence_graph(forecast)
        prefix = f"{number}: " if len(forecasts) > 1 else ""
        if unsaid := [caution for caution in forecast.cautions if caution not in shared]:
            cautions.append(prefix + " ".join(unsaid))
        ids = {}
        for name, attributes in graph.nodes(data=True):
            # Escaping can make two names alike, as a tab and a typed backslash and t are.
            spellings = (prefix + printable(name) + (f" ({copy})" if copy > 1 else "") for copy in count(1))
            ids[name] = next(spelling for spelling in spellings if spelling not in whole)
            whole.add_node(ids[name], **_for_xml(attributes | {"label": name}))
        for edge, (source, target, attributes) in enumerate(graph.edges(data=True)):
            whole.add_edge(ids[source], ids[target], key=f"q{number}e{edge}", **_for_xml(attributes))
    if cautions:
        whole.graph["cautions"] = printable(" ".join(cautions))
    return "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', *networkx.generate_graphml(whole), ""])


def write_graphml(report: Report, file: IO[str]) -> None:
    file.write(evidence_graphml(list(report.forecasts)))


def _for_xml(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """`attributes` with control characters escaped, since XML has no way to write most of them."""
    return {key: printable(value) if isinstance(value, str) else value for key, value in attributes.items()}
