"""Fitting the temperature that turns raw scores into probabilities."""

import math

import torch

from tkgrl.core.arrays import Ints, distinct_queries
from tkgrl.evaluation.batches import scored_batches
from tkgrl.graph.history import History
from tkgrl.interfaces.training import Scorer
from tkgrl.nn.indexing import take
from tkgrl.nn.transfers import tensor_form, to_device

_CELLS = 16_000_000
_LOG_RANGE = math.log(1e6)
_HALVINGS = 16


def fit_temperature(scorer: Scorer, history: History, asked: Ints) -> float:
    """The temperature under which an evenly spaced sample of the facts `asked` [Q, 4] is likeliest.

    Answers scored minus infinity are left out, since no temperature helps them.
    """
    asked = asked[:: math.ceil(len(asked) * history.num_entities / _CELLS)]
    queries, rows = distinct_queries(asked[:, [0, 1, 3]])
    batches = [own for _, own in scored_batches(tensor_form(scorer), history, queries)]
    scores = take(
        torch.cat([own if torch.is_tensor(own) else torch.from_numpy(own.copy()) for own in batches]), rows
    )
    answers = to_device(asked[:, 2:3].copy(), scores.device)
    possible = scores.gather(1, answers)[:, 0] > -math.inf
    scores, answers = scores[possible], answers[possible]
    scores = scores.sub_(scores.amax(dim=1, keepdim=True)).float()
    finite = scores.nan_to_num(neginf=0)
    if not finite.any():
        return 1.0
    # The likelihood is concave in 1 / temperature, and peaks where the expected score is the answers' own.
    own, low, high = finite.gather(1, answers).sum(), -_LOG_RANGE, _LOG_RANGE
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        expected = (scores / math.exp(middle)).softmax(dim=1).mul_(finite).sum()
        low, high = (middle, high) if expected > own else (low, middle)
    return math.exp((low + high) / 2)
