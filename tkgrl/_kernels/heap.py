"""The largest few of many values, kept in a heap."""

from typing import Any

from tkgrl._kernels.compiling import subroutine


@subroutine
def keep_largest(heap: Any, value: Any) -> None:
    """Put `value` in the place of `heap[0]`, the least of the heap, if it is larger."""
    if value > heap[0]:
        slot, child = 0, 1
        while child < len(heap):
            if child + 1 < len(heap):
                child += heap[child + 1] < heap[child]
            if heap[child] >= value:
                break
            heap[slot] = heap[child]
            slot, child = child, 2 * child + 1
        heap[slot] = value
