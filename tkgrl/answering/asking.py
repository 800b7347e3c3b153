"""Putting one query to a forecaster, and naming what comes back."""

import math
from typing import Any

import numpy as np
import torch

from tkgrl.answering.forecast import Forecast
from tkgrl.core import limits
from tkgrl.core.arrays import Ints
from tkgrl.data.kept import KeptCells
from tkgrl.evidence.naming import Naming
from tkgrl.evidence.records import Answer, Query
from tkgrl.evidence.support import check_gives, evidence_of, scaled_evidence
from tkgrl.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster, locked
from tkgrl.interfaces.paths import GivesClues, GivesRelationPaths
from tkgrl.interfaces.training import Scorer


@torch.no_grad()
def ask(
    model: Forecaster,
    history: History,
    query: Ints,
    top: int,
    paths: int | None = None,
    scorer: Scorer | None = None,
    kept: KeptCells | None = None,
    example: Ints | None = None,
) -> Forecast:
    """The `top` answers to `(subject, relation, step)`, each with its likeliest `paths` if that is given.

    Entities that the model rules out are not answers, so there may be fewer. `scorer` gives the
    log-probabilities, if the task is not the forecast of entities. Facts are given with their `kept` cells.
    Where `scorer` knows the relation by an `example`, the paths do too.
    """
    limits.check_count("top", top, 1, limits.TOP)
    if paths is not None:
        limits.check_count("paths", paths, 1, limits.PATHS)
    names, history = model.names, history.until(query[2])
    naming = Naming(names, kept)
    scores = (scorer or model.log_probabilities)(history, query[None])[0]
    best = np.argsort(-scores, kind="stable")[:top]
    best = best[scores[best] > -np.inf]
    answers = [Answer(names.entities[entity], math.exp(scores[entity])) for entity in best]
    if paths is not None:
        supports = evidence_of(model, history, query, best, scores, paths, example)
        answers = [naming.explained(answer, *own) for answer, own in zip(answers, supports, strict=True)]
    with locked(model):
        graphs = model.clues(history, query) if paths is not None and isinstance(model, GivesClues) else None
    clues = None if graphs is None else list(map(naming.clue, graphs))

    given, inverse = names.entities[query[0]], query[1] >= len(names.relations)
    relation, time = names.relations[query[1] % len(names.relations)], names.timeline.label(query[2])
    return Forecast(
        Query(None if inverse else given, relation, given if inverse else None, time), answers, clues
    )


def ask_relation(
    model: Any,
    history: History,
    pair: Ints,
    top: int,
    paths: int | None = None,
    kept: KeptCells | None = None,
) -> Forecast:
    """The `top` relations for `(subject, object, step)`, given that the subject acts towards the object."""
    limits.check_count("top", top, 1, limits.TOP)
    names, logits = model.names, model.checked_relation_score(history.until(pair[2]), pair[None])
    shares = torch.from_numpy(logits[0, : len(names.relations)]).double().softmax(dim=0).numpy()
    best = np.argsort(-shares, kind="stable")[:top]
    query = Query(names.entities[pair[0]], None, names.entities[pair[1]], names.timeline.label(pair[2]))
    answers = [Answer(None, float(shares[r]), relation=names.relations[r]) for r in best]
    if paths is not None:
        limits.check_count("paths", paths, 1, limits.PATHS)
        check_gives(model, GivesRelationPaths)
        with locked(model):
            supports = model.support_relations(history.until(pair[2]), pair, best, paths)
        evidence, naming = scaled_evidence(supports, best, np.log(shares), paths), Naming(names, kept)
        answers = [naming.explained(answer, *own) for answer, own in zip(answers, evidence, strict=True)]
    return Forecast(query, answers)
