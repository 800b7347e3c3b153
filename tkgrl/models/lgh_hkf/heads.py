"""Time-ConvTransE and Time-ConvTransR: a local and a global decoder, and their mixture."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, layer_norm

from tkgrl.core.arrays import Ints
from tkgrl.graph.history import Counts
from tkgrl.models.evolving.decoder import Decoder
from tkgrl.models.lgh_hkf.config import LGHConfig
from tkgrl.nn.indexing import group_logsumexp, take
from tkgrl.nn.transfers import like, to_device

_NO_CHANCE = -1e4  # A log-probability. Minus infinity would make gradients NaN.


class TimeVectors(nn.Module):
    """One vector that grows with the step, and one that turns with it."""

    def __init__(self, config: LGHConfig) -> None:
        super().__init__()
        self._steady = config.steady_time
        self.rates, self.phases = (nn.Parameter(torch.randn(2, config.width)) for _ in range(2))

    def forward(self, step: int) -> tuple[torch.Tensor, ...]:
        growing, turning = step * self.rates + self.phases
        vectors = torch.stack([growing, turning.sin()])
        # A training batch has one step, so its batch norm does this. The running statistics do not.
        return (layer_norm(vectors, vectors.shape[1:]) if self._steady else vectors).unbind()


class HeadInputs(NamedTuple):
    """What both decoders of a head read."""

    states: tuple[torch.Tensor, ...]  # Two for each query, and the time vectors.
    candidates: torch.Tensor
    seen: Counts  # Of each query's earlier answers, as rows of `candidates`.


class Head(nn.Module):
    """A distribution over `size` candidates."""

    def __init__(self, config: LGHConfig, share: float, size: int) -> None:
        super().__init__()
        self._config, self._share, self._size = config, share, size
        self.local, self.historical = Decoder(config, inputs=4), Decoder(config, inputs=4)
        self.log_frequency_factor = nn.Parameter(torch.zeros(()))

    @property
    def frequency(self) -> torch.Tensor | float:
        """k"""
        return self._config.frequency * (
            self.log_frequency_factor.exp() if self._config.learn_frequency else 1
        )

    def forward(self, question: HeadInputs) -> torch.Tensor:
        """Log-probabilities [queries, candidates], where `question` has every candidate."""
        local = (self.local(*question.states) @ question.candidates.T).log_softmax(dim=1)
        listed, rest = self._global(question)
        historical = rest[:, None].repeat(1, self._size)
        historical[question.seen.rows, question.seen.ids] = listed
        return self._mixed(historical, local, question.seen)

    def loss(
        self, question: HeadInputs, answers: Ints, log_weights: torch.Tensor | float = 0.0
    ) -> torch.Tensor:
        """The mean of -log p. `log_weights` says how many candidates each stands for."""
        logits = self.local(*question.states) @ question.candidates.T + log_weights
        local = -cross_entropy(logits, to_device(answers, logits.device), reduction="none")
        (listed, rest), seen = self._global(question), question.seen
        places, own = np.arange(len(answers)), np.flatnonzero(seen.ids == answers[seen.rows])
        places[seen.rows[own]] = len(answers) + own
        return -self._mixed(take(torch.cat([rest, listed]), places)[:, None], local[:, None], seen).mean()

    def _global(self, question: HeadInputs) -> tuple[torch.Tensor, torch.Tensor]:
        """The global log-probability of each earlier answer, and for each query that of any other."""
        query_vectors, (rows, ids, counts) = self.historical(*question.states), question.seen
        logits = torch.linalg.vecdot(take(query_vectors, rows), take(question.candidates, ids))
        logits = logits + self.frequency * like(logits, counts)
        # The mask multiplies the logits, so each other candidate adds exp(0) to the total.
        other = _NO_CHANCE if self._config.hard_mask else 0.0
        others = like(logits, self._size - np.bincount(rows, minlength=len(query_vectors)))
        groups = np.concatenate([rows, np.arange(len(query_vectors))])
        totals = group_logsumexp(torch.cat([logits, others.log() + other]), groups, len(query_vectors))
        return logits - take(totals, rows), other - totals

    def _mixed(self, historical: torch.Tensor, local: torch.Tensor, seen: Counts) -> torch.Tensor:
        if self._config.hard_mask:
            empty = to_device(np.bincount(seen.rows, minlength=len(local)) == 0, local.device)
            historical = torch.where(empty[:, None], local, historical)
        return torch.logaddexp(historical + math.log(self._share), local + math.log(1 - self._share))
