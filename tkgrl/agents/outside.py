"""A policy that was trained on the Gymnasium environment, made fit for our beam search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tkgrl.agents.beam import beam_search, search_parts
from tkgrl.core.arrays import Floats, Ints
from tkgrl.core.errors import UserError, quoted
from tkgrl.envs.observations import Observation, action_masks, last_hops, observed
from tkgrl.envs.walk import Actions, Walker, WalkRules, Walks
from tkgrl.graph.history import History

# From a batch of observations to logits [batch, actions], as an array or a tensor. Masked ones are ignored.
ObservationPolicy = Callable[[Observation], Any]


class _PolicyOnObservations:
    """A `Policy` for one batch of queries. It keeps the paths that the environment would have kept."""

    def __init__(self, policy: ObservationPolicy, queries: Ints, rules: WalkRules) -> None:
        self._policy, self._queries, self._slots = policy, queries, rules.most_actions
        self._paths = np.zeros((len(queries), rules.hops, 3), dtype=np.int64)

    def __call__(self, walks: Walks, actions: Actions) -> torch.Tensor:
        if hop := walks.hop[0]:
            self._paths = self._paths[walks.parent]
            self._paths[:, hop - 1] = last_hops(walks)
        legal = torch.from_numpy(action_masks(actions, self._slots))
        given = self._policy(observed(self._queries[walks.query], walks, self._paths, actions, self._slots))
        try:
            logits = torch.as_tensor(given, dtype=torch.float32, device="cpu")
        except (TypeError, ValueError):
            raise UserError(f"The policy must return an array of logits, not {quoted(given)}.") from None
        if logits.shape != legal.shape:
            raise UserError(
                f"The policy must return logits of shape {list(legal.shape)}, not {list(logits.shape)}."
            )
        return logits.masked_fill(~legal, -np.inf).log_softmax(dim=1)[legal]


@dataclass(frozen=True)
class BeamScorer:
    """Scores an entity by the summed probability of the beam's walks that end on it."""

    policy: ObservationPolicy
    rules: WalkRules
    width: int

    @torch.no_grad()
    def __call__(self, history: History, queries: Ints) -> Floats:
        beams = (
            beam_search(
                _PolicyOnObservations(self.policy, part, self.rules),
                Walker(history, self.rules),
                part,
                self.width,
            )
            for part in search_parts(queries, self.rules, self.width)
        )
        return np.concatenate([beam.entity_weights("sum") for beam in beams])
