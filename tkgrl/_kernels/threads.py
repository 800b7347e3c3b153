"""Kernels that work beside torch: when they apply, and how they share its threads."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import torch

from tkgrl._kernels.compiling import compiled, kernels_enabled

# One of numba's threading layers aborts the process if two Python threads enter it at once.
_ONE_AT_A_TIME = threading.Lock()
_TOLD = threading.local()  # Numba keeps a count for each Python thread, and setting it is slow.
_FORKED: list[int] = []  # Not empty in a child of a process that had started its threads.
_ONLY_PRANGE = dict.fromkeys(
    ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False
)


@cache
def _watch_for_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: _FORKED.append(os.getpid()))


def fuses(tensor: torch.Tensor) -> bool:
    """Whether a layer on `tensor` runs as its fused kernel, and not as its plain torch form."""
    return tensor.device.type == "cpu" and kernels_enabled()


def in_parallel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function` on first use, with its `prange` spread over as many threads as torch uses.

    No two turns of that loop may write to the same place.
    """
    parallel = cache(lambda: compiled(function, parallel=dict(_ONLY_PRANGE)))
    serial = cache(lambda: compiled(function))

    def run(*arguments: Any) -> None:
        if _FORKED:  # GNU OpenMP aborts a forked child that asks for its parent's threads.
            return serial()(*arguments)
        _watch_for_forks()
        with _ONE_AT_A_TIME:
            if (threads := torch.get_num_threads()) != getattr(_TOLD, "threads", None):
                numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
                torch.set_num_threads(threads)  # Numba's start-up resets the OpenMP pool that both share.
                _TOLD.threads = threads
            return parallel()(*arguments)

    return run
