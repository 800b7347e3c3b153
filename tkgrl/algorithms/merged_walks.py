"""Many walks of each query at once, on the walk core. Walks that have made the same choices are one row."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from tkgrl._kernels import on_device
from tkgrl._kernels.renumbering import compact
from tkgrl._kernels.walks import actions_reaching, draw_actions
from tkgrl._utils.arrays import Bools, Floats, Ints, owners
from tkgrl._utils.tensors import as_numpy, group_sums, like, ragged_sums, take, to_device
from tkgrl.algorithms.policy import Policy
from tkgrl.data.columns import OBJECT, queries_of
from tkgrl.envs.rewards import Reward, pays_misses
from tkgrl.envs.walk import Actions, Walker, Walks
from tkgrl.interfaces.training import Update

_NEGLIGIBLE_BONUS = 1e-8
_SOME_CHANCE = 1e-30  # Of each action, since a state may have none that is allowed.


@dataclass(frozen=True)
class Level:
    """One hop of a batch: `walkers` stood at each state, and `counts` of them took each `chosen` action."""

    log_policy: torch.Tensor
    actions: Actions
    walkers: Floats
    chosen: Ints
    counts: Floats
    walks: Walks  # One for each chosen action.

    def walkers_by_action(self) -> Floats:
        return np.repeat(self.walkers.astype(np.float32), np.diff(self.actions.offsets))

    def entropy(self) -> torch.Tensor:
        """The policy's entropy, summed over the walkers."""
        return -((self.log_policy.exp() * self.log_policy) @ like(self.log_policy, self.walkers_by_action()))

    def walkers_by_gap(self) -> tuple[Ints, Floats]:
        """Some gaps, and how many walkers the policy is expected to send over a fact of each."""
        gaps, rows = compact(self.actions.gap)
        expected = self.log_policy.exp() * like(self.log_policy, self.walkers_by_action())
        return gaps, as_numpy(group_sums(expected, rows, len(gaps)))


class Earnings(NamedTuple):
    rewards: Floats  # Of each row of the last level.
    through: list[Floats]  # For each level, the summed reward of the walks through each of its rows.
    mean: Floats  # Of each query's walks.


