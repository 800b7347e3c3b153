"""A relation that is known by one example: PathSum asks for the known relations that the example is like."""

import numpy as np

from tkgrl.agents.pathsum.relations import RelationWalk
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.core.arrays import Floats, Ints
from tkgrl.data.columns import QUERY_STEP
from tkgrl.interfaces.paths import Path, Support, merged

_STAND_INS = 8


def stand_ins(traces: Traces, examples: Ints, step: int) -> tuple[Ints, Floats]:
    """[Q, K] each: the likeliest relations for the pair of each `(subject, object, step)`, and their weights.

    An example's own step counts as its past, but nothing from the query's `step` on does.
    """
    shares = np.empty((len(examples), 2 * traces.history.num_relations))
    for seen in np.unique(examples[:, QUERY_STEP]).tolist():
        own = examples[:, QUERY_STEP] == seen
        shares[own] = RelationWalk(traces, min(seen + 1, step)).distribution(examples[own, :2])
    relations = np.argsort(-shares, axis=1, kind="stable")[:, :_STAND_INS]
    weights = np.take_along_axis(shares, relations, axis=1)
    return relations, weights / weights.sum(axis=1, keepdims=True)


def mixed_support(supports: list[Support], weights: Floats) -> Support:
    """One answer's evidence under several relations. Paths by the same stops count as the heaviest."""
    pairs = zip(supports, weights.tolist(), strict=True)
    scaled = (path.scaled(weight) for support, weight in pairs for path in support.paths)
    alike = merged(scaled, lambda path: tuple((hop.kind, hop.to) for hop in path.hops))
    paths = [Path(sum(path.weight for path in own), own[0].hops) for own in alike]
    return Support(paths, float(weights @ [support.total for support in supports]))
