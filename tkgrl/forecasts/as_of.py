"""Answering from a dataset that lacks later names, since that a name will appear is the future too."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.errors import quoted
from tkgrl._utils.locks import Lock
from tkgrl.data.columns import ENDS, QUERY_STEP, RELATION, STEP
from tkgrl.data.dataset import SPLITS, Dataset, rewritten_from, with_more_names
from tkgrl.data.graph.index import NEVER
from tkgrl.data.kept import KeptCells, renumbered
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.forecasts.forecast import Forecast
from tkgrl.forecasts.predictor import Predictor
from tkgrl.forecasts.queries import Question, Selection

_Made = TypeVar("_Made")


def facts_between(data: Dataset, start: int, end: int) -> Ints:
    """Those of all splits from the step `start` to before `end`."""
    splits = map(data.split, SPLITS)
    return np.concatenate([facts[slice(*np.searchsorted(facts[:, STEP], [start, end]))] for facts in splits])


@dataclass(frozen=True)
class Numbering:
    """Some of a dataset's `entities` and `relations`, as its ids. The place of each is its new id.

    Places go by the step from which a name is known and then by its spelling, and not by the dataset's ids.
    """

    entities: Ints
    relations: Ints
    known_from: Ints  # For each entity.

    @classmethod
    def of_all(cls, data: Dataset) -> Self:
        """Every name under the id that it has, as known from the start."""
        entities = np.arange(data.num_entities)
        return cls(entities, np.arange(data.num_relations), np.zeros_like(entities))

    @classmethod
    def of_listed(cls, data: Dataset) -> Self:
        """The entities that the user gave a type or a group. Those are known before any event."""
        details = [texts for texts in (data.entities.types, data.entities.groups) if texts]
        listed = np.flatnonzero([any(texts) for texts in zip(*details, strict=True)])
        none = listed[:0]
        return cls(none, none, none).including(data, listed, none, known_from=0)

    def including(self, data: Dataset, entities: Ints, relations: Ints, known_from: Ints | int) -> Self:
        """These names, and after them any further `entities` and `relations` of `data`."""
        more_entities, steps = _further(self.entities, entities, known_from, data.entities)
        more_relations, _ = _further(self.relations, relations, known_from, data.relations)
        return type(self)(
            np.append(self.entities, more_entities),
            np.append(self.relations, more_relations),
            np.append(self.known_from, steps),
        )

    def including_facts(self, data: Dataset, facts: Ints) -> Self:
        return self.including(data, facts[:, ENDS], facts[:, [RELATION]], known_from=facts[:, [STEP]] + 1)

    def vocabularies(self, data: Dataset) -> tuple[Vocabulary, Vocabulary]:
        return data.entities.only(self.entities.tolist()), data.relations.only(self.relations.tolist())

    def new_ids(self, data: Dataset) -> tuple[Ints, Ints]:
        """For each entity and each relation of `data`, its new id or -1."""
        return _places(self.entities, data.num_entities), _places(self.relations, data.num_relations)

    def facts(self, data: Dataset, facts: Ints) -> Ints:
        """`facts` of `data` under the new ids."""
        return renumbered(facts, *self.new_ids(data))

    def kept(self, data: Dataset, end: int) -> KeptCells | None:
        """The kept cells of the rows of `data` that start before the step `end`, under the new ids."""
        return data.kept and data.kept.only(data.kept.spans[:, STEP] < end).renumbered(*self.new_ids(data))


def _further(known: Ints, ids: Ints, steps: Ints | int, names: Vocabulary) -> tuple[Ints, Ints]:
    """Those of `ids` that are not `known`, each once and in their order, and the least of their `steps`."""
    first = np.full(len(names), NEVER + 1)
    np.minimum.at(first, ids.ravel(), np.broadcast_to(steps, ids.shape).ravel())
    first[known] = NEVER + 1
    sides = names.sides or [""] * len(names)
    further = sorted(
        np.flatnonzero(first <= NEVER).tolist(), key=lambda id_: (first[id_], names[id_], sides[id_])
    )
    return np.array(further, dtype=np.int64), first[further]


def _places(ids: Ints, count: int) -> Ints:
    places = np.full(count, -1)
    places[ids] = np.arange(len(ids))
    return places


class Recent(Generic[_Made]):
    """What was made for the `most` steps that were last asked for. Making one holds up no other."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, Lock()
        self._slots: dict[int, tuple[Lock, list[_Made]]] = {}  # Oldest first. A list is empty until made.

    def get(self, step: int, make: Callable[[], _Made]) -> _Made:
        with self._lock:
            making, made = self._slots[step] = self._slots.pop(step, (Lock(), []))
            if len(self._slots) > self._most:
                del self._slots[next(iter(self._slots))]
        with making:
            if not made:
                made.append(make())
            return made[0]

    def until(self, last: int) -> "Recent[_Made]":
        """A copy that has only what is made already, for the steps up to `last`."""
        earlier = Recent[_Made](self._most)
        with self._lock:
            earlier._slots = {step: slot for step, slot in self._slots.items() if step <= last and slot[1]}
        return earlier


