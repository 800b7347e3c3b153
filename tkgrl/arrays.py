"""Array aliases, and the one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile `function` on first use, and keep the machine code between processes.

    It runs on one thread, so that it is safe in forked environment workers.
    """
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)


def run_starts(*columns: Ints) -> Ints:
    """Where each run of equal rows begins, in columns that are sorted together."""
    changes = np.zeros(len(columns[0]), dtype=bool)
    changes[:1] = True
    for column in columns:
        changes[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changes)


def owners(offsets: Ints) -> Ints:
    """The row of each item of a ragged array whose row i is `offsets[i]:offsets[i + 1]`."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
