"""States: a partner's traces in coarse cells, so that statistics can learn how time works in a dataset.

In one, what happened lately happens again. In another, a team is the least likely to meet its last opponent.
"""

import numpy as np

from tkgrl._kernels.traces import LANES, LAST_GAP, PLAIN, RECENCY
from tkgrl.agents.pathsum.inputs import ENTITY_KEYS
from tkgrl.core.arrays import Floats, Ints

# Where each lane of a trace is cut. Counts are logs, and no cut is at that of a whole number.
_FAST = np.array([0.05, 0.3, 0.7, 1.15, 1.35, 2.2])
_COUNT = np.log2(1 + np.array([0.5, 1.5, 2.5, 4.5, 9.5, 30.5]))
_BUSY = np.log2(1 + np.array([0.5, 1.5, 4.5, 15.5, 60.5, 300.5]))
_LATELY = np.array([0.001, 0.11, 0.21, 0.37, 0.62, 0.93])
_GAP = 4 * _LATELY
_SIDE = len(_FAST) + 1
CELLS = _SIDE**2

# For each lift, two keys, with a lane of each and its cuts.
_STATES = (
    (("s q e", RECENCY, _LATELY), ("s q e", PLAIN, _COUNT)),
    (("s q e", 0, _FAST), ("s q e", 3, _COUNT)),
    (("s q e", RECENCY, _LATELY), ("s q e", LAST_GAP, _GAP)),
    (("s e", RECENCY, _LATELY), ("s e", PLAIN, _COUNT)),
    (("s e", 0, _FAST), ("s e", 2, _COUNT)),
    (("s q e", RECENCY, _LATELY), ("s ~q e", RECENCY, _LATELY)),
    (("s e", RECENCY, _LATELY), ("e", RECENCY, _LATELY)),
    (("s q e", RECENCY, _LATELY), ("q e", 2, _BUSY)),
)
STATE_KEYS = sorted({key for pair in _STATES for key, _, _ in pair})


def states(rows: Floats, keys: tuple[str, ...] | list[str] = ENTITY_KEYS) -> Ints:
    """[P, LIFTS]: the cells of the `rows`, which start with the traces of `keys`."""
    cells: dict[tuple[str, int], Ints] = {}
    for key, lane, cuts in (part for pair in _STATES for part in pair):
        if (key, lane) not in cells:
            column = np.ascontiguousarray(rows[:, keys.index(key) * LANES + lane])
            cells[key, lane] = (column > cuts.astype(np.float32)[:, None]).sum(axis=0, dtype=np.int8)
    return np.column_stack([cells[first[:2]] * _SIDE + cells[second[:2]] for first, second in _STATES])
