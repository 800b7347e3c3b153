"""How a kernel is compiled, cached and shared among threads, and the switch that runs its plain form."""

import functools
import hashlib
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

import numba
from numba.core import event

from tkgrl._utils.cores import no_second_core
from tkgrl._utils.errors import choose
from tkgrl._utils.progress import say

if TYPE_CHECKING:
    import torch

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = {"nogil": True, "error_model": "numpy"}

# One of numba's threading layers aborts the process if two Python threads enter it at once.
_ONE_AT_A_TIME = threading.Lock()
# Numba's other ways to parallelise find nothing to do in these kernels, and take time to look.
_ONLY_PRANGE = {"prange": True} | dict.fromkeys(
    ("comprehension", "numpy", "reduction", "setitem", "stencil", "fusion", "inplace_binop"), False
)
_LAST_SET = threading.local()  # Numba keeps a number of threads for each Python thread that calls it.
_FORKED: list[int] = []  # Not empty in a child of a process that had started its threads.


@cache
def kernels_enabled() -> bool:
    """False under TKGRL_KERNELS=off, and under numba's own NUMBA_DISABLE_JIT. Both are read once."""
    switch = os.environ.get("TKGRL_KERNELS") or "on"
    if switch != "on":
        choose("value of TKGRL_KERNELS", switch, ("on", "off"))
    return switch == "on" and not numba.config.DISABLE_JIT


@cache
def _source_digest() -> str:
    sources = (file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


@cache
def _note_no_cache() -> None:
    say(
        "note: no folder can keep compiled code, so each start compiles it again. Set NUMBA_CACHE_DIR to one."
    )


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`function` as numba compiles it on first use. The machine code is kept between processes if it can be.

    Numba checks its cache only against the function's own file, though code and constants from other files
    are compiled in. So the cache's name holds a digest of this whole package, where all of those must stay.
    """
    renamed = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    functools.update_wrapper(renamed, function)
    renamed.__qualname__ += f"_{_source_digest()}"
    if options.get("parallel"):  # Nor does numba tell this form from the serial one.
        renamed.__qualname__ += "_parallel"
    try:
        return numba.njit(renamed, cache=True, **_OPTIONS, **options)
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written to.
        _note_no_cache()
        return numba.njit(renamed, **_OPTIONS, **options)


def subroutine(function: _Function) -> _Function:
    """Mark a function that only kernels call. It is compiled, and cached, as a part of each of them."""
    return numba.njit(function, **_OPTIONS)


class Kernel(Generic[_Arguments, _Result]):
    """A compiled loop, and a `plain` NumPy form that takes the same arguments and gives the same result."""

    def __init__(
        self,
        source: Callable[_Arguments, _Result],
        plain: Callable[..., _Result],
        compiler: Callable[[Callable[..., Any]], Any],
    ) -> None:
        self.source, self.plain, self._compiler = source, plain, compiler

    @functools.cached_property
    def compiled(self) -> Callable[_Arguments, _Result]:
        return self._compiler(self.source)

    def __call__(self, *arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        return (self.compiled if kernels_enabled() else self.plain)(*arguments, **keywords)


def kernel(
    plain: Callable[..., Any], compiler: Callable[[Callable[..., Any]], Any] = compiled
) -> Callable[[Callable[_Arguments, _Result]], Kernel[_Arguments, _Result]]:
    """Make the decorated function a `Kernel`. By default it runs on one thread."""
    return lambda source: Kernel(source, plain, compiler)


@contextmanager
def around_compiling(before: Callable[[], None], after: Callable[[], None]) -> Iterator[None]:
    """Within the block, call `before` and `after` whenever a kernel is compiled or read from the cache."""

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            before()

        def on_end(self, _: object) -> None:
            after()

    with event.install_listener("numba:compiler_lock", Listener()):
        yield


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
            # Setting the number takes as long as a small kernel does, so it is set only when it changes.
            if getattr(_LAST_SET, "threads", None) != threads:
                numba.set_num_threads(threads)
                _LAST_SET.threads = threads
            parallel()(*arguments)

    return run
