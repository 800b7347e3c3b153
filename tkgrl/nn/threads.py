"""Kernels that spread their `prange` loops over as many threads as torch uses."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import torch

# One of numba's threading layers aborts the process if two Python threads enter it at once.
_ONE_AT_A_TIME = threading.Lock()
_TOLD = threading.local()  # Numba keeps a count for each Python thread, and setting it is slow.
_ONLY_PRANGE = dict.fromkeys(
    ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False
)


def parallel_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function` on first use. No two turns of its `prange` may write to the same place."""
    compiled = numba.njit(cache=True, nogil=True, error_model="numpy", parallel=dict(_ONLY_PRANGE))(function)

    def run(*arguments: Any) -> None:
        with _ONE_AT_A_TIME:
            if (threads := torch.get_num_threads()) != getattr(_TOLD, "threads", None):
                numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
                torch.set_num_threads(threads)  # Numba's start-up resets the OpenMP pool that both share.
                _TOLD.threads = threads
            compiled(*arguments)

    return run
