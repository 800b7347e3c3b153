"""From a model's paths, which are in ids, to evidence in names and dates."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from tkgrl.core.arrays import Ints
from tkgrl.data.columns import RELATION, STEP, SUBJECT
from tkgrl.data.dataset import among
from tkgrl.data.kept import KeptCells
from tkgrl.evidence.records import Answer, Clue, EvidencePath, Fact, SidedStep, SourcedFact, Step, TrackRecord
from tkgrl.graph.history import History
from tkgrl.interfaces.forecaster import Names
from tkgrl.interfaces.paths import FACTS_SHOWN, Edge, Hop, Path, as_stated, stated_facts

_TIMES_DRAWN = 40


class Naming:
    """For evidence from `history`. A step lists at most so many `facts`, or all, with their `kept` cells."""

    def __init__(
        self,
        names: Names,
        history: History,
        kept: KeptCells | None = None,
        facts: int | None = FACTS_SHOWN,
        track_record: Callable[[Path], TrackRecord] | None = None,
    ) -> None:
        self._names, self._history, self._kept, self._facts = names, history, kept, facts
        self._track_record, self._label = track_record, cache(names.timeline.label)
        present = int(history.present(np.array([history.cutoff]))[0])
        tenth = max(present // 10, 1)
        self._since = max(present - round(tenth, 1 - len(str(tenth))), 0)

    def explained(self, answer: Answer, heaviest: list[Path], factor: float) -> Answer:
        record = self._track_record
        paths = [
            EvidencePath(path.weight, list(map(self.step, path.hops)), record(path) if record else None)
            for path in heaviest
        ]
        remainder = max(answer.probability - sum(path.probability for path in paths), 0.0)
        return replace(answer, remainder=remainder, factor=factor, paths=paths)

    def clue(self, edges: list[Edge]) -> Clue:
        facts = list(dict.fromkeys(map(self.fact, edges)))
        return Clue(facts[0].time, facts)

    def step(self, hop: Hop) -> Step:
        entities, behind = self._names.entities, stated_facts(hop.all_edges, self._history.num_relations)
        heaviest, steps = behind[: self._facts], np.unique(behind[:, STEP])
        facts = [self.fact(fact) for fact in map(tuple, heaviest.tolist())]
        drawn = steps[np.linspace(0, len(steps) - 1, min(len(steps), _TIMES_DRAWN)).astype(int)]
        parts = hop.kind, entities[hop.to], [facts[n] for n in np.argsort(-heaviest[:, STEP], kind="stable")]
        return replace(
            SidedStep(*parts, entities.sides[hop.to]) if entities.sides else Step(*parts),
            total=len(behind),
            rows=self._rows(behind, hop.to),
            recent=int((behind[:, STEP] >= self._since).sum()),
            since=self._label(self._since),
            times=tuple(map(self._label, drawn.tolist())),
            lead=facts[0] if facts else None,
        )

    def fact(self, edge: Edge) -> Fact:
        entities, relations = self._names.entities, self._names.relations
        subject, relation, object_, step = stated = as_stated(edge, len(relations))
        parts = entities[subject], relations[relation], entities[object_], self._label(step)
        return SourcedFact(*parts, self._kept.of(stated)) if self._kept else Fact(*parts)

    def _rows(self, facts: Ints, entity: int) -> int:
        """How many rows state `facts`. One that is not of `entity` counts once."""
        edges, rows = self._history.edges_into(entity)
        # A loop is among the edges from both of its ends.
        kept = (rows > 1) & (
            (edges[:, SUBJECT] != entity) | (edges[:, RELATION] < self._history.num_relations)
        )
        edges, rows = edges[kept], rows[kept]
        if not len(edges) or not len(facts):
            return len(facts)
        stated = stated_facts(edges, self._history.num_relations)
        return len(facts) + int((rows - 1)[among(stated, facts)].sum())
