"""Fitting the temperatures that turn raw scores into probabilities."""

import math

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, Ints, distinct_queries
from tkgrl._utils.tensors import Scores, as_numpy, take, to_device
from tkgrl.data.columns import (
    OBJECT,
    RELATION,
    queries_of,
)
from tkgrl.data.graph.history import History
from tkgrl.evaluation.batches import scored_batches
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.spanning import spanning_like
from tkgrl.interfaces.training import Scorer

_CELLS = 16_000_000
_LOG_RANGE = math.log(1e6)
_HALVINGS = 16
# A relation's factor lies from 1/32 to 32. The prior on its log is normal, with one of these spreads.
_LOG_FACTORS = np.linspace(-5, 5, 31) * math.log(2)
_SPREADS = (0.01, 0.125, 0.25, 0.5, 1.0, 2.0)


def calibrating(model: Forecaster, scorer: Scorer) -> Scorer:
    """The log-probabilities that the temperatures of `model` make of its raw `scorer`."""

    def calibrated(history: History, queries: Ints) -> Scores:
        return model.calibrated_by_relation(scorer(history, queries), queries[:, RELATION])

    return spanning_like(scorer, calibrated)


def fit_temperatures(scorer: Scorer, history: History, facts: Ints) -> tuple[float, Floats]:
    """One for all queries, and a factor on it [2 * relations], that suit the facts `facts` [Q, 4]."""
    relations, scores, of_answers = _scored_sample(scorer, history, facts)
    of_answers = _with_one_miss(scores, of_answers)
    temperature = _likeliest_temperature(scores, of_answers)
    sums = np.zeros((2 * history.num_relations, len(_LOG_FACTORS)))
    for column, tried in enumerate(temperature * np.exp(_LOG_FACTORS)):
        log_likelihoods = as_numpy(of_answers / tried - (scores / tried).logsumexp(dim=1))
        sums[:, column] = np.bincount(relations, log_likelihoods, len(sums))
    return temperature, _relation_factors(torch.from_numpy(sums))


def fit_one_temperature(scorer: Scorer, history: History, facts: Ints) -> float:
    """The likeliest for all relations together, as in runs of formats 1 and 2."""
    return _likeliest_temperature(*_scored_sample(scorer, history, facts)[1:])


def _with_one_miss(scores: torch.Tensor, of_answers: torch.Tensor) -> torch.Tensor:
    """The answers' scores, as if the sample's closest call had come once more and been lost.

    A few facts that are all forecast rightly would otherwise be likeliest under certainty.
    """
    below_top = scores[scores.isfinite() & (scores < 0)]
    if not len(below_top):
        return of_answers
    return of_answers.lerp(below_top.max(), 1 / (len(scores) + 1))


def _likeliest_temperature(scores: torch.Tensor, of_answers: torch.Tensor) -> float:
    finite = scores.nan_to_num(neginf=0)
    if not finite.any():
        return 1.0
    # The likelihood is concave in 1 / temperature, and peaks where the expected score is the answers' own.
    observed = of_answers.sum()
    low = -_LOG_RANGE
    high = _LOG_RANGE
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        expected = (scores / math.exp(middle)).softmax(dim=1).mul_(finite).sum()
        low, high = (middle, high) if expected > observed else (low, middle)
    return math.exp((low + high) / 2)


def _relation_factors(log_likelihoods: torch.Tensor) -> Floats:
    """Each relation's factor on the temperature, from the `log_likelihoods` [relations, factors tried].

    A model can be sure and right about one relation, and just as sure and wrong about another. Each factor is
    drawn towards 1 by a prior whose spread is the likeliest for all relations together (empirical Bayes). So
    it stays near 1 for a relation with few facts, and for all of them if one temperature is enough.
    """
    grid = torch.from_numpy(_LOG_FACTORS)
    joints = (log_likelihoods + (-0.5 * (grid / spread) ** 2).log_softmax(dim=0) for spread in _SPREADS)
    likeliest = max(joints, key=lambda joint: joint.logsumexp(dim=1).sum().item())
    return (likeliest.softmax(dim=1) @ grid).exp().numpy()


def _scored_sample(scorer: Scorer, history: History, facts: Ints) -> tuple[Ints, torch.Tensor, torch.Tensor]:
    """Of Q evenly spaced facts: the relations [Q], the scores [Q, entities] less their top, and the answers'.

    Answers scored minus infinity are left out, since no temperature helps them.
    """
    facts = facts[:: math.ceil(len(facts) * history.num_entities / _CELLS)]
    queries, rows = distinct_queries(queries_of(facts))
    batches = [batch for _, batch in scored_batches(scorer, history, queries)]
    tensors = [batch if torch.is_tensor(batch) else torch.from_numpy(batch.copy()) for batch in batches]
    scores = take(torch.cat(tensors), rows)
    answers = to_device(facts[:, [OBJECT]], scores.device)
    possible = scores.gather(1, answers)[:, 0] > -math.inf
    scores, answers = scores[possible], answers[possible]
    scores = scores.sub_(scores.amax(dim=1, keepdim=True)).float()
    return facts[as_numpy(possible), RELATION], scores, scores.gather(1, answers)[:, 0]
