"""How TITer and CluSTeR read features: a small network adds to the logit of each action.

    h     = relu(W asinh(x) + b)       for the action's features x
    bonus = <h, U[hop] + V[q]>         for the relation q that is asked

U and V start at zero, so the policy starts as it would without features.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import nn

from tkgrl._utils.arrays import Floats, Ints, owners
from tkgrl._utils.seeding import seeded
from tkgrl._utils.tensors import group_logsumexp, like, take
from tkgrl.agents.walking_config import WalkingConfig
from tkgrl.algorithms.policy import Policy
from tkgrl.envs.walk import Actions, Walks

_WIDTH = 8
_SPEED = 5  # Adam moves every weight alike, and these few have further to go than the agent's many.


class FeatureReader(nn.Module):
    def __init__(self, features: int, hops: int, num_relations: int, seed: int) -> None:
        super().__init__()
        with seeded(seed, 4):  # So that the agent's other weights start as they would without it.
            self.hidden = nn.Linear(features, _WIDTH)
        self.by_hop = nn.Parameter(torch.zeros(hops, _WIDTH))
        self.by_relation = nn.Parameter(torch.zeros(2 * num_relations, _WIDTH))

    @classmethod
    def of(cls, config: WalkingConfig, num_relations: int) -> Self | None:
        """The one that an agent with this `config` needs, if any."""
        return (
            cls(config.feature_count, config.rules.hops, num_relations, config.seed)
            if config.feature_count
            else None
        )

    def forward(
        self, log_policy: torch.Tensor, walks: Walks, offsets: Ints, features: Floats
    ) -> torch.Tensor:
        """`log_policy` with each action's bonus, normalised again. `features` is [actions, count]."""
        walk = owners(offsets)
        squashed = like(self.by_hop, np.arcsinh(features))  # Large numbers count by their log.
        hidden = self.hidden(squashed).relu_()
        weights = _SPEED * (take(self.by_hop, walks.hop) + take(self.by_relation, walks.asked))
        scores = log_policy + (hidden * take(weights, walk)).sum(dim=1)
        return scores - take(group_logsumexp(scores, walk, len(weights)), walk)


@dataclass(frozen=True)
class PolicyWithFeatures:
    """A `Policy` whose logits are those of `policy`, and what `reader` makes of each action's `features`."""

    policy: Policy
    reader: FeatureReader
    features: Callable[[Walks, Actions], Floats]

    def __call__(self, walks: Walks, actions: Actions) -> torch.Tensor:
        return self.reader(self.policy(walks, actions), walks, actions.offsets, self.features(walks, actions))
