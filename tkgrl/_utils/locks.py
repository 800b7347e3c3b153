"""A lock that an object can hold as an attribute and still be copied, pickled and forked."""

import os
import threading
import weakref
from typing import Any


class Lock:
    """A reentrant lock. A copy of it, and the same lock in a forked child, starts out free."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _ALL.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, ()


_ALL: weakref.WeakSet[Lock] = weakref.WeakSet()


def _free_all() -> None:
    """Only the forking thread lives on in a child, so a lock that another one held would never be freed."""
    for lock in _ALL:
        if lock._lock.acquire(blocking=False):
            lock._lock.release()
        else:
            lock._lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_free_all)
