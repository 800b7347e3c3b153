"""Kernels that work beside torch: when they apply, and how they share its threads."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numba

from tkgrl._kernels.compiling import compiled, kernels_enabled
from tkgrl._utils.cores import no_second_core

if TYPE_CHECKING:
    import torch

# One of numba's threading layers aborts the process if two Python threads enter it at once.
_ONE_AT_A_TIME = threading.Lock()
# Numba's other ways to parallelise find nothing to do in these kernels, and take time to look.
_ONLY_PRANGE = {"prange": True} | dict.fromkeys(
    ("comprehension", "numpy", "reduction", "setitem", "stencil", "fusion", "inplace_binop"), False
)
_FORKED: list[int] = []  # Not empty in a child of a process that had started its threads.


def fuses(tensor: "torch.Tensor") -> bool:
    """Whether a layer on `tensor` runs as its fused kernel, and not as its plain torch form."""
    return tensor.device.type == "cpu" and kernels_enabled()


def _wanted_threads() -> int:
    """As many as torch uses, if they can run. A kernel's result does not depend on their number."""
    torch = sys.modules.get("torch")
    # GNU OpenMP aborts a forked child that asks for its parent's threads.
    if _FORKED or torch is None or no_second_core.is_set():
        return 1
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


@cache
def _start_threads() -> None:
    torch = sys.modules.get("torch")
    threads = torch and torch.get_num_threads()
    if sys.platform == "darwin" and "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
        # There torch brings an OpenMP runtime that numba may not find, and loading a second one aborts.
        numba.config.THREADING_LAYER_PRIORITY = ["tbb", "workqueue", "omp"]
    numba.get_num_threads()
    if torch:
        torch.set_num_threads(threads)  # Numba's start-up resets the OpenMP pool that both share.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: _FORKED.append(os.getpid()))


def in_parallel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function` on first use, with its `prange` loop spread over as many threads as torch uses.

    No two turns of that loop may write to the same place. One thread gets a form of its own that never
    enters the threading layer, so that it can run beside other threads and in a forked process.
    """
    serial = cache(lambda: compiled(function))
    parallel = cache(lambda: compiled(function, parallel=_ONLY_PRANGE.copy()))

    def run(*arguments: Any) -> None:
        _start_threads()
        threads = _wanted_threads()
        if threads == 1:
            serial()(*arguments)
            return
        with _ONE_AT_A_TIME:
            numba.set_num_threads(threads)
            parallel()(*arguments)

    return run
