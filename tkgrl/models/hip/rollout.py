"""Generating the snapshots between the latest fact and a later query."""

from collections.abc import Callable

import numpy as np

from tkgrl._utils.arrays import Floats, Ints, unique_rows
from tkgrl.data.columns import (
    ENDS,
    PAIR_OBJECT,
    STEP,
    SUBJECT,
)
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.models.hip.config import HIPConfig

_SNAPSHOTS_FOR_INTERVAL = 30

# For pairs [Q, 2] of entities, the likeliest relation of each and the score of the fact that it makes.
Proposer = Callable[[History, Ints], tuple[Ints, Floats]]


class SnapshotRollout:
    """A private continuation of the view `observed`. No query steers it: they only say how far it goes."""

    def __init__(self, observed: History, config: HIPConfig, propose: Proposer) -> None:
        self._config, self._propose, self._observed, self._extended = config, propose, observed, observed
        recent = observed.snapshots(max(_SNAPSHOTS_FOR_INTERVAL, config.window))
        steps = [int(facts[0, STEP]) for facts in recent]
        self._latest = steps[-1] if steps else None
        self._generated = 0
        # Steps without facts are usual in some data, and do not stand for a snapshot that was missed.
        self._interval = int(np.diff(steps).max()) if len(steps) > 1 else 1
        sizes = [len(facts) for facts in recent[-config.window :]]
        self._size = config.rollout_facts or round(sum(sizes) / max(len(sizes), 1))

    def before(self, step: int) -> History:
        """The observed facts, then a generated snapshot for each that is missing before `step`."""
        if self._latest is None:
            return self._observed
        missing = min((step - self._latest) // self._interval - 1, self._config.rollout_steps)
        if missing <= 0:
            return self._observed
        while self._generated < missing:
            self._generated += 1
            known = self._extended
            facts = np.concatenate([known.facts(), self._next_snapshot(self._latest + self._generated)])
            self._extended = History.of(facts, known.num_entities, known.num_relations)
        return self._extended.until(self._latest + missing + 1)

    def _next_snapshot(self, step: int) -> Ints:
        known, half = self._extended, self._extended.num_relations
        window = np.concatenate(known.snapshots(self._config.window))
        pairs = unique_rows(with_inverses(window, half)[:, ENDS])[0]
        relations, scores = self._propose(known, pairs)
        pairs = np.where((relations < half)[:, None], pairs, pairs[:, ::-1])
        facts = np.column_stack(
            [pairs[:, SUBJECT], relations % half, pairs[:, PAIR_OBJECT], np.full(len(pairs), step)]
        )
        facts = facts[np.argsort(-scores, kind="stable")]
        firsts = np.unique(unique_rows(facts)[1], return_index=True)[1]  # Both ends may propose one fact.
        return facts[np.sort(firsts)[: self._size]]
