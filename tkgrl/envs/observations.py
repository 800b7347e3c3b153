"""What an outside policy sees of a batch of walks. docs/environment.md lists the keys."""

from typing import Any

import numpy as np

from tkgrl.core.arrays import Bools, Ints
from tkgrl.envs.walk import Actions, Walks

Observation = dict[str, Any]


def action_masks(actions: Actions, slots: int) -> Bools:
    """[walks, slots]: which actions are legal. They come first, and there is always one."""
    return np.arange(slots) < np.diff(actions.offsets)[:, None]


def last_hops(walks: Walks) -> Ints:
    """[walks, 3]: each walk's latest row of its path."""
    return np.stack([walks.relation, walks.entity, walks.gap], axis=1)


def observed(queries: Ints, walks: Walks, path: Ints, actions: Actions, slots: int) -> Observation:
    """A batch that shares no memory with any other. `queries` and `path` have a row for each walk."""
    masks = action_masks(actions, slots)
    offered = np.zeros((*masks.shape, 3), dtype=np.int64)
    offered[masks] = np.stack([actions.relation, actions.entity, actions.gap], axis=1)
    return {
        "query": queries.copy(),
        "position": np.stack([walks.entity, walks.gap], axis=1),
        "hop": walks.hop[:, None].copy(),
        "path": path.copy(),
        "actions": offered,
        "mask": masks.astype(np.int8),
    }
