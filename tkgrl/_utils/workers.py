"""Whole pieces of work in other threads: side by side, or one ahead of its use."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain, pairwise
from typing import TypeVar

import torch

_Piece = TypeVar("_Piece")
_Result = TypeVar("_Result")


@cache
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    """Threads in each of which torch uses only that thread. A forked `process` needs its own."""
    pool = ThreadPoolExecutor(size, "tkgrl")
    all_started = threading.Barrier(size)

    def keep_to_one_thread(_: int) -> None:
        torch.get_num_threads()  # A thread's first use of torch would overwrite the count.
        torch.set_num_threads(1)
        all_started.wait()

    list(pool.map(keep_to_one_thread, range(size)))
    torch.set_num_threads(size)  # Any later thread starts from the count that was set last.
    return pool


def side_by_side(work: Callable[[_Piece], _Result], pieces: Sequence[_Piece], threads: int) -> list[_Result]:
    """`work` on each of `pieces`, without gradients. `threads` is 1, or else torch's own number.

    That keeps every core busy, where sharing out each operation leaves all but one idle in between.
    """
    work = torch.no_grad()(work)
    if min(len(pieces), threads) < 2:
        return list(map(work, pieces))
    return list(_pool(threads, os.getpid()).map(work, pieces))


def one_ahead(work: Callable[[_Piece], _Result], pieces: Iterable[_Piece]) -> Iterator[_Result]:
    """`map(work, pieces)`, where another thread works on the next piece while a result is being used."""
    with ThreadPoolExecutor(1, "tkgrl") as pool:
        for due, _ in pairwise(chain((pool.submit(work, piece) for piece in pieces), [None])):
            assert due is not None
            yield due.result()
