"""The memory that an agent's walks may take, which grows with their depth and their width."""

from typing import Any

import numpy as np

from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.data.columns import ENDS
from tkgrl.data.dataset import Dataset

# In bytes. For a state, that is for each number of its vector, with all that the backward pass keeps.
_MERGED_STATE, _MERGED_FACT = 130, 40
_STEPPED_STATE, _STEPPED_FACT = 16_000, 50


def walk_settings(config: Any) -> tuple[str, ...]:
    """Those that `walk_bytes` grows with."""
    if isinstance(config, PathSumConfig):
        return "hops", "states", "walk_width", "walk_batch_size"
    return "hops", "max_actions", "beam", "batch_size"


def walk_bytes(config: Any, data: Dataset) -> float:
    """Of one training batch, or of the search for one query if that is more. 0 for what takes no walks."""
    if isinstance(config, PathSumConfig):
        if not config.merged_walk:
            return 0
        merged = config.walk_batch_size * config.hops * min(config.states, data.num_entities)
        facts = _usual_degree(data, config.state_facts)
        return merged * (config.walk_width * _MERGED_STATE + facts * _MERGED_FACT)
    if not hasattr(config, "rules"):
        return 0
    queries = min(config.batch_size, 2 * len(data.train))
    first, later = (_usual_degree(data, most) for most in (config.first_actions, config.max_actions))
    size = queries * (_STEPPED_STATE + first * _STEPPED_FACT)
    for hop in range(1, config.hops):
        walks = first * (1 + later) ** (hop - 1)  # Walks that have made the same choices are one.
        states = max(queries * min(walks, getattr(config, "rollouts", config.beam)), min(walks, config.beam))
        size += states * (_STEPPED_STATE + later * _STEPPED_FACT)
    return size


def _usual_degree(data: Dataset, most: int) -> float:
    """The facts on offer at the end of a random fact, if at `most` so many are."""
    degrees = np.bincount(np.concatenate([data.train[:, ENDS], data.background[:, ENDS]]).ravel())
    return float(degrees @ np.minimum(degrees, most) / max(degrees.sum(), 1))
