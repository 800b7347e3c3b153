"""Whole pieces of work in other threads: side by side, or ahead of their use."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import torch

_Piece = TypeVar("_Piece")
_Result = TypeVar("_Result")
_MOST_AHEAD = 4  # Each waiting result takes memory.


@cache
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    """Threads in each of which torch uses only that thread. A forked `process` needs its own."""
    pool, threads = ThreadPoolExecutor(size, "tkgrl"), torch.get_num_threads()
    all_started = threading.Barrier(size)

    def keep_to_one_thread(_: int) -> None:
        torch.get_num_threads()  # A thread's first use of torch would overwrite the count.
        torch.set_num_threads(1)
        all_started.wait()

    list(pool.map(keep_to_one_thread, range(size)))
    torch.set_num_threads(threads)  # Any later thread starts from the count that was set last.
    return pool


def side_by_side(work: Callable[[_Piece], _Result], pieces: Sequence[_Piece], threads: int) -> list[_Result]:
    """`work` on each of `pieces`, without gradients. `threads` is 1, or else torch's own number.

    That keeps every core busy, where sharing out each operation leaves all but one idle in between.
    """
    work = torch.no_grad()(work)
    if min(len(pieces), threads) < 2:
        return list(map(work, pieces))
    return list(_pool(threads, os.getpid()).map(work, pieces))


def made_ahead(
    work: Callable[[_Piece], _Result], pieces: Iterable[_Piece], threads: int
) -> Iterator[_Result]:
    """`map(work, pieces)` without gradients, where so many `threads` work on the pieces that come next.

    Until the last result, the caller keeps only half of torch's threads for what it does with them.
    """
    work = torch.no_grad()(work)
    if threads < 2:
        yield from map(work, pieces)
        return
    pool, own_threads = _pool(threads, os.getpid()), torch.get_num_threads()
    coming = deque[Future[_Result]]()
    torch.set_num_threads(max(own_threads // 2, 1))
    try:
        for piece in pieces:
            coming.append(pool.submit(work, piece))
            if len(coming) > min(threads, _MOST_AHEAD):
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        wait(coming)
        torch.set_num_threads(own_threads)


def threads_for(device: torch.device) -> int:
    """How many threads may each take a piece of work that uses `device`."""
    return torch.get_num_threads() if device.type == "cpu" else 1
