"""What FTAG trains on: queries, each with one example of its relation."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tkgrl.core.arrays import Ints
from tkgrl.data.columns import (
    RELATION,
    STEP,
    by_step,
    pairs_of,
)
from tkgrl.data.dataset import with_inverses
from tkgrl.graph.history import History
from tkgrl.models.ftag.config import FTAGConfig


class Batch(NamedTuple):
    asked: Ints  # [Q, 4], facts or inverses
    supports: Ints  # [Q, 3]: subject, object and step, or -1 where the relation has no example
    true: Ints  # Facts or inverses that must not be drawn as false ones.


class SnapshotBatches:
    """For each relation of a step, an episode whose support is the relation's latest earlier fact."""

    def __init__(self, history: History, config: FTAGConfig) -> None:
        self._history = history
        self._snapshots = [with_inverses(facts, history.num_relations) for facts in by_step(history.facts())]
        self._parts = [math.ceil(len(asked) / config.batch_size) for asked in self._snapshots]

    def __len__(self) -> int:
        return sum(self._parts)

    def shuffled(self, rng: np.random.Generator) -> Iterator[Batch]:
        parts = [
            (asked, rows)
            for asked, count in zip(self._snapshots, self._parts, strict=True)
            for rows in np.array_split(rng.permutation(len(asked)), count)
        ]
        for asked, rows in map(parts.__getitem__, rng.permutation(len(parts))):
            yield Batch(
                asked[rows], self._history.until(asked[0, STEP]).latest_facts(asked[rows, RELATION]), asked
            )


class OneShotBatches:
    """A sparse relation in one direction, one of its facts as the support, and others as the queries."""

    def __init__(self, facts: Ints, num_relations: int, config: FTAGConfig) -> None:
        asked, self._config = with_inverses(facts, num_relations), config
        self._count = math.ceil(len(asked) / config.episode_size)
        self._tasks = []
        for relation in np.unique(asked[:, RELATION]):
            own = asked[asked[:, RELATION] == relation]
            starts, ends = (
                np.searchsorted(own[:, STEP], own[:, STEP] + span, "right")
                for span in (0, config.episode_span)
            )
            usable = (
                np.flatnonzero(ends > starts) if config.episode_span else np.arange(len(own) * (len(own) > 1))
            )
            if len(usable):
                self._tasks.append((own, usable, starts, ends))

    def __len__(self) -> int:
        return self._count * bool(self._tasks)

    def shuffled(self, rng: np.random.Generator) -> Iterator[Batch]:
        for _ in range(len(self)):
            own, usable, starts, ends = self._tasks[rng.integers(len(self._tasks))]
            support = rng.choice(usable)
            rows = np.arange(starts[support], ends[support])
            if not self._config.episode_span:
                rows = np.delete(np.arange(len(own)), support)
            asked = own[rng.permutation(rows)[: self._config.episode_size]]
            yield Batch(asked, np.tile(pairs_of(own[support]), (len(asked), 1)), own)
