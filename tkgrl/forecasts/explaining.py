"""From a model's paths, in ids, to evidence in names and dates that adds up to its probabilities."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Floats, Ints, unique_rows
from tkgrl._utils.errors import UserError
from tkgrl.data.columns import ALWAYS, QUERY_STEP, RELATION, STEP, SUBJECT
from tkgrl.data.dataset import among
from tkgrl.data.graph.history import History
from tkgrl.data.kept import KeptCells
from tkgrl.forecasts.evidence import (
    Answer,
    Clue,
    EvidencePath,
    Fact,
    SidedStep,
    SourcedFact,
    Step,
    TrackRecord,
)
from tkgrl.interfaces.forecaster import Forecaster, Names, locked
from tkgrl.interfaces.paths import (
    FACTS_SHOWN,
    Edge,
    GivesOneShotPaths,
    GivesPaths,
    Hop,
    Path,
    Support,
    as_stated,
    merged,
    stated_facts,
)

_FEW_EDGES = 100  # Python sorts so many sooner than NumPy. TITer has hundreds of such paths to a query.

_TIMES_DRAWN = 40


def check_gives(model: Forecaster, ability: type, remedy: str = "Use predict instead.") -> None:
    if not isinstance(model, ability):
        raise UserError(f"{type(model).__name__} gives no evidence for its forecasts. {remedy}")


def evidence_of(
    model: Any,
    history: History,
    query: Ints,
    answers: Ints,
    scores: Floats,
    limit: int,
    example: Ints | None = None,
) -> list[tuple[list[Path], float]]:
    """Each answer's `limit` heaviest paths, and the factor that scaled them to its log-probability.

    With an `example`, that stands for the query's relation.
    """
    check_gives(model, GivesPaths if example is None else GivesOneShotPaths)
    with locked(model):
        if example is None:
            supports = list(model.support(history, query, answers, limit))
        else:
            supports = model.support_like(history, query[[SUBJECT, QUERY_STEP]], example, answers, limit)
    return scaled_evidence(supports, answers, scores, limit, history.num_relations)


def scaled_evidence(
    supports: list[Support], answers: Ints, scores: Floats, limit: int, relations: int
) -> list[tuple[list[Path], float]]:
    """Paths that stand on the same facts count as the heaviest of them."""

    def cited(path: Path) -> Hashable:
        edges = [hop.all_edges for hop in path.hops]
        if sum(map(len, edges)) > _FEW_EDGES:
            return unique_rows(facts_of([path], relations))[0].tobytes()
        facts = sorted(
            {as_stated(tuple(edge), relations) for hop_edges in edges for edge in hop_edges.tolist()}
        )
        return np.array(facts, dtype=np.int64).tobytes() if facts else path.hops

    evidence = []
    for answer, support in zip(answers, supports, strict=True):
        factor = math.exp(scores[answer]) / support.total if support.total > 1e-300 else 1.0
        alike = merged((path for path in support.paths if path.weight > 0), cited)[:limit]
        evidence.append(
            ([Path(factor * sum(p.weight for p in group), group[0].hops) for group in alike], factor)
        )
    return evidence


def facts_of(paths: list[Path], relations: int, most: int | None = None) -> Ints:
    """[n, 4]: the facts behind `paths`, each once: all of each hop, or the `most` that weighed most."""
    edges = (hop.all_edges[:most] for path in paths for hop in path.hops)
    return stated_facts(np.concatenate([np.zeros((0, 4), dtype=np.int64), *edges]), relations)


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
        self._track_record = track_record
        self._label = cache(names.timeline.label_if_dated)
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
        entities = self._names.entities
        behind = stated_facts(hop.all_edges, self._history.num_relations)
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
        )

    def fact(self, edge: Edge) -> Fact:
        entities, relations = self._names.entities, self._names.relations
        subject, relation, object_, step = stated = as_stated(edge, len(relations))
        parts = entities[subject], relations[relation], entities[object_], self._label(step)
        return SourcedFact(*parts, self._kept.of(stated)) if self._kept and step != ALWAYS else Fact(*parts)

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
