"""The expected reward as REINFORCE estimates it, from sampled walks."""

import numpy as np
import torch

from tkgrl.agents.pathsum.policy import Choices
from tkgrl.core.arrays import Floats, Ints
from tkgrl.nn.indexing import take, values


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

    running = np.append(0, values(policy).cumsum(dtype=float))
    bounds = running[np.searchsorted(owner[order], np.arange(len(queries) + 1))]
    points = rng.uniform(bounds[:-1], bounds[1:], (rollouts, len(queries)))
    taken = np.searchsorted(running, points, side="right") - 1
    # The last hop has no weights, so all that matters of its draw is whether it hits.
    rewards = torch.as_tensor(rng.random(taken.shape) < chances[taken]).to(policy)
    if credit is not None:
        rewards += torch.from_numpy(np.concatenate(credit, axis=None)[order][taken]).to(policy)
    log_policy = take(policy, taken.ravel()).log().view(taken.shape)
    surrogate = ((rewards - rewards.mean(dim=0)) * log_policy).sum(dim=0) / (rollouts - 1)
    return rewards.mean(dim=0) + (surrogate - surrogate.detach())