class Renumbered(Predictor):
    """Answers from part of a table. Its dataset has ids of its own, which `numbering` maps to the table's."""

    numbering: Numbering

    @classmethod
    def of(cls, predictor: Predictor) -> Self:
        """`predictor` as part of any table whose names start with its own."""
        part = cls(predictor.dataset, predictor._models, predictor.task)
        part._known = predictor._known
        part.numbering = Numbering.of_all(predictor.dataset)
        return part

    def continued(self, table: Dataset, since: int, end: int) -> Self:
        """A copy, fitted no further, whose facts from the step `since` are those of `table` before `end`."""
        facts = facts_between(table, since, end)
        numbering = self.numbering.including_facts(table, facts)
        entities, relations = numbering.vocabularies(table)
        changes = {"entities": entities, "relations": relations, "kept": numbering.kept(table, end)}
        longer = rewritten_from(self.dataset, since, numbering.facts(table, facts), **changes)
        return self._renumbered(longer, since, numbering)

    def asked_about(self, table: Dataset, entities: Ints, relations: Ints) -> Self:
        """One that can be asked about these names of `table` too."""
        numbering = self.numbering.including(table, entities, relations, known_from=NEVER)
        sizes = len(numbering.entities), len(numbering.relations)
        if sizes == (self.dataset.num_entities, self.dataset.num_relations):
            return self
        _ = self._known.history  # The copy goes on from it.
        wider = with_more_names(self.dataset, *numbering.vocabularies(table))
        return self._renumbered(wider, self.dataset.num_steps, numbering)

    def in_own_ids(self, table: Dataset, queries: Ints) -> tuple[Self, Ints]:
        """One that can be asked the `queries` of `table`, and those in its ids."""
        subjects, relations, steps = queries.T
        inverse, relations = np.divmod(relations, table.num_relations)
        wider = self.asked_about(table, subjects, relations)
        entity_ids, relation_ids = wider.numbering.new_ids(table)
        relations = relation_ids[relations] + inverse * wider.dataset.num_relations
        return wider, np.column_stack([entity_ids[subjects], relations, steps])

    def scores_for(self, table: Dataset, queries: Ints) -> Iterator[tuple[slice, Floats]]:
        """For slices of the `queries` of `table`, and its entities. An unknown one gets minus infinity."""
        wider, translated = self.in_own_ids(table, queries)
        for batch, part in wider._scored_batches(translated, None):
            scores = np.full((len(part), table.num_entities), -np.inf, dtype=part.dtype)
            scores[:, wider.numbering.entities] = part
            yield batch, scores

    def _renumbered(self, data: Dataset, since: int, numbering: Numbering) -> Self:
        newer = self._with_facts(data, since)
        newer.numbering = numbering
        return newer


class AsOf(Predictor):
    """Hands each question to what was known before its time."""

    def _as_of(self, step: int) -> Renumbered | None:
        """What answers at `step`, or None if this one has nothing to hide from it."""
        raise NotImplementedError

    def _translated(
        self, known: Renumbered, question: Question, answers: Ints
    ) -> tuple[Renumbered, Question]:
        """`known`, made able to answer `question` and list `answers`, and the question in its ids."""
        table = self.dataset
        ids = question.ids.copy()
        example = question.example
        inverse, relation = divmod(int(ids[1]), table.num_relations)
        entities, relations = [ids[0]], []
        if question.for_relation:
            entities, relations = [*ids[:2]], [*answers]
        elif example is None:
            entities, relations = [ids[0], *answers], [relation]
        else:
            entities = [ids[0], *answers, *example[:2]]
        earlier = known.asked_about(
            table, np.array(entities, dtype=np.int64), np.array(relations, dtype=np.int64)
        )
        entity_ids, relation_ids = earlier.numbering.new_ids(table)
        ids[0] = entity_ids[ids[0]]
        if question.for_relation:
            ids[1] = entity_ids[ids[1]]
        elif example is None:
            ids[1] = relation_ids[relation] + inverse * earlier.dataset.num_relations
        else:  # The relation only says which side is asked.
            ids[1] = inverse * earlier.dataset.num_relations
            example = np.append(entity_ids[example[:2]], example[QUERY_STEP])
        return earlier, Question(ids, question.for_relation, example)

    def _scores_as_of(self, queries: Ints) -> Iterator[tuple[slice, Floats]]:
        known = self._as_of(int(queries[0, QUERY_STEP]))
        return super()._scores_as_of(queries) if known is None else known.scores_for(self.dataset, queries)

    def _scores(self, question: Question) -> Floats:
        if (known := self._as_of(question.step)) is None:
            return super()._scores(question)
        earlier, translated = self._translated(known, question, np.zeros(0, dtype=np.int64))
        scores = np.full(len(question.candidates(self.dataset)[0]), -np.inf)
        scores[_candidate_ids(earlier, question)] = earlier._scores(translated)
        return scores

    def _answer(self, question: Question, selection: Selection, before: Floats | None) -> Forecast:
        if (known := self._as_of(question.step)) is None:
            return super()._answer(question, selection, before)
        names, side = question.candidates(self.dataset)
        named = selection.ids(names, side)
        answers = np.zeros(0, dtype=np.int64) if named is None else named
        if before is not None:
            answers = np.append(answers, np.flatnonzero(before > -np.inf))
        earlier, translated = self._translated(known, question, answers)
        if before is not None:
            before = before[_candidate_ids(earlier, question)]
        forecast = earlier._answer(translated, selection, before)
        if named is None or not selection.named or question.for_relation:
            return forecast
        unknown = np.setdiff1d(named, known.numbering.entities)
        newcomers = [
            f"{quoted(name)} has no facts before {forecast.query.time}, so it cannot be foreseen."
            for name in sorted(names[id_] for id_ in unknown)
        ]
        return replace(forecast, cautions=(*forecast.cautions, *newcomers))


def _candidate_ids(earlier: Renumbered, question: Question) -> Ints:
    """The table's ids of all that `earlier` could answer."""
    return earlier.numbering.relations if question.for_relation else earlier.numbering.entities
