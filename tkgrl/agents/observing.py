"""Policies over the walk core that see what the environment would show them, as a beam search needs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tkgrl._utils.arrays import Bools, Floats, Ints, ragged_rows
from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.plugins import code_name
from tkgrl._utils.tensors import group_logsumexp, take, to_device
from tkgrl.algorithms.policy import Actor
from tkgrl.envs.observations import Observation, action_masks, last_hops, observed, rows_of
from tkgrl.envs.walk import Actions, Walker, Walks
from tkgrl.envs.wrapped import Wrapping

# From a batch of observations to logits [batch, actions], as an array or a tensor. Masked ones are ignored.
ObservationPolicy = Callable[[Observation], Any]


def legal_log_policy(policy: Any, returned: Any, legal: Bools, device: torch.device | str) -> torch.Tensor:
    """The log-probabilities of the `legal` [batch, actions] actions, from what `policy` `returned`."""
    try:
        logits = torch.as_tensor(returned, dtype=torch.float32, device=device)
    except (TypeError, ValueError):
        raise UserError(
            f"The policy {code_name(policy)} must return logits, not {quoted(returned)}."
        ) from None
    if logits.shape != legal.shape:
        shapes = f"{list(legal.shape)}, not {list(logits.shape)}"
        raise UserError(f"The policy {code_name(policy)} must return logits of shape {shapes}.")
    mask = torch.as_tensor(legal, device=device)
    log_policy = take(logits.masked_fill(~mask, -np.inf).log_softmax(dim=1).flatten(), np.flatnonzero(legal))
    # Minus infinity rules an action out, which a beam search can follow and a gradient cannot.
    if not (log_policy.isfinite().all() if log_policy.requires_grad else not log_policy.isnan().any()):
        raise UserError(f"The policy {code_name(policy)} returned NaN or infinity for a legal action.")
    return log_policy


class Observer:
    """Keeps, for one batch of queries, the paths that the environment would have kept."""

    def __init__(self, walker: Walker, queries: Ints) -> None:
        self._walker, self._queries = walker, queries
        self._paths = np.zeros((len(queries), walker.rules.hops, 3), dtype=np.int64)
        self._features: Floats | None = None

    def follow(self, walks: Walks, actions: Actions) -> None:
        """Take in the next hop of the batch."""
        hop = walks.hop[0]
        self._paths = self._paths[walks.parent if hop else walks.query]
        if hop:
            self._paths[:, hop - 1] = last_hops(walks)
        self._walks, self._actions = walks, actions
        self._features = self._walker.features_of(walks, actions) if self._walker.features else None

    def observation(self, rows: Ints | None = None) -> Observation:
        """Of all walks at that hop, or of those in `rows`."""
        walks, paths, actions, features = self._walks, self._paths, self._actions, self._features
        if rows is not None:
            offsets, items = ragged_rows(actions.offsets, rows)
            walks, paths = walks.take(rows), paths[rows]
            actions = Actions(offsets, *(column[items] for column in actions[1:]))
            features = None if features is None else features[items]
        slots = self._walker.rules.most_actions
        return observed(self._queries[walks.query], walks, paths, actions, features, slots)


class PolicyOnObservations:
    """A `Policy` for one batch of queries, from a function of the bare environment's observations."""

    def __init__(
        self, policy: ObservationPolicy, walker: Walker, queries: Ints, device: torch.device | str = "cpu"
    ) -> None:
        self._policy, self._observer, self._device = policy, Observer(walker, queries), device
        self._slots = walker.rules.most_actions

    def __call__(self, walks: Walks, actions: Actions) -> torch.Tensor:
        if not len(walks.hop):
            return torch.zeros(0, device=self._device)
        self._observer.follow(walks, actions)
        logits = self._policy(self._observer.observation())
        return legal_log_policy(self._policy, logits, action_masks(actions, self._slots), self._device)


class PolicyWithinWrappers:
    """A `Policy` for one batch of queries, from an `actor` that sees and acts through some wrappers.

    An action that they mask has the log-probability minus infinity.
    """

    def __init__(
        self, actor: Actor, wrapping: Wrapping, batch_size: int, walker: Walker, queries: Ints
    ) -> None:
        self._actor, self._wrapping, self._batch_size = actor, wrapping, batch_size
        self._observer = Observer(walker, queries)

    def __call__(self, walks: Walks, actions: Actions) -> torch.Tensor:
        self._observer.follow(walks, actions)
        everyone = np.arange(len(walks.hop))
        batches = np.split(everyone, range(self._batch_size, len(everyone), self._batch_size))
        of_batches, places = zip(*(self._decided(rows, actions) for rows in batches), strict=True)
        taken, groups = np.unique(np.concatenate(places), return_inverse=True)
        log_chances = group_logsumexp(torch.cat(of_batches), groups, len(taken))  # Two may mean one action.
        log_policy = log_chances.new_full((len(actions.gap),), -np.inf)
        return log_policy.index_copy(0, to_device(taken, log_policy.device), log_chances)

    def _decided(self, rows: Ints, actions: Actions) -> tuple[torch.Tensor, Ints]:
        """The actor's log-probabilities for the walks `rows`, and the place of each among `actions`."""
        filled_up = self._observer.observation(np.resize(rows, self._batch_size))
        decision = self._actor(rows_of(self._wrapping.seen(filled_up), slice(len(rows))))
        offsets, items = ragged_rows(decision.offsets, decision.states)
        assert decision.slots is not None  # The observation was padded.
        places = np.repeat(actions.offsets[rows], np.diff(offsets)) + self._wrapping.bare(
            decision.slots[items]
        )
        if (places >= np.repeat(actions.offsets[rows + 1], np.diff(offsets))).any():
            raise UserError(
                f"{' or '.join(self._wrapping.names)} lets the policy take an action that is not on offer. "
                "A wrapper may only narrow the mask, and must reorder it as it does the actions."
            )
        return take(decision.log_policy, items), places
