"""Threads for a user's kernel that has a `numba.prange`. Ours use `turns`, which compiles sooner."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numba

from tkgrl._kernels.compiling import compiled
from tkgrl._kernels.threads import on_threads


def parallel_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Spread the `prange` of `function`, and no other loop, over as many threads as torch uses."""
    others = ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion")
    options = {"nogil": True, "error_model": "numpy", "parallel": dict.fromkeys(others, False)}
    serial, parallel = compiled(function), numba.njit(function, cache=True, **options)

    def run(arguments: Sequence[Any], threads: int) -> None:
        if threads == 1:
            return serial(*arguments)
        numba.set_num_threads(threads)
        return parallel(*arguments)

    return lambda *arguments: on_threads(partial(run, arguments))
