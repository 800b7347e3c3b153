"""A policy over the walk core as one over observations: each path is fed to it again, hop by hop."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch

from tkgrl._utils.arrays import Ints, run_starts, unique_rows
from tkgrl._utils.tensors import take
from tkgrl.agents.feature_reader import FeatureReader
from tkgrl.algorithms.policy import Decision
from tkgrl.envs.observations import Observation, check_keys, offered_actions, offers_the_same
from tkgrl.envs.walk import Actions, Walks, start_walks


class Network(Protocol):
    """A `Policy` that can also be told of a hop without being asked about it."""

    def __call__(self, walks: Walks, actions: Actions) -> torch.Tensor: ...

    def follow(self, walks: Walks) -> object:
        """Take in each walk's last action."""

    def value(self) -> torch.Tensor | None:
        """[walks]: the value of each state of the latest call, if it has a value function."""


NetworkFor = Callable[[Ints], Network]  # From a batch of queries.


def replayed_decision(
    network_for: NetworkFor, reader: FeatureReader | None, stay: int, observation: Observation
) -> Decision:
    """Environments that have the same query and path are computed once."""
    check_keys(observation)
    query, path = (np.asarray(observation[key], dtype=np.int64) for key in ("query", "path"))
    everyone = np.arange(len(query))
    heads = run_starts(*query.T)  # One environment for each distinct state, and then each one's state.
    states: Ints = np.searchsorted(heads, everyone, side="right") - 1
    query_rows = states
    network = network_for(query[heads])
    walks = start_walks(query[heads], stay)
    for hop in range(int(observation["hop"][0, 0])):
        network.follow(walks)
        parents, (relation, entity, gap) = states, path[:, hop].T
        _, states = unique_rows(np.column_stack([parents, path[:, hop]]))
        heads = np.empty(states.max() + 1, dtype=np.int64)
        heads[states] = everyone
        walks = walks.take(parents[heads])._replace(
            query=query_rows[heads],
            hop=np.full_like(heads, hop + 1),
            relation=relation[heads],
            entity=entity[heads],
            gap=gap[heads],
            parent=parents[heads],
        )
    if len(heads) < len(everyone) and not offers_the_same(observation, heads[states]):
        walks, states, heads = walks.take(states), everyone, everyone  # A wrapper has told them apart.
    actions, slots, features = offered_actions(observation, heads, with_features=reader is not None)
    log_policy, value = network(walks, actions), network.value()
    if reader is not None:
        log_policy = reader(log_policy, walks, actions.offsets, features)
    return Decision(
        log_policy, actions.offsets, states, slots, None if value is None else take(value, states)
    )
