"""Play the Gymnasium environment on the synthetic demo: at random, and by a rule of thumb."""

from collections.abc import Callable

import gymnasium
import numpy as np

from tkgrl.extend import Ints, Observation

HOPS, ENVIRONMENTS = 2, 1024
rng = np.random.default_rng(0)


def at_random(observation: Observation) -> Ints:
    """Legal actions come first, so any number below their count will do."""
    return rng.integers(observation["mask"].sum(axis=1))


def repeat_the_past(observation: Observation) -> Ints:
    """Cross the latest fact that has the relation asked, then stay: on later hops that is action 0."""
    same = (observation["actions"][:, :, 0] == observation["query"][:, 1:2]) & (observation["mask"] == 1)
    return np.where(observation["hop"][:, 0] == 0, same.argmax(axis=1), 0)


def success_rate(policy: Callable[[Observation], Ints]) -> float:
    envs = gymnasium.make_vec("tkgrl:tkgrl/TemporalWalk-v1", ENVIRONMENTS, split="valid", hops=HOPS)
    observation, _ = envs.reset(seed=0)
    for _ in range(HOPS):
        observation, rewards, *_ = envs.step(policy(observation))
    return float(np.mean(rewards))


if __name__ == "__main__":
    for policy in (at_random, repeat_the_past):
        print(f"{policy.__name__}: {success_rate(policy):.1%} of walks end on the answer")
