"""Choosing among the ragged actions of many walks, and adding up where they end."""

from itertools import pairwise

import numpy as np

from tkgrl._kernels.compiling import kernel
from tkgrl._kernels.heap import keep_largest
from tkgrl._utils.arrays import Floats, Ints, owners


def _plain_largest(offsets: Ints, scores: Floats, widths: Ints) -> Ints:
    keys = np.where(np.isnan(scores), -np.inf, -scores)  # A NaN must reach the caller to be reported.
    rows = zip(pairwise(offsets), widths, strict=True)
    return np.concatenate(
        [start + np.sort(keys[start:end].argsort(kind="stable")[:width]) for (start, end), width in rows]
    )


@kernel(_plain_largest)
def largest(offsets: Ints, scores: Floats, widths: Ints) -> Ints:
    """The positions, in order, of each row's `widths[row]` largest scores. Of equals, the first stay."""
    chosen = np.empty(min(len(scores), widths.sum()), dtype=np.int64)
    room = np.empty(widths.max(), dtype=np.float32)
    filled = 0
    for row in range(len(offsets) - 1):
        width = widths[row]
        if width == 0:
            continue
        heap = room[:width]  # The largest so far, with the least of them on top.
        for slot in range(width):
            heap[slot] = -np.inf
        for item in range(offsets[row], offsets[row + 1]):
            if scores[item] > heap[0]:
                keep_largest(heap, scores[item])
        ties = 0
        for slot in range(width):
            ties += heap[slot] == heap[0]
        for item in range(offsets[row], offsets[row + 1]):
            if scores[item] < heap[0]:
                continue
            if not scores[item] > heap[0]:  # Equal, or NaN, which must reach the caller to be reported.
                if ties == 0:
                    continue
                ties -= 1
            chosen[filled] = item
            filled += 1
    return chosen[:filled]


def _plain_pool_paths(
    offsets: Ints, entities: Ints, policy: Floats, queries: Ints, reach: Floats, add: bool, weights: Floats
) -> None:
    walk = owners(offsets)
    (np.add if add else np.maximum).at(weights, (queries[walk], entities), reach[walk] * policy)


@kernel(_plain_pool_paths)
def pool_paths(
    offsets: Ints, entities: Ints, policy: Floats, queries: Ints, reach: Floats, add: bool, weights: Floats
) -> None:
    """Put in `weights` [queries, entities] the summed, or else the best, probability of the paths to each."""
    for walk in range(len(queries)):
        row = weights[queries[walk]]
        for action in range(offsets[walk], offsets[walk + 1]):
            entity, weight = entities[action], reach[walk] * policy[action]
            if add:
                row[entity] += weight
            elif not weight <= row[entity]:
                row[entity] = weight


def _plain_actions_reaching(offsets: Ints, entities: Ints, targets: Ints) -> Ints:
    return np.flatnonzero(entities == targets[owners(offsets)])


@kernel(_plain_actions_reaching)
def actions_reaching(offsets: Ints, entities: Ints, targets: Ints) -> Ints:
    """The actions that lead to their walk's target."""
    positions = np.empty(len(entities), dtype=np.int64)
    filled = 0
    for walk in range(len(targets)):
        for action in range(offsets[walk], offsets[walk + 1]):
            if entities[action] == targets[walk]:
                positions[filled] = action
                filled += 1
    return positions[:filled]


def _plain_draw_actions(
    offsets: Ints, policy: Floats, walkers: Floats, uniforms: Floats
) -> tuple[Ints, Floats]:
    counts = np.zeros(len(policy))
    for state, (start, end) in enumerate(pairwise(offsets)):
        reached = np.append(uniforms[state], policy[start:end].astype(float) * walkers[state]).cumsum()
        sent = np.minimum(np.floor(np.nan_to_num(reached)), walkers[state])
        sent[-1] = walkers[state]
        counts[start:end] = np.diff(sent)
    return np.flatnonzero(counts), counts[counts != 0]


@kernel(_plain_draw_actions)
def draw_actions(offsets: Ints, policy: Floats, walkers: Floats, uniforms: Floats) -> tuple[Ints, Floats]:
    """The actions that each state's walkers take, and how many take each.

    The walkers of a state stand evenly spaced along its cumulative policy, from one random offset. Each
    action gets its expected number of them, with less variance than from independent draws.
    """
    chosen, counts = np.empty(len(policy), dtype=np.int64), np.empty(len(policy), dtype=np.float64)
    filled = 0
    for state in range(len(walkers)):
        reached, sent, last = uniforms[state], 0.0, offsets[state + 1] - 1
        for action in range(offsets[state], last + 1):
            reached += policy[action] * walkers[state]
            if reached >= sent + 1 or action == last:
                due = walkers[state] if action == last else min(float(int(reached)), walkers[state])
                chosen[filled], counts[filled] = action, due - sent
                filled += 1
                sent = due
                if sent == walkers[state]:
                    break
    return chosen[:filled], counts[:filled]
