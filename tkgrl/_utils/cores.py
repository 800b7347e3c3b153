"""Training beside other programs that want the same cores.

Between two operations, OpenMP's threads spin. That is fastest on an idle machine. On a busy one, a thread
spends its turn on a core spinning, and then each operation waits until that thread has a turn again.

Fewer threads would change torch's rounding, and so make a seeded run depend on the machine's load.
`OMP_WAIT_POLICY` is read only once, as torch is imported. But GNU OpenMP all but stops spinning while it has
more threads than there are cores (see `GOMP_SPINCOUNT` in its manual). So while the cores are crowded, spare
threads are kept asleep, and every result stays the same to the bit.
"""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import groupby
from pathlib import Path

from tkgrl._utils.allowances import allowed_cores

_CORE_TIMES = Path("/proc/stat")
_SECONDS_BETWEEN_LOOKS = 0.25
_TOLERATED_CORES = 0.3  # Of use by others. A busy program gets half a core even beside a spinning thread.
_USERS_OWN_POLICY = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")

_WATCHED = ContextVar("cores_watched", default=False)
no_second_core = threading.Event()  # Set while other programs leave this one no more than one core.


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Within the block, torch's threads wait asleep whenever other programs need their cores. Linux only."""
    import torch

    threads = torch.get_num_threads()
    has_own_policy = any(os.environ.get(name) for name in _USERS_OWN_POLICY)
    if _WATCHED.get() or threads == 1 or has_own_policy or not os.access(_CORE_TIMES, os.R_OK):
        yield
        return
    ended = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threads, ended), name="tkgrl-cores", daemon=True)
    watcher.start()
    token = _WATCHED.set(True)
    try:
        yield
    finally:
        _WATCHED.reset(token)
        ended.set()
        watcher.join()


@contextmanager
def on_one_thread() -> Iterator[None]:
    """For many operations that are each too small to be worth waking torch's other threads."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _watch(threads: int, ended: threading.Event) -> None:
    cores = os.sched_getaffinity(0)
    quota = allowed_cores()  # Spinning uses up a container's quota, though other cores stand idle.
    usable = (min(free, quota) for free in _free_cores(cores, ended))
    for is_crowded, looks in groupby(usable, lambda free: free < threads):
        if not is_crowded:
            continue
        with _spare_threads(threads, len(cores)):
            for free in looks:
                if free < 2:
                    no_second_core.set()
                else:
                    no_second_core.clear()
        no_second_core.clear()


def _free_cores(cores: set[int], ended: threading.Event) -> Iterator[int]:
    """After each wait until `ended`, how many of `cores` other programs left free during it."""
    then = time.monotonic()
    used_then = _seconds_used_by_others(cores)
    while not ended.wait(_SECONDS_BETWEEN_LOOKS):
        now = time.monotonic()
        used_now = _seconds_used_by_others(cores)
        yield len(cores) - math.ceil((used_now - used_then) / (now - then) - _TOLERATED_CORES)
        then, used_then = now, used_now


def _seconds_used_by_others(cores: set[int]) -> float:
    """A running total, of which only differences mean anything."""
    names, ticks = {f"cpu{core}" for core in cores}, 0
    for name, *counts in map(str.split, _CORE_TIMES.read_text(encoding="ascii").splitlines()):
        if name in names:
            user, nice, system = map(int, counts[:3])
            ticks += user + nice + system
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()


@contextmanager
def _spare_threads(threads: int, cores: int) -> Iterator[None]:
    """Give OpenMP more threads than `cores`. It keeps a team for each thread that has used it and lives."""
    import torch

    released = threading.Event()

    def keep_a_team() -> None:
        torch.get_num_threads()  # A thread's first use of torch would overwrite the count.
        torch.set_num_threads(threads)
        torch.ones(100_000, device="cpu")  # Large enough to be shared out.
        released.wait()

    keepers = [threading.Thread(target=keep_a_team, daemon=True) for _ in range(cores // (threads - 1))]
    for keeper in keepers:
        keeper.start()
    try:
        yield
    finally:
        released.set()
        for keeper in keepers:
            keeper.join()
