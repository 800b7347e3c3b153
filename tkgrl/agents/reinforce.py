"""REINFORCE over the walk core. Walks that have made the same choices are computed once."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from tkgrl._kernels.walks import actions_reaching, draw_actions
from tkgrl.agents.policy import Policy
from tkgrl.core.arrays import Floats, Ints
from tkgrl.envs.rewards import Reward
from tkgrl.envs.walk import Actions, Walker, Walks
from tkgrl.interfaces.training import Update
from tkgrl.nn.indexing import take, values

Objective = Literal["log-reward", "reward"]

_NEGLIGIBLE_BONUS = 1e-8


@dataclass(frozen=True)
class Reinforce:
    """An estimator of the policy gradient.

    `reward` maximises the expected reward: discounted returns are standardised over the batch.
    `log-reward` maximises its log for each query: a walk's baseline is the mean of its query's other walks,
    and the last hop is averaged over exactly instead of sampled. `floor` is added under the log, so that a
    query that earns nothing has a finite loss. If `guided`, the hop before the last is sampled only among
    actions from which the answer may be in reach, and weighted so that the estimate keeps its mean.
    """

    walker: Walker
    reward: Reward
    objective: Objective = "log-reward"
    rollouts: int = 64
    discount: float = 0.95
    guided: bool = False
    floor: float = 1e-3

    @property
    def _guides(self) -> bool:
        return self.guided and self.objective == "log-reward" and not self.reward.pays_misses

    def update(self, policy: Policy, facts: Ints, rng: np.random.Generator, bonus: float = 0.0) -> Update:
        """The loss for finding the objects of `facts` [B, 4], with an entropy bonus of weight `bonus`."""
        walker, hops = self.walker, self.walker.rules.hops
        walks, counts = walker.start(facts[:, [0, 1, 3]]), np.full(len(facts), float(self.rollouts))
        levels: list[_Level] = []
        for hop in range(hops - 1):
            if self._guides and hop == hops - 2:
                levels.append(self._sample_towards(facts[walks.query, 2], policy, walks, counts, rng))
            else:
                levels.append(self._sample(policy, walks, walker.actions(walks), counts, rng))
            walks, counts = levels[-1].walks, levels[-1].counts

        actions = walker.actions(walks)
        hits = actions_reaching(actions.offsets, actions.entity, facts[walks.query, 2])
        hopeful = np.unique(np.searchsorted(actions.offsets, hits, side="right") - 1)
        in_reach = len(np.unique(walks.query[hopeful])) / len(facts)
        rows = np.arange(len(counts))
        if not self.reward.pays_misses and bonus < _NEGLIGIBLE_BONUS:
            # Elsewhere the reward is 0 whatever the last hop does, so its expected gradient is 0 too.
            rows = hopeful
            walks, counts = walks.take(rows), counts[rows]
            actions = walker.actions(walks)
        if self.objective == "reward":
            last = self._sample(policy, walks, actions, counts, rng)
        else:
            last = self._average(policy, walks, actions, counts, facts)
        levels.append(last)

        rewards = self.reward(facts[last.walks.query], last.walks.entity, last.walks.gap, rng)
        earned: list[Floats] = [last.counts * rewards]  # By the walks through each node of each level.
        parents: Ints = rows[last.walks.parent]
        for level in levels[-2::-1]:
            earned.insert(0, np.bincount(parents, earned[0], minlength=len(level.counts)).astype(float))
            parents = level.walks.parent
        mean = np.bincount(last.walks.query, earned[-1], minlength=len(facts)) / self.rollouts

        if self.objective == "reward":
            mean_square = float(earned[-1] @ rewards) / (len(facts) * self.rollouts)
            weights = self._standardised(levels, earned, mean, mean_square)
        else:
            weights = self._relative(levels, earned, mean)
        taken = torch.cat([take(level.log_policy, level.chosen) for level in levels])
        loss = -taken @ torch.as_tensor(np.concatenate(weights)).to(taken) / len(facts)
        if bonus >= _NEGLIGIBLE_BONUS:
            entropy = torch.stack([level.entropy() for level in levels]).sum()
            loss = loss - bonus * entropy / (len(facts) * self.rollouts * hops)
        with torch.no_grad():
            first_entropy = levels[0].entropy().item() / max(levels[0].walkers.sum(), 1)
        figures = {
            "reward": float(mean.mean()),
            "log_reward": float(np.log(mean + self.floor).mean()),
            "entropy": first_entropy,
            "answer_in_reach": in_reach,
        }
        return Update(loss, len(facts), figures)

    def _sample(
        self, policy: Policy, walks: Walks, actions: Actions, counts: Floats, rng: np.random.Generator
    ) -> "_Level":
        log_policy = policy(walks, actions)
        chosen, shares = draw_actions(
            actions.offsets, values(log_policy.exp()), counts, rng.random(len(counts))
        )
        ends = self.walker.step(walks, actions, chosen)
        return _Level(log_policy, actions.offsets, counts, chosen, shares, ends)

    def _sample_towards(
        self, answers: Ints, policy: Policy, walks: Walks, counts: Floats, rng: np.random.Generator
    ) -> "_Level":
        """Sample among the actions that lead to the answer or one of its partners: no other can earn."""
        actions = self.walker.actions(walks)
        log_policy = policy(walks, actions)
        near = self.walker.history.are_partners(answers, walks.now, actions)
        near[actions_reaching(actions.offsets, actions.entity, answers)] = True
        chances = values(log_policy.exp()) * near + np.float32(1e-30)  # A state may have no such action.
        mass = np.add.reduceat(chances, actions.offsets[:-1])
        chances /= np.repeat(mass, np.diff(actions.offsets))
        chosen, shares = draw_actions(actions.offsets, chances, counts, rng.random(len(counts)))
        chosen, shares = chosen[near[chosen]], shares[near[chosen]]
        ends = self.walker.step(walks, actions, chosen)
        shares *= mass[ends.parent]
        return _Level(log_policy, actions.offsets, counts, chosen, shares, ends)

    def _average(
        self, policy: Policy, walks: Walks, actions: Actions, counts: Floats, facts: Ints
    ) -> "_Level":
        """Send each action that could earn something its expected share of the walks."""
        log_policy = policy(walks, actions)
        if self.reward.pays_misses:
            chosen: Ints = np.arange(len(log_policy))
        else:
            chosen = actions_reaching(actions.offsets, actions.entity, facts[walks.query, 2])
        ends = self.walker.step(walks, actions, chosen)
        shares = counts[ends.parent] * np.exp(values(log_policy)[chosen])
        return _Level(log_policy, actions.offsets, counts, chosen, shares, ends)

    def _standardised(
        self, levels: list["_Level"], earned: list[Floats], mean: Floats, mean_square: float
    ) -> list[Floats]:
        discounts = self.discount ** np.arange(len(levels))[::-1]
        centre = discounts.mean() * mean.mean()
        spread = np.sqrt(max((discounts**2).mean() * mean_square - centre**2, 0)) + 1e-6
        return [
            (discount * total - level.counts * centre) / (spread * self.rollouts * len(levels))
            for level, total, discount in zip(levels, earned, discounts, strict=True)
        ]

    def _relative(self, levels: list["_Level"], earned: list[Floats], mean: Floats) -> list[Floats]:
        scale = 1 / (mean + self.floor)
        # An exact average needs no baseline. Nor may a guided hop have one: it leaves out actions.
        with_baseline = len(levels) - 1 - self._guides
        return [
            (total - level.counts * mean[level.walks.query]) * scale[level.walks.query] / (self.rollouts - 1)
            if hop < with_baseline
            else total * scale[level.walks.query] / self.rollouts
            for hop, (level, total) in enumerate(zip(levels, earned, strict=True))
        ]


@dataclass(frozen=True)
class _Level:
    """One hop of a batch: `walkers` stood at each state, and `counts` of them took each `chosen` action."""

    log_policy: torch.Tensor
    offsets: Ints
    walkers: Floats
    chosen: Ints
    counts: Floats
    walks: Walks

    def entropy(self) -> torch.Tensor:
        """The policy's entropy, summed over the walkers."""
        weights = torch.as_tensor(np.repeat(self.walkers.astype(np.float32), np.diff(self.offsets)))
        return -(self.log_policy.exp() * self.log_policy) @ weights.to(self.log_policy.device)
