"""From a beam's paths to each query's own sequence of dated clue graphs."""

from typing import NamedTuple

import numpy as np

from tkgrl.agents.beam import Beam, randomised_top
from tkgrl.core.arrays import Ints, owners, run_starts, unique_rows
from tkgrl.data.columns import RELATION, SUBJECT
from tkgrl.nn.transfers import as_numpy


class Clues(NamedTuple):
    """The edges of all graphs of a batch, inverses included, each once."""

    query: Ints
    gap: Ints
    source: Ints
    relation: Ints
    target: Ints
    age: Ints  # Of its graph among the query's: 0 for the latest.


def choose_paths(
    beam: Beam, width: int, distinct: bool, greedy_share: float = 1.0, rng: np.random.Generator | None = None
) -> Ints:
    """The last actions of the `width` paths that each query keeps.

    If `distinct`, the repeats of a walk's last fact compete as the latest of them, with their summed chance.
    """
    walks, actions = beam.levels[-1], beam.actions
    walk = owners(actions.offsets)
    pool: Ints = np.arange(len(walk))
    chances = as_numpy(beam.policy) * np.exp(beam.log_reach)[walk]
    if distinct:
        pairs = walk * (beam.walker.stay + 1) + actions.relation
        codes = pairs * beam.walker.history.num_entities + actions.entity
        _, latest, groups = np.unique(codes, return_index=True, return_inverse=True)
        pool = np.sort(latest)
        chances = np.bincount(groups, chances)[groups[pool]].astype(np.float32)
    offsets = np.searchsorted(pool, actions.offsets)
    return pool[randomised_top(offsets, walks, chances, width, greedy_share, rng)]


def clue_graphs(beam: Beam, chosen: Ints, graphs: int) -> Clues:
    """The facts on the paths that end with the actions `chosen`, at each query's latest `graphs` dates."""
    walker, crossed = beam.walker, []
    walks, half = walker.step(beam.levels[-1], beam.actions, chosen), walker.history.num_relations
    for level in reversed(beam.levels):
        moved, earlier = walks.take(walks.relation != walker.stay), level.take(walks.parent)
        start = level.entity[moved.parent]
        crossed.append(np.stack([moved.query, moved.gap, start, moved.relation, moved.entity], axis=1))
        inverse = (moved.relation + half) % (2 * half)
        crossed.append(np.stack([moved.query, moved.gap, moved.entity, inverse, start], axis=1))
        walks = earlier
    edges = unique_rows(np.concatenate(crossed))[0]
    starts = run_starts(edges[:, SUBJECT], edges[:, RELATION])
    owner = edges[starts, SUBJECT]
    age = np.repeat(
        np.arange(len(starts)) - np.searchsorted(owner, owner), np.diff(starts, append=len(edges))
    )
    return Clues(*np.column_stack([edges, age])[age < graphs].T)
