"""What REINFORCE and beam search need from an agent."""

from typing import Protocol

import torch

from tkgrl.envs.walk import Actions, Walks


class Policy(Protocol):
    """An agent's choice of actions for one batch of queries.

    It is called once a hop, in order, and remembers what it needs of each walk:
    `walks.parent` gives rows of the walks in the call before.
    """

    def __call__(self, walks: Walks, actions: Actions) -> torch.Tensor:
        """The log-probability of each action among those of its walk."""
