"""From a model's paths, which are in ids, to evidence in names and dates."""

from dataclasses import dataclass, replace

from tkgrl.data.kept import KeptCells
from tkgrl.evidence.records import Answer, Clue, EvidencePath, Fact, SidedStep, SourcedFact, Step
from tkgrl.interfaces.forecaster import Names
from tkgrl.interfaces.paths import Edge, Hop, Path, as_stated


@dataclass(frozen=True)
class Naming:
    names: Names
    kept: KeptCells | None = None

    def explained(self, answer: Answer, heaviest: list[Path], factor: float) -> Answer:
        paths = [EvidencePath(path.weight, list(map(self.step, path.hops))) for path in heaviest]
        remainder = max(answer.probability - sum(path.probability for path in paths), 0.0)
        return replace(answer, remainder=remainder, factor=factor, paths=paths)

    def clue(self, edges: list[Edge]) -> Clue:
        facts = list(map(self.fact, edges))
        return Clue(facts[0].time, facts)

    def step(self, hop: Hop) -> Step:
        entities = self.names.entities
        parts = hop.kind, entities[hop.to], list(map(self.fact, hop.edges))
        return SidedStep(*parts, entities.sides[hop.to]) if entities.sides else Step(*parts)

    def fact(self, edge: Edge) -> Fact:
        entities, relations = self.names.entities, self.names.relations
        subject, relation, object_, step = stated = as_stated(edge, len(relations))
        parts = entities[subject], relations[relation], entities[object_], self.names.timeline.label(step)
        return SourcedFact(*parts, self.kept.of(stated)) if self.kept else Fact(*parts)
