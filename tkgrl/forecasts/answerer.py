"""Putting one query to a forecaster, and naming what comes back."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.tensors import as_numpy
from tkgrl.data.columns import PAIR_OBJECT, QUERY_STEP, RELATION, SUBJECT
from tkgrl.data.graph.history import History
from tkgrl.data.kept import KeptCells
from tkgrl.forecasts.evidence import Query
from tkgrl.forecasts.explaining import check_gives, evidence_of, scaled_evidence
from tkgrl.forecasts.forecast import Forecast
from tkgrl.forecasts.naming import Naming
from tkgrl.forecasts.queries import Selection
from tkgrl.forecasts.track_records import TrackRecords
from tkgrl.interfaces.forecaster import Forecaster, locked
from tkgrl.interfaces.paths import GivesClues, GivesRelationPaths
from tkgrl.interfaces.training import Scorer


@dataclass(frozen=True)
class Answerer:
    """Asks `model` from `history`, whose facts have `kept` cells and whose patterns have `records`.

    `scorer` gives the log-probabilities, if the task is not the forecast of entities. Where it knows the
    relation by an `example`, the paths do too.
    """

    model: Any
    history: History
    kept: KeptCells | None = None
    records: TrackRecords | None = None
    scorer: Scorer | None = None
    example: Ints | None = None
    undirected: bool = False

    @torch.no_grad()
    def entity_scores(self, query: Ints) -> Floats:
        scorer = self.scorer or self.model.log_probabilities
        return as_numpy(scorer(self.history.until(query[QUERY_STEP]), query[None]))[0]

    def relation_scores(self, pair: Ints) -> Floats:
        """Given that the subject acts towards the object."""
        logits = as_numpy(self.model.checked_relation_score(self.history.until(pair[QUERY_STEP]), pair[None]))
        return torch.from_numpy(logits[0, : self.model.num_relations]).double().log_softmax(dim=0).numpy()

    @torch.no_grad()
    def entities(self, query: Ints, selection: Selection, before: Floats | None = None) -> Forecast:
        """The answers to `(subject, relation, step)`. Those that the model rules out are left out."""
        model = self.model
        names = self.model.names
        history = self.history.until(query[QUERY_STEP])
        inverse, relation = divmod(int(query[RELATION]), model.num_relations)
        start = names.entities[query[SUBJECT]]
        time = names.timeline.label_if_dated(query[QUERY_STEP])
        named_query = Query(
            None if inverse else start, names.relations[relation], start if inverse else None, time
        )
        scores = self.entity_scores(query)
        undated = history.background_edges(query[:1], query[QUERY_STEP], limits.ROWS)
        known = history.past_answers(query[:1], query[1:2]).entity
        known = np.append(known, undated.entity[undated.relation == query[RELATION]])
        side = "subject" if inverse else "object"
        best, answers, notes = selection.choose(names.entities, side, scores, known, before)
        if selection.paths is None:
            return Forecast(named_query, answers, notes=tuple(notes))
        records = self.records if self.example is None and not names.timeline.static else None
        record = partial(records.of, query=query, within=selection.within) if records else None
        naming = Naming(names, history, self.kept, selection.facts, record, self.undirected)
        evidence = evidence_of(model, history, query, best, scores, selection.paths, self.example)
        asked = int(query[SUBJECT]), int(query[RELATION]) if self.example is None else -1
        answers = [
            naming.explained(answer, *its_evidence, (*asked, entity))
            for answer, entity, its_evidence in zip(answers, best.tolist(), evidence, strict=True)
        ]
        with locked(model):
            graphs = model.clues(history, query) if isinstance(model, GivesClues) else None
        clues = (
            None
            if graphs is None
            else naming.clues(graphs, [path for paths, _ in evidence for path in paths])
        )
        return Forecast(named_query, answers, clues, notes=tuple(notes))

    def relations(self, pair: Ints, selection: Selection, before: Floats | None = None) -> Forecast:
        """The relations for `(subject, object, step)`."""
        model = self.model
        names = self.model.names
        history = self.history.until(pair[QUERY_STEP])
        scores = self.relation_scores(pair)
        known = history.past_links(pair[:1], pair[1:2]).relation
        best, answers, notes = selection.choose(
            names.relations, None, scores, known[known < len(scores)], before
        )
        query = Query(
            names.entities[pair[SUBJECT]],
            None,
            names.entities[pair[PAIR_OBJECT]],
            names.timeline.label(pair[QUERY_STEP]),
        )
        forecast = Forecast(query, answers, notes=tuple(notes))
        if (paths := selection.paths) is None:
            return forecast
        check_gives(model, GivesRelationPaths)
        with locked(model):
            supports = model.support_relations(history, pair, best, paths)
        evidence = scaled_evidence(supports, best, scores, paths, model.num_relations)
        naming = Naming(names, history, self.kept, selection.facts, undirected=self.undirected)
        answers = [
            naming.explained(answer, *its_evidence, (int(pair[SUBJECT]), relation, int(pair[PAIR_OBJECT])))
            for answer, relation, its_evidence in zip(answers, best.tolist(), evidence, strict=True)
        ]
        return replace(forecast, answers=answers)


def ask(
    model: Forecaster,
    history: History,
    query: Ints,
    top: int,
    paths: int | None = None,
    scorer: Scorer | None = None,
) -> Forecast:
    """The `top` answers to `(subject, relation, step)`, each with its likeliest `paths` if that is given."""
    return Answerer(model, history, scorer=scorer).entities(query, Selection.of(top, paths))
