"""The training episodes of one epoch, in the two forms in which an algorithm can walk them."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from gymnasium.vector import VectorEnv

from tkgrl._utils.arrays import Ints
from tkgrl._utils.distributed import process_group
from tkgrl.algorithms.merged_walks import MergedWalks
from tkgrl.algorithms.policy import Actor, Policy
from tkgrl.data.columns import queries_of
from tkgrl.envs.rewards import PathRewards, Reward
from tkgrl.envs.training_env import Wrapper, training_environment
from tkgrl.envs.walk import Walker
from tkgrl.interfaces.forecaster import Names
from tkgrl.interfaces.training import Update

_DETAIL_EVERY = 16  # Updates. Charting each hop of merged walks takes a pass of its own.


def queries_at_once(queries: int, batch_size: int) -> int:
    """How many of an epoch's `queries` one process walks in the environment together. Batches are even."""
    batches = math.ceil(queries / batch_size)
    return math.ceil(queries / batches / process_group().size)


@dataclass(frozen=True)
class TrainingEpisodes:
    """Each training query, to be walked `rollouts` times.

    Attributes:
        facts: [queries, 4]: each query with its answer.
        order: The rows of `facts`, shuffled.
        batch_size: The most queries in an update.
        rollouts: The walks of each query.
        names: What the ids stand for.
        training_facts: All that the environment holds, so that no wrapper or algorithm can reach any others.
        walker: The history and the rules of a walk.
        reward: What a walk is paid.
        wrappers: Those around the environment, innermost first.
        padded: Whether observations must be those that the observation space describes, and not ragged.
        actor: The policy over observations.
        policy_for: The same policy over the walk core, for some queries.
        rng: For all random draws.
    """

    facts: Ints
    order: Ints
    batch_size: int
    rollouts: int
    names: Names
    training_facts: Ints
    walker: Walker
    reward: PathRewards
    wrappers: list[Wrapper]
    padded: bool
    actor: Actor
    policy_for: Callable[[Ints], Policy]
    rng: np.random.Generator

    @property
    def queries_at_once(self) -> int:
        return queries_at_once(len(self.order), self.batch_size)

    @property
    def needs_environment(self) -> bool:
        """Merged walks are paid only at their end, and no wrapper sees them."""
        return bool(self.wrappers or self.reward.for_paths)

    @property
    def _batches(self) -> int:
        return math.ceil(len(self.order) / self.batch_size)

    @contextmanager
    def environment(self) -> Iterator[tuple[VectorEnv, list[Ints]]]:
        """The environment, and each batch's rows. Each epoch has a new one, so that a resume is exact."""
        group, size = process_group(), self.queries_at_once
        # There is one number of environments, so the epoch's first few queries fill up its last batch.
        table = np.resize(self.order, (self._batches, size * group.size))
        batches = [np.repeat(group.shard(rows), self.rollouts) for rows in table]
        envs = training_environment(
            size * self.rollouts,
            self.names,
            self.training_facts,
            self.walker,
            self.wrappers,
            asked=self.facts,
            reward=self.reward,
            padded=self.padded,
        )
        try:
            envs.reset(seed=int(self.rng.integers(2**63)))
            yield envs, batches
        finally:
            envs.close()

    def merged(self, update_for: Callable[[MergedWalks, Reward], Update]) -> Iterator[Update]:
        """The update for each batch's merged walks, which have yet to take their first hop."""
        for number, rows in enumerate(np.array_split(self.order, self._batches)):
            batch = self.facts[process_group().shard(rows)]
            if not len(batch):
                yield Update(None, 0)
                continue
            policy = self.policy_for(queries_of(batch))
            in_detail = number % _DETAIL_EVERY == 0
            walks = MergedWalks(policy, self.walker, batch, self.rollouts, self.rng, in_detail)
            yield update_for(walks, self.reward.at_end)
