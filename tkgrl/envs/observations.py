"""What an outside policy sees of a batch of walks. docs/environment.md lists the keys."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tkgrl._kernels.padding import offer_the_same, pad_actions
from tkgrl._utils.arrays import Bools, Floats, Ints, ragged_rows
from tkgrl._utils.errors import UserError
from tkgrl.data.graph.history import Windows
from tkgrl.envs.walk import Actions, Walks

Observation = dict[str, Any]

_KEYS = {"query", "position", "hop", "path", "actions", "mask"}


def action_masks(actions: Actions, slots: int) -> Bools:
    """[walks, slots]: which actions are legal. They come first, and there is always one."""
    return np.arange(slots, dtype=np.int16) < np.diff(actions.offsets).astype(np.int16)[:, None]


def last_hops(walks: Walks) -> Ints:
    """[walks, 3]: each walk's latest row of its path."""
    return np.stack([walks.relation, walks.entity, walks.gap], axis=1)


def observed(
    queries: Ints, walks: Walks, path: Ints, actions: Actions, features: Floats | None, slots: int | None
) -> Observation:
    """A batch that shares no memory with any other. `queries` and `path` have a row for each walk.

    Each walk's actions, and any `features` of them, are padded to `slots`. Without that, they stay ragged.
    """
    state = {
        "query": queries.copy(),
        "position": np.stack([walks.entity, walks.gap], axis=1),
        "hop": walks.hop[:, None].copy(),
        "path": path.copy(),
    }
    if slots is None:
        return state | {"actions": actions} | ({} if features is None else {"features": features})
    shape = len(walks.hop), slots
    offered, mask = np.zeros((*shape, 3), dtype=np.int64), np.zeros(shape, dtype=np.int8)
    offsets, relation, entity, gap = map(np.ascontiguousarray, actions)
    pad_actions(offsets, relation, entity, gap, offered, mask)
    state |= {"actions": offered, "mask": mask}
    if features is not None:
        state["features"] = np.zeros((*shape, features.shape[1]), dtype=np.float32)
        state["features"].reshape(mask.size, -1)[np.flatnonzero(mask.view(bool))] = features
    return state


def rows_of(batch: Any, rows: Any) -> Any:
    """Those `rows` of each array in a padded `batch`, however wrappers have nested them."""
    return (
        {key: rows_of(part, rows) for key, part in batch.items()}
        if isinstance(batch, Mapping)
        else batch[rows]
    )


def legal_actions(observation: Observation) -> Bools:
    """The mask of a padded batch, which may have passed through wrappers."""
    check_keys(observation)
    legal = np.asarray(observation["mask"]) != 0
    if not legal.any(axis=1).all():
        raise UserError("A wrapper has masked every action of a walk. Leave at least one.")
    return legal


def check_keys(observation: Any) -> None:
    """Refuse an observation from which a wrapper has taken what every agent reads."""
    if not (isinstance(observation, Mapping) and (observation.keys() >= _KEYS or _is_ragged(observation))):
        raise UserError(f"A wrapper must leave the observation a dict with {', '.join(sorted(_KEYS))}.")


def offered_actions(
    observation: Observation, rows: Ints, with_features: bool = False
) -> tuple[Actions, Ints | None, Floats | None]:
    """The legal actions of some `rows` as a ragged array, and of each any slot and any features."""
    if with_features and "features" not in observation:
        raise UserError(
            "This agent reads features, and the observation has none. Play it in run.environment()."
        )
    if _is_ragged(observation):
        offsets, items = ragged_rows((actions := observation["actions"]).offsets, rows)
        features = observation["features"][items] if with_features else None
        return Windows(offsets, *(column[items] for column in actions[1:])), None, features
    legal = legal_actions(observation)[rows]
    walk, slots = np.divmod(np.flatnonzero(legal), legal.shape[1])
    columns = np.ascontiguousarray(observation["actions"][rows[walk], slots].T, dtype=np.int32)
    features = observation["features"][rows[walk], slots] if with_features else None
    return Windows(np.searchsorted(walk, np.arange(len(rows) + 1)), *columns), slots, features


def offers_the_same(observation: Observation, others: Ints) -> bool:
    """Whether each row is shown the actions of its row of `others`, which is in the same state."""
    if _is_ragged(observation):  # Which no wrapper has seen.
        return True
    features = observation.get("features")
    return offer_the_same(
        np.ascontiguousarray(observation["actions"], dtype=np.int64), legal_actions(observation), others
    ) and (features is None or np.array_equal(features, features[others]))


def _is_ragged(observation: Mapping[str, Any]) -> bool:
    return isinstance(observation.get("actions"), Windows)
