"""Steering an environment's walks towards their answers, with the weights that undo it.

Only the choice of which walks to learn from knows the answers. The policy and the environment do not.
"""

import numpy as np
import torch

from tkgrl._kernels.on_device import items_at
from tkgrl._utils.arrays import Floats, Ints, owners, ragged_rows, unique_rows
from tkgrl._utils.tensors import as_numpy
from tkgrl.algorithms.policy import Decision
from tkgrl.data.columns import OBJECT, STEP
from tkgrl.data.graph.history import Windows
from tkgrl.envs.observations import Observation, offered_actions
from tkgrl.envs.walk import Walker

_VIA_PARTNER = 0.2
_UNGUIDED = 0.02  # The share of draws that follow the policy alone, in case a miss is paid.


class Guide:
    """Chooses the actions of one batch of walks, each of which looks for the object of its row of `facts`.

    The last hop goes to the answer where it can, and the one before it to the answer or one of its partners.
    Unless `guided`, all follow the policy.

    Attributes:
        weights: For each hop so far, [walks]: the policy's chance to come this way, over the guide's.
    """

    def __init__(
        self, walker: Walker, facts: Ints, rollouts: int, guided: bool, rng: np.random.Generator
    ) -> None:
        self._walker, self._facts, self._rollouts, self._guided, self._rng = (
            walker,
            facts,
            rollouts,
            guided,
            rng,
        )
        self.weights: list[Floats] = []

    def __call__(self, observation: Observation, decision: Decision) -> Ints:
        # Walks that share a state and an answer share their chances, so `walks` has one for each such group.
        groups, group_of = unique_rows(np.column_stack([decision.states, self._facts[:, OBJECT]]))
        walks = np.empty(len(groups), dtype=np.int64)
        walks[group_of] = np.arange(len(group_of))
        offsets, items = ragged_rows(decision.offsets, decision.states[walks])
        policy = np.exp(as_numpy(decision.log_policy)[items], dtype=float)
        ratios = np.ones_like(policy)  # Of the guide's chance to the policy's.
        if self._guided and (hops_left := self._walker.rules.hops - len(self.weights)) <= 2:
            actions = offered_actions(observation, walks)[0]
            ratios = _favouring(self._promise(actions, self._facts[walks], hops_left), policy, offsets)

        chosen = items_at(offsets, torch.from_numpy(policy * ratios), group_of, self._uniforms())
        self.weights.append((self.weights[-1] if self.weights else 1) / ratios[chosen])
        return chosen - offsets[group_of] if decision.slots is None else decision.slots[items[chosen]]

    def _promise(self, actions: Windows, facts: Ints, hops_left: int) -> Floats:
        """For each action, a rough chance that a walk which takes it ends on its answer."""
        is_hit = actions.entity == facts[owners(actions.offsets), OBJECT]
        if hops_left == 1:
            return is_hit.astype(float)
        # A wrapper may show other ids. That misleads the guide, and biases nothing.
        history = self._walker.history
        known = actions._replace(entity=actions.entity.clip(0, history.num_entities - 1))
        return np.where(
            is_hit, 1, _VIA_PARTNER * history.are_partners(facts[:, OBJECT], facts[:, STEP], known)
        )

    def _uniforms(self) -> Floats:
        """A query's walks start evenly spaced along its chances, which lowers the variance."""
        if self.weights:
            return self._rng.random(len(self._facts))
        offsets = self._rng.random((len(self._facts) // self._rollouts, 1))
        return ((np.arange(self._rollouts) + offsets) / self._rollouts).ravel()


def _favouring(promise: Floats, policy: Floats, offsets: Ints) -> Floats:
    """The factor on each action's chance that weighs it by its `promise`, in states where any has some."""
    mass = np.repeat(np.add.reduceat(policy * promise, offsets[:-1]), np.diff(offsets))
    return np.where(mass > 1e-30, _UNGUIDED + (1 - _UNGUIDED) * promise / np.maximum(mass, 1e-30), 1)