class MergedWalks:
    """`rollouts` walks that look for the object of each of `facts` [B, 4]. They are taken hop by hop.

    With `in_detail`, the update charts every hop, and not only the first.
    """

    def __init__(
        self,
        policy: Policy,
        walker: Walker,
        facts: Ints,
        rollouts: int,
        rng: np.random.Generator,
        in_detail: bool = False,
    ) -> None:
        self._policy, self._walker, self._facts, self._rng = policy, walker, facts, rng
        self.rollouts, self.hops, self._in_detail = rollouts, walker.rules.hops, in_detail
        self.levels: list[Level] = []
        self._stand_at(walker.start(queries_of(facts)), np.full(len(facts), float(rollouts)))
        self._kept: Ints | None = None  # The rows of the level before the last that went on.
        self._in_reach = 0.0

    def sample_hop(self) -> None:
        """Draw the next hop from the policy."""
        log_policy = self._policy(self._walks, self._actions)
        self._take(log_policy, *self._drawn(log_policy.detach().exp()))

    def sample_hop_towards_answers(self) -> None:
        """Draw the hop before the last only among the actions that lead to the answer or one of its partners.

        No other can end in a hit. The walkers are weighted so that an estimate keeps its mean.
        """
        actions, answers = self._actions, self._answers
        log_policy = self._policy(self._walks, actions)
        near = self._walker.history.are_partners(answers, self._walks.now, actions)
        near[self._hits()] = True
        chances, mass = _among(log_policy.detach().exp(), near, actions.offsets)
        chosen, counts = self._drawn(chances)
        chosen, counts = chosen[near[chosen]], counts[near[chosen]]
        self._take(log_policy, chosen, counts * mass[self._states_of(chosen)])

    def prepare_last_hop(self, reward: Reward, entropy_bonus: float) -> None:
        """Drop the walks that cannot end on their answer, unless a miss or their entropy earns something.

        Their reward is 0 whatever the last hop does, so their expected gradient is 0 too.
        """
        hopeful = np.unique(self._states_of(self._hits()))
        self._in_reach = len(np.unique(self._walks.query[hopeful])) / len(self._facts)
        if not pays_misses(reward) and entropy_bonus < _NEGLIGIBLE_BONUS:
            self._kept = hopeful
            self._stand_at(self._walks.take(hopeful), self._counts[hopeful])

    def average_hop(self, reward: Reward) -> None:
        """Send each last action that could earn something its expected share of the walkers."""
        log_policy = self._policy(self._walks, self._actions)
        chosen = np.arange(len(log_policy)) if pays_misses(reward) else self._hits()
        chances = np.exp(as_numpy(take(log_policy.detach(), chosen)))
        self._take(log_policy, chosen, self._counts[self._states_of(chosen)] * chances)

    def paid(self, reward: Reward) -> Earnings:
        """What the finished walks earn."""
        last, ends = self.levels[-1], self.levels[-1].walks
        rewards = reward(self._facts[ends.query], ends.entity, ends.gap, self._rng)
        through: list[Floats] = [last.counts * rewards]
        parents = ends.parent if self._kept is None else self._kept[ends.parent]
        for level in self.levels[-2::-1]:
            through.insert(0, np.bincount(parents, through[0], minlength=len(level.counts)).astype(float))
            parents = level.walks.parent
        mean = np.bincount(ends.query, through[-1], minlength=len(self._facts)) / self.rollouts
        return Earnings(rewards, through, mean)

    def update(self, weights: list[Floats], entropy_bonus: float, figures: dict[str, float]) -> Update:
        """The loss that raises the log-probability of each level's chosen actions by their `weights`."""
        levels, queries = self.levels, len(self._facts)
        steps = queries * self.rollouts * self.hops
        taken = torch.cat([take(level.log_policy, level.chosen) for level in levels])
        loss = -taken @ like(taken, np.concatenate(weights)) / queries
        entropies = []
        if entropy_bonus >= _NEGLIGIBLE_BONUS:
            entropies = [level.entropy() for level in levels]
            loss = loss - torch.stack(entropies).sum() * (entropy_bonus / steps)
        charted = figures | {"answer_in_reach": self._in_reach}
        histograms = {}
        with torch.no_grad():
            for hop, level in enumerate(levels if self._in_detail else levels[:1], 1):
                total = entropies[hop - 1] if entropies else level.entropy()
                entropy = total.item() / max(level.walkers.sum(), 1e-30)
                charted |= {"entropy": entropy} if hop == 1 else {}
                if self._in_detail:
                    charted[f"entropy_hop_{hop}"] = entropy
                    histograms[f"gaps_hop_{hop}"] = level.walkers_by_gap()
        return Update(loss, queries, charted, steps, histograms)

    @property
    def _answers(self) -> Ints:
        return self._facts[self._walks.query, OBJECT]

    def _hits(self) -> Ints:
        return actions_reaching(self._actions.offsets, self._actions.entity, self._answers)

    def _states_of(self, chosen: Ints) -> Ints:
        return np.searchsorted(self._actions.offsets, chosen, side="right") - 1

    def _drawn(self, chances: torch.Tensor) -> tuple[Ints, Floats]:
        offsets = self._actions.offsets
        uniforms = self._rng.random(len(self._counts))
        if chances.is_cpu:
            return draw_actions(offsets, as_numpy(chances), self._counts, uniforms)
        return on_device.draw_actions(offsets, chances, self._counts, uniforms)

    def _take(self, log_policy: torch.Tensor, chosen: Ints, counts: Floats) -> None:
        walks = self._walker.step(self._walks, self._actions, chosen)
        self.levels.append(Level(log_policy, self._actions, self._counts, chosen, counts, walks))
        if len(self.levels) < self.hops:
            self._stand_at(walks, counts)

    def _stand_at(self, walks: Walks, counts: Floats) -> None:
        self._walks, self._counts, self._actions = walks, counts, self._walker.actions(walks)


def _among(policy: torch.Tensor, allowed: Bools, offsets: Ints) -> tuple[torch.Tensor, Floats]:
    """The `policy` of each state given that it takes an `allowed` action, and the chance that it does."""
    if policy.is_cpu:
        chances = as_numpy(policy) * allowed + _SOME_CHANCE
        mass = np.add.reduceat(chances, offsets[:-1])
        return torch.from_numpy(chances / np.repeat(mass, np.diff(offsets))), mass
    weights = policy * to_device(allowed, policy.device) + _SOME_CHANCE
    totals = ragged_sums(weights, offsets)
    return weights / take(totals, owners(offsets)), as_numpy(totals)
