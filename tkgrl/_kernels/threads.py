"""Kernels that work beside torch: when they apply, and how they share its threads."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import torch

from tkgrl._kernels.compiling import compiled, kernels_enabled
from tkgrl.core.locks import Lock

# One of numba's threading layers aborts the process if two Python threads enter it at once.
_ONE_AT_A_TIME = Lock()
_TOLD = threading.local()  # Numba keeps a count for each Python thread, and setting it is slow.
_ONLY_PRANGE = dict.fromkeys(
    ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False
)


def fuses(tensor: torch.Tensor) -> bool:
    """Whether a layer on `tensor` runs as its fused kernel, and not as its plain torch form."""
    return tensor.device.type == "cpu" and kernels_enabled()


@cache
def _owner_of_threads() -> int:
    """The process that started numba's threads. A child that it forks inherits this answer, but not them."""
    return os.getpid()


def in_parallel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function` on first use, with its `prange` spread over as many threads as torch uses.

    No two turns of that loop may write to the same place.
    """
    parallel = cache(lambda: compiled(function, parallel=dict(_ONLY_PRANGE)))
    serial = cache(lambda: compiled(function))

    def run(*arguments: Any) -> None:
        if _owner_of_threads() != os.getpid():  # GNU OpenMP aborts a forked child that asks for threads.
            return serial()(*arguments)
        with _ONE_AT_A_TIME:
            if (threads := torch.get_num_threads()) != getattr(_TOLD, "threads", None):
                numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
                torch.set_num_threads(threads)  # Numba's start-up resets the OpenMP pool that both share.
                _TOLD.threads = threads
            return parallel()(*arguments)

    return run
