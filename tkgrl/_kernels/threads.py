"""Kernels that work beside torch: when they apply, and how they share its threads."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numba

from tkgrl._kernels.compiling import kernels_enabled, without_allocating
from tkgrl.core.cores import no_second_core

if TYPE_CHECKING:
    import torch

# One of numba's threading layers aborts the process if two Python threads enter it at once.
_ONE_AT_A_TIME = threading.Lock()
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


def on_threads(work: Callable[[int], None]) -> None:
    """Call `work` with the number of numba's threads that it may use."""
    _start_threads()
    if (threads := _wanted_threads()) == 1:
        return work(1)
    with _ONE_AT_A_TIME:
        return work(threads)


def in_parallel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function` on first use, with its loop over `turns` spread over as many threads as torch uses.

    Callers leave out its last argument, `share`. No two turns may write to the same place, and none allocate.
    """
    kernel = cache(lambda: without_allocating(function))

    def run(*arguments: Any) -> None:
        on_threads(lambda threads: kernel()(*arguments, -threads))

    return run
