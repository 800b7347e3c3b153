"""Answering from a dataset that lacks later names, since that a name will appear is the future too."""

from dataclasses import replace
from typing import Self

import numpy as np

from tkgrl.answering.forecast import Forecast
from tkgrl.answering.numbering import Numbering, facts_between
from tkgrl.answering.predictor import Predictor
from tkgrl.answering.queries import Question
from tkgrl.answering.selection import Selection
from tkgrl.core.arrays import Floats, Ints
from tkgrl.core.errors import quoted
from tkgrl.data.columns import QUERY_STEP
from tkgrl.data.dataset import Dataset, rewritten_from, with_more_names
from tkgrl.graph.index import NEVER


class Renumbered(Predictor):
    """Answers from part of a table. Its dataset has ids of its own, which `numbering` maps to the table's."""

    numbering: Numbering

    @classmethod
    def of(cls, predictor: Predictor) -> Self:
        """`predictor` as part of any table whose names start with its own."""
        part = cls(predictor.dataset, predictor._models, predictor.task)
        part._known, part.numbering = predictor._known, Numbering.of_all(predictor.dataset)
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
        table, ids, example = self.dataset, question.ids.copy(), question.example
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
