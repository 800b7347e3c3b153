"""Fitting the temperatures that turn raw scores into probabilities."""

import math

import numpy as np
import torch

from tkgrl.core.arrays import Floats, Ints, distinct_queries
from tkgrl.evaluation.batches import scored_batches
from tkgrl.graph.history import History
from tkgrl.interfaces.training import Scorer
from tkgrl.nn.indexing import take, values
from tkgrl.nn.transfers import tensor_form, to_device

_CELLS = 16_000_000
_LOG_RANGE = math.log(1e6)
_HALVINGS = 16
# A relation's factor lies from 1/32 to 32. The prior on its log is normal, with one of these spreads.
_LOG_FACTORS = np.linspace(-5, 5, 31) * math.log(2)
_SPREADS = (0.01, 0.125, 0.25, 0.5, 1.0, 2.0)


def fit_temperature(scorer: Scorer, history: History, asked: Ints) -> float:
    """The temperature under which an evenly spaced sample of the facts `asked` [Q, 4] is likeliest."""
    _, scores, of_answers = _scored_sample(scorer, history, asked)
    finite = scores.nan_to_num(neginf=0)
    if not finite.any():
        return 1.0
    # The likelihood is concave in 1 / temperature, and peaks where the expected score is the answers' own.
    observed, low, high = of_answers.sum(), -_LOG_RANGE, _LOG_RANGE
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        expected = (scores / math.exp(middle)).softmax(dim=1).mul_(finite).sum()
        low, high = (middle, high) if expected > observed else (low, middle)
    return math.exp((low + high) / 2)


def fit_relation_temperatures(scorer: Scorer, history: History, asked: Ints, temperature: float) -> Floats:
    """[2 * relations]: the factor on `temperature` for each relation and inverse, from the facts `asked`.

    A model can be sure and right about one relation, and just as sure and wrong about another. Each factor is
    drawn towards 1 by a prior whose spread is the likeliest for all relations together (empirical Bayes). So
    it stays near 1 for a relation with few facts, and for all of them if one temperature is enough.
    """
    relations, scores, of_answers = _scored_sample(scorer, history, asked)
    log_likelihoods = torch.zeros(2 * history.num_relations, len(_LOG_FACTORS), dtype=torch.float64)
    for column, tried in enumerate(temperature * np.exp(_LOG_FACTORS)):
        of_facts = values(of_answers / tried - (scores / tried).logsumexp(dim=1))
        log_likelihoods[:, column] = torch.from_numpy(np.bincount(relations, of_facts, len(log_likelihoods)))
    grid = torch.from_numpy(_LOG_FACTORS)
    joints = (log_likelihoods + (-0.5 * (grid / spread) ** 2).log_softmax(dim=0) for spread in _SPREADS)
    likeliest = max(joints, key=lambda joint: joint.logsumexp(dim=1).sum().item())
    return (likeliest.softmax(dim=1) @ grid).exp().numpy()


def _scored_sample(scorer: Scorer, history: History, asked: Ints) -> tuple[Ints, torch.Tensor, torch.Tensor]:
    """Of Q evenly spaced facts: the relations [Q], the scores [Q, entities] less their top, and the answers'.

    Answers scored minus infinity are left out, since no temperature helps them.
    """
    asked = asked[:: math.ceil(len(asked) * history.num_entities / _CELLS)]
    queries, rows = distinct_queries(asked[:, [0, 1, 3]])
    batches = [batch for _, batch in scored_batches(tensor_form(scorer), history, queries)]
    tensors = [batch if torch.is_tensor(batch) else torch.from_numpy(batch.copy()) for batch in batches]
    scores = take(torch.cat(tensors), rows)
    answers = to_device(asked[:, 2:3].copy(), scores.device)
    possible = scores.gather(1, answers)[:, 0] > -math.inf
    scores, answers = scores[possible], answers[possible]
    scores = scores.sub_(scores.amax(dim=1, keepdim=True)).float()
    return asked[values(possible), 1], scores, scores.gather(1, answers)[:, 0]
