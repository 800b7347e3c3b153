"""The states of PathSum's merged walk: what each is offered, and which are merged and kept after a hop.

State i is offered the facts `offsets[i]:offsets[i + 1]`. A fact's `context` is one number for its age and for
its crowd, which is how many facts of its relation are on offer there.
"""

from itertools import pairwise

import numpy as np

from tkgrl._kernels.compiling import kernel
from tkgrl._kernels.heap import keep_largest
from tkgrl._utils.arrays import Floats, Ints, owners

# There are two ages to each doubling of the gap, after one for no date, and one crowd to each doubling.
AGES, CROWDS = 56, 8

_LEAST_MASS = 1e-15
_MARGIN = 1.001  # Over the first state that is left out, so that neither ids nor rounding choose among ties.


def _plain_describe_offers(
    offsets: Ints, relation: Ints, gap: Ints, relations: int, context: Ints, prior: Floats
) -> None:
    groups = np.unique(owners(offsets) * relations + relation, return_inverse=True)[1]
    recency = 1 / np.maximum(gap, 1)
    prior[:] = recency / np.bincount(groups, recency)[groups]
    crowd = np.minimum(np.frexp(2 * np.bincount(groups)[groups] - 1)[1] - 1, CROWDS - 1)
    context[:] = np.frexp(gap.astype(float) ** 2)[1] * CROWDS + crowd


@kernel(_plain_describe_offers)
def describe_offers(
    offsets: Ints, relation: Ints, gap: Ints, relations: int, context: Ints, prior: Floats
) -> None:
    """Fill in each fact's `context` and `prior`."""
    sizes, recencies = np.zeros(relations, dtype=np.int32), np.zeros(relations, dtype=np.float32)
    crowds = np.zeros(relations, dtype=np.int32)
    for state in range(len(offsets) - 1):
        facts = range(np.uint64(offsets[state]), np.uint64(offsets[state + 1]))
        age = 0
        for fact in facts:
            kind = np.uint32(relation[fact])
            prior[fact] = np.float32(1) / np.float32(max(gap[fact], 1))
            recencies[kind] += prior[fact]
            crowds[kind] += sizes[kind] == 1 << crowds[kind]
            sizes[kind] += 1
        for fact in facts:
            kind = np.uint32(relation[fact])
            while np.int64(gap[fact]) * gap[fact] >= 1 << age:  # Gaps never fall within a state.
                age += 1
            prior[fact] /= recencies[kind]
            context[fact] = age * CROWDS + min(crowds[kind], CROWDS - 1)
        for fact in facts:
            kind = np.uint32(relation[fact])
            sizes[kind] = crowds[kind] = recencies[kind] = 0


def _plain_merge_walks(
    states: Ints,
    offsets: Ints,
    entity: Ints,
    scale: Floats,
    weight: Floats,
    subjects: Ints,
    entities: int,
    most: int,
    into: Ints,
    merged: Ints,
) -> Ints:
    flow = scale[owners(offsets)] * weight
    reached: list[Ints] = [np.empty(0, dtype=np.int64)]
    for query, facts in enumerate(map(slice, *zip(*pairwise(offsets[states]), strict=True))):
        ends, first_met, places = np.unique(entity[facts], return_index=True, return_inverse=True)
        mass = np.bincount(places, flow[facts]) * (ends != subjects[query])
        left_out = np.sort(mass)[-most - 1] if len(mass) > most else 0
        kept = np.flatnonzero(mass > max(left_out * _MARGIN, _LEAST_MASS))
        kept = kept[first_met[kept].argsort()]
        rows = np.full(len(ends), -1)
        rows[kept] = merged[query] + np.arange(len(kept))
        into[facts], merged[query + 1] = rows[places], merged[query] + len(kept)
        reached.append(ends[kept])
    return np.concatenate(reached)


@kernel(_plain_merge_walks)
def merge_walks(
    states: Ints,
    offsets: Ints,
    entity: Ints,
    scale: Floats,
    weight: Floats,
    subjects: Ints,
    entities: int,
    most: int,
    into: Ints,
    merged: Ints,
) -> Ints:
    """The entities of the next states: for each query, the `most` to which the most probability flows.

    Query i has the present states `states[i]:states[i + 1]`, and `merged` gets the same for the next. A fact
    carries its `weight` times its state's `scale`. `into` gets the next state that it leads to, or else -1.
    No walk returns to its subject.
    """
    mass, place = np.zeros(entities, dtype=np.float32), np.zeros(entities, dtype=np.int32)
    met, heap = np.empty(entities + 1, dtype=np.int32), np.empty(most + 1, dtype=np.float32)
    reached = np.empty(min(most * len(subjects), len(entity)), dtype=np.int64)
    filled = 0
    for query in range(len(subjects)):
        count = 0
        for state in range(states[query], states[query + 1]):
            for fact in range(np.uint64(offsets[state]), np.uint64(offsets[state + 1])):
                end = np.uint32(entity[fact])
                met[np.uint64(count)] = end
                count += place[end] == 0
                place[end] = 1
                mass[end] += scale[state] * weight[fact]
        mass[subjects[query]] = 0
        for slot in range(most + 1):
            heap[slot] = 0
        for item in range(count if count > most else 0):
            keep_largest(heap, mass[met[item]])
        least = max(heap[0] * _MARGIN, _LEAST_MASS)
        for item in range(count):
            place[met[item]] = -1
            if mass[met[item]] > least:
                reached[filled], place[met[item]] = met[item], filled
                filled += 1
        merged[query + 1] = filled
        for fact in range(np.uint64(offsets[states[query]]), np.uint64(offsets[states[query + 1]])):
            into[fact] = place[np.uint32(entity[fact])]
        for item in range(count):
            mass[met[item]] = place[met[item]] = 0
    return reached[:filled]
