"""From paths in ids to evidence in names and dates, with the counts that its sentences state."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from tkgrl._utils.arrays import Bools, Ints, unique_rows
from tkgrl.data.attributes import attributes_of, role_and_group
from tkgrl.data.columns import ALWAYS, ENDS, RELATION, STEP, SUBJECT, TRIPLE
from tkgrl.data.dataset import Dataset, among
from tkgrl.data.graph.history import History
from tkgrl.data.kept import KeptCells
from tkgrl.data.vocabulary import SIDES
from tkgrl.forecasts.evidence import (
    Answer,
    Clue,
    Count,
    EvidencePath,
    Fact,
    SidedStep,
    SourcedFact,
    Step,
    Terms,
    TrackRecord,
)
from tkgrl.forecasts.explaining import facts_of
from tkgrl.interfaces.forecaster import Names
from tkgrl.interfaces.paths import FACTS_SHOWN, Edge, Hop, Path, as_stated, stated_facts

_TIMES_DRAWN = 40
_BY_GROUP, _BY_ROLE = ("group", "group-mates"), ("role-mates",)
_COUNTED = ("fact", "jump", *_BY_GROUP, *_BY_ROLE)


def terms_of(data: Dataset) -> Terms:
    if data.table is None:
        return Terms(undirected=data.undirected)
    columns = dict(zip(data.table.roles, data.table.columns, strict=False))
    subject, relation, object_ = (
        name if isinstance(name := columns.get(role), str) else role
        for role in ("subject", "relation", "object")
    )
    has_relation = "relation" in columns or data.num_relations > 1
    return Terms(subject, relation if has_relation else None, object_, data.undirected)


class Naming:
    """For evidence from `history`. A step lists at most so many `facts`, or all, with their `kept` cells."""

    def __init__(
        self,
        names: Names,
        history: History,
        kept: KeptCells | None = None,
        facts: int | None = FACTS_SHOWN,
        track_record: Callable[[Path], TrackRecord] | None = None,
        undirected: bool = False,
    ) -> None:
        self._names, self._history, self._kept, self._facts = names, history, kept, facts
        self._track_record, self._undirected = track_record, undirected
        self._edges_into = cache(history.edges_into)
        self._label = cache(names.timeline.label_if_dated)
        present = int(history.present(np.array([history.cutoff]))[0])
        tenth = max(present // 10, 1)
        self._since = max(present - round(tenth, 1 - len(str(tenth))), 0)

    def explained(self, answer: Answer, heaviest: list[Path], factor: float, asked: Sequence[int]) -> Answer:
        """`asked` is the event that is forecast, from the paths' start. Its relation is -1 if it has none."""
        record, (start, relation, end) = self._track_record, asked
        edges = self._edges_into(end)[0]
        count = self._count(end, relation, edges[:, SUBJECT] == start)
        paths = [
            EvidencePath(
                path.weight,
                list(map(self.step, path.hops, [start, *(hop.to for hop in path.hops)])),
                record(path) if record else None,
                None if relation < 0 or self._names.timeline.static else count,
            )
            for path in heaviest
        ]
        remainder = max(answer.probability - sum(path.probability for path in paths), 0.0)
        return replace(answer, remainder=remainder, factor=factor, paths=paths)

    def clues(self, graphs: list[list[Edge]], paths: list[Path]) -> list[Clue]:
        relations, weights = self._history.num_relations, Counter[Fact]()
        for path in paths:
            weights.update(
                dict.fromkeys(map(self.fact, map(tuple, facts_of([path], relations).tolist())), path.weight)
            )
        by_graph = (list(dict.fromkeys(map(self.fact, edges))) for edges in graphs)
        return [Clue(facts[0].time, facts, [float(weights[fact]) for fact in facts]) for facts in by_graph]

    def step(self, hop: Hop, here: int) -> Step:
        entities = self._names.entities
        behind = stated_facts(hop.all_edges, self._history.num_relations)
        events = behind.copy()
        if self._undirected and len(behind):  # Each row is there from both of its ends, and counts once.
            events[:, ENDS] = np.sort(events[:, ENDS], axis=1)
            firsts = np.sort(np.unique(unique_rows(events)[1], return_index=True)[1])
            behind, events = behind[firsts], events[firsts]
        compared = events[:, TRIPLE if hop.kind == "fact" else [RELATION]]
        heaviest = behind[: self._facts]
        steps = np.setdiff1d(behind[:, STEP], [ALWAYS])
        facts = [self.fact(fact) for fact in map(tuple, heaviest.tolist())]
        drawn = steps[np.linspace(0, len(steps) - 1, min(len(steps), _TIMES_DRAWN)).astype(int)]
        is_dated = len(steps) > 0 or not len(behind)
        parts = hop.kind, entities[hop.to], [facts[n] for n in np.argsort(-heaviest[:, STEP], kind="stable")]
        return replace(
            SidedStep(*parts, entities.sides[hop.to]) if entities.sides else Step(*parts),
            total=len(behind),
            rows=self._rows(behind, hop.to),
            recent=int((behind[:, STEP] >= self._since).sum()) if is_dated else None,
            since=self._label(self._since) if is_dated else None,
            times=tuple(map(self._names.timeline.label, drawn.tolist())),
            lead=facts[0] if facts else None,
            alike=int((compared == compared[:1]).all(axis=1).sum()),
            count=self._count_like_lead(hop, here) if len(steps) and hop.kind in _COUNTED else None,
            shared=role_and_group(entities, here)[hop.kind in _BY_GROUP]
            if hop.kind in (*_BY_GROUP, *_BY_ROLE)
            else None,
        )

    def _count_like_lead(self, hop: Hop, here: int) -> Count:
        lead, edges = hop.all_edges[0], self._edges_into(hop.to)[0]
        sources = edges[:, SUBJECT]
        is_alike = np.ones(len(edges), dtype=bool)
        if hop.kind == "fact":
            is_alike = sources == lead[SUBJECT]
        elif hop.kind.endswith("-mates"):
            attributes = attributes_of(self._names.entities)
            shared = attributes.role if hop.kind in _BY_ROLE else attributes.group
            is_alike = (shared[sources] == shared[here]) & (sources != here)
        return self._count(hop.to, int(lead[RELATION]), is_alike)

    def _count(self, entity: int, relation: int, wanted: Bools) -> Count:
        """Of the `wanted` edges into `entity` that have `relation`, which may be an inverse."""
        edges, rows = self._edges_into(entity)
        is_counted = wanted & (edges[:, RELATION] == relation)
        edges, rows = edges[is_counted], rows[is_counted]
        last = self._label(int(edges[0, STEP])) if len(edges) else None
        times, partners = (len(np.unique(edges[:, column])) for column in (STEP, SUBJECT))
        return Count(int(rows.sum()), times, last, partners, SIDES[relation < self._history.num_relations])

    def fact(self, edge: Edge) -> Fact:
        entities, relations = self._names.entities, self._names.relations
        subject, relation, object_, step = stated = as_stated(edge, len(relations))
        parts = entities[subject], relations[relation], entities[object_], self._label(step)
        return SourcedFact(*parts, self._kept.of(stated)) if self._kept and step != ALWAYS else Fact(*parts)

    def _rows(self, facts: Ints, entity: int) -> int:
        """How many rows state `facts`. One that is not of `entity` counts once."""
        edges, rows = self._edges_into(entity)
        # A loop is among the edges from both of its ends.
        kept = (rows > 1) & (
            (edges[:, SUBJECT] != entity) | (edges[:, RELATION] < self._history.num_relations)
        )
        edges, rows = edges[kept], rows[kept]
        if not len(edges) or not len(facts):
            return len(facts)
        stated = stated_facts(edges, self._history.num_relations)
        return len(facts) + int((rows - 1)[among(stated, facts)].sum())
