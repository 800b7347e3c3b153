"""A few things that are slow to make, kept for whichever thread asks next."""

from collections.abc import Callable
from typing import Generic, TypeVar

from tkgrl.core.locks import Lock

_Made = TypeVar("_Made")


class Recent(Generic[_Made]):
    """What was made for the `most` steps that were last asked for. Making one holds up no other."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, Lock()
        self._slots: dict[int, tuple[Lock, list[_Made]]] = {}  # Oldest first. A list is empty until made.

    def get(self, step: int, make: Callable[[], _Made]) -> _Made:
        with self._lock:
            making, made = self._slots[step] = self._slots.pop(step, (Lock(), []))
            if len(self._slots) > self._most:
                del self._slots[next(iter(self._slots))]
        with making:
            if not made:
                made.append(make())
            return made[0]

    def until(self, last: int) -> "Recent[_Made]":
        """A copy that has only what is made already, for the steps up to `last`."""
        earlier = Recent[_Made](self._most)
        with self._lock:
            earlier._slots = {step: slot for step, slot in self._slots.items() if step <= last and slot[1]}
        return earlier
