"""Between ragged actions and the padded arrays of an observation, touching only the slots that are used."""

import numpy as np

from tkgrl._kernels.compiling import kernel
from tkgrl._utils.arrays import Bools, Ints, owners


def _plain_pad_actions(offsets: Ints, relation: Ints, entity: Ints, gap: Ints, out: Ints, mask: Ints) -> None:
    walk = owners(offsets)
    slot = np.arange(len(walk)) - offsets[walk]
    out[walk, slot], mask[walk, slot] = np.column_stack([relation, entity, gap]), 1


@kernel(_plain_pad_actions)
def pad_actions(offsets: Ints, relation: Ints, entity: Ints, gap: Ints, out: Ints, mask: Ints) -> None:
    """Put each walk's actions at the start of its row of `out` [walks, slots, 3], and mark them in `mask`."""
    for walk in range(len(offsets) - 1):
        first, row, marks = offsets[walk], out[walk], mask[walk]
        for slot in range(np.uint64(offsets[walk + 1] - first)):
            item = np.uint64(first) + slot
            row[slot, 0], row[slot, 1], row[slot, 2] = relation[item], entity[item], gap[item]
            marks[slot] = 1


def _plain_offer_the_same(actions: Ints, legal: Bools, others: Ints) -> bool:
    return np.array_equal(legal, legal[others]) and np.array_equal(actions[legal], actions[others][legal])


@kernel(_plain_offer_the_same)
def offer_the_same(actions: Ints, legal: Bools, others: Ints) -> bool:
    """Whether each row of `actions` [walks, slots, 3] has the same `legal` ones as its row of `others`."""
    for walk in range(len(others)):
        if others[walk] == walk:
            continue
        ours, theirs, is_ours, is_theirs = (
            actions[walk],
            actions[others[walk]],
            legal[walk],
            legal[others[walk]],
        )
        for slot in range(np.uint64(len(is_ours))):
            if is_ours[slot] != is_theirs[slot]:
                return False
            if is_ours[slot] and (
                (ours[slot, 0] != theirs[slot, 0])
                | (ours[slot, 1] != theirs[slot, 1])
                | (ours[slot, 2] != theirs[slot, 2])
            ):
                return False
    return True
