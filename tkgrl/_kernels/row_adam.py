"""Adam's step on some rows of a table, in place and in one pass."""

import numpy as np
from numba import prange

from tkgrl._kernels.compiling import in_parallel, kernel
from tkgrl._utils.arrays import Floats, Ints

BETAS, EPSILON = (0.9, 0.999), 1e-8


def _plain_step_rows(state: tuple[Floats, ...], rows: Ints, gradient: Floats, factors: Floats) -> None:
    (weights, means, squares), (penalty, keep, rate, correction) = state, factors
    slope = gradient + penalty * weights[rows]
    means[rows] += (1 - BETAS[0]) * (slope - means[rows])
    squares[rows] += (1 - BETAS[1]) * (slope * slope - squares[rows])
    weights[rows] = keep * weights[rows] - rate * means[rows] / (
        np.sqrt(squares[rows] * correction) + EPSILON
    )


@kernel(_plain_step_rows, in_parallel)
def step_rows(state: tuple[Floats, ...], rows: Ints, gradient: Floats, factors: Floats) -> None:
    """Step the distinct `rows` of the weights and of Adam's two means, which are the `state`.

    The four `factors` are the L2 penalty, the share of each weight that decay keeps, the rate over the mean's
    bias correction, and one over the square's.
    """
    weights, means, squares = state
    penalty, keep, rate, correction = factors[0], factors[1], factors[2], factors[3]
    for item in prange(len(rows)):
        row = np.uint64(rows[item])
        for k in range(np.uint64(weights.shape[1])):
            slope = gradient[item, k] + penalty * weights[row, k]
            mean = means[row, k] + np.float32(1 - BETAS[0]) * (slope - means[row, k])
            square = squares[row, k] + np.float32(1 - BETAS[1]) * (slope * slope - squares[row, k])
            step = rate * mean / (np.sqrt(square * correction) + np.float32(EPSILON))
            means[row, k], squares[row, k], weights[row, k] = mean, square, keep * weights[row, k] - step
