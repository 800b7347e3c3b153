"""A breadth-first search over the pairs that have met."""

import numpy as np

from tkgrl._kernels.compiling import kernel
from tkgrl._utils.arrays import Ints, items_of

UNREACHED = 127


def _plain_hops_from(offsets: Ints, partner: Ints, met: Ints, start: int, now: int, most: int) -> Ints:
    hops = np.full(len(offsets) - 1, UNREACHED, dtype=np.int8)
    hops[start] = 0
    for hop in range(1, most + 1):
        frontier = np.flatnonzero(hops == hop - 1)
        pairs = items_of(offsets[frontier], offsets[frontier + 1])[1]
        np.minimum.at(hops, partner[pairs[met[pairs] < now]], hop)
    return hops


@kernel(_plain_hops_from)
def hops_from(offsets: Ints, partner: Ints, met: Ints, start: int, now: int, most: int) -> Ints:
    """The fewest hops from `start` to each entity, or `UNREACHED` past `most`.

    Entity i has the partners `offsets[i]:offsets[i + 1]`. Only those that it `met` before `now` count.
    """
    hops, queue = np.empty(len(offsets) - 1, dtype=np.int8), np.empty(len(offsets) - 1, dtype=np.int32)
    for entity in range(len(hops)):
        hops[entity] = UNREACHED
    hops[start], queue[0] = 0, start
    done, queued = 0, 1
    while done < queued and hops[queue[done]] < most:
        entity = queue[done]
        done += 1
        for pair in range(offsets[entity], offsets[entity + 1]):
            if met[pair] < now and hops[partner[pair]] == UNREACHED:
                hops[partner[pair]], queue[queued] = hops[entity] + 1, partner[pair]
                queued += 1
    return hops
