"""The expected reward as REINFORCE estimates it, from sampled walks."""

import numpy as np
import torch

from tkgrl._kernels.on_device import items_at
from tkgrl.agents.pathsum.choices import Choices
from tkgrl.core.arrays import Floats, Ints
from tkgrl.nn.indexing import take
from tkgrl.nn.transfers import like


def sampled_reward(
    choices: Choices,
    answers: Ints,
    rollouts: int,
    rng: np.random.Generator,
    credit: list[Floats] | None = None,
) -> torch.Tensor:
    """[Q]: the share of each query's walks that end on its answer, plus the mean `credit` of their actions.

    Its gradient is REINFORCE's, with the mean of the query's other walks as a walk's baseline. So both have
    the exact ones as their means.
    """
    queries = np.arange(len(answers))
    owner = np.concatenate([np.repeat(actions.query, actions.policy.shape[1]) for actions in choices.actions])
    order = np.argsort(owner, kind="stable")
    policy = take(torch.cat([actions.policy.flatten() for actions in choices.actions]), order)
    chances = np.concatenate([actions.chances(answers).ravel() for actions in choices.actions])[order]

    offsets, shape = np.searchsorted(owner[order], np.arange(len(queries) + 1)), (rollouts, len(queries))
    taken = items_at(offsets, policy, np.tile(queries, rollouts), rng.random(shape).ravel()).reshape(shape)
    # The last hop has no weights, so all that matters of its draw is whether it hits.
    rewards = like(policy, rng.random(taken.shape) < chances[taken])
    if credit is not None:
        rewards += like(policy, np.concatenate(credit, axis=None)[order][taken])
    log_policy = take(policy, taken.ravel()).log().view(taken.shape)
    surrogate = ((rewards - rewards.mean(dim=0)) * log_policy).sum(dim=0) / (rollouts - 1)
    return rewards.mean(dim=0) + (surrogate - surrogate.detach())
