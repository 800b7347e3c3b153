"""Summing up the lifts of the relations in a bag."""

import numpy as np
from numba import prange

from tkgrl._kernels.compiling import kernel
from tkgrl._kernels.threads import in_parallel
from tkgrl.core.arrays import Floats, Ints, owners

# For each lift, the kind of a bag's weight that goes with it.
LIFT_KINDS = np.array([0, 1, 2, 3, 1, 3, 1, 1])
LIFTS = len(LIFT_KINDS)
SUMMARIES = 3
_FLOOR = 0.03


def _plain_write_lifts(
    offsets: Ints, rows: Ints, weights: Floats, lifts: Floats, out: Floats, column: int
) -> None:
    bags, weights = owners(offsets), weights[:, LIFT_KINDS]
    sums, odds, peaks = np.zeros((SUMMARIES, len(out), LIFTS), dtype=np.float32)
    np.add.at(sums, bags, weights * lifts[rows, :LIFTS])
    np.add.at(odds, bags, weights * lifts[rows, LIFTS:])
    np.maximum.at(peaks, bags, weights * lifts[rows, :LIFTS])
    out[:, column : column + SUMMARIES * LIFTS] = np.hstack([sums, np.log(odds + _FLOOR), peaks])


@kernel(_plain_write_lifts, in_parallel)
def write_lifts(offsets: Ints, rows: Ints, weights: Floats, lifts: Floats, out: Floats, column: int) -> None:
    """For each bag and lift: the weighted sum of its logs, the log of its weighted sum, and their peak.

    Item i has the logs `lifts[rows[i], :LIFTS]`, and after them the lifts themselves.
    """
    for bag in prange(len(out)):
        for lift in range(LIFTS):
            total, odds, peak = np.float32(0), np.float32(_FLOOR), np.float32(0)
            for item in range(offsets[bag], offsets[bag + 1]):
                weight = weights[item, LIFT_KINDS[lift]]
                term = weight * lifts[rows[item], lift]
                total, peak = total + term, max(peak, term)
                odds += weight * lifts[rows[item], LIFTS + lift]
            out[bag, column + lift], out[bag, column + 2 * LIFTS + lift] = total, peak
            out[bag, column + LIFTS + lift] = np.log(odds)
