"""The nearness of candidates to a subject. `agents/pathsum/nearness.py` defines each of its numbers."""

from typing import NamedTuple

import numpy as np

from tkgrl._kernels.compiling import kernel, subroutine
from tkgrl._kernels.lanes import add_to, exp, load, plain_exp, plain_rough_log2, rough_log2, store
from tkgrl._kernels.traces import LANES, PLAIN
from tkgrl._utils.arrays import Floats, Ints

_FAST, _MEDIUM = 1, 3
_PLAIN_SHARE = np.float32(0.3)  # Of the plain count in the strength of a past answer.


class Ties(NamedTuple):
    """Lists of entities, each with its counts. List i is `offsets[i]:offsets[i + 1]`.

    A row has the ties of all of its `lists` [parts, rows], whose counts it must decay by the `ages`.
    """

    offsets: Ints
    entity: Ints
    counts: Floats  # [ties, LANES]
    lists: Ints
    ages: Ints  # [parts, rows], in steps.
    rates: Floats  # [1, LANES]


def _ties_of(ties: Ties, row: int) -> tuple[Ints, Floats]:
    parts = [slice(ties.offsets[number], ties.offsets[number + 1]) for number in ties.lists[:, row]]
    ages = ties.ages[:, row].astype(np.float32)  # As in the kernel, 1 + a faded count must round to 1.
    counts = [ties.counts[part] * plain_exp(-age * ties.rates) for part, age in zip(parts, ages, strict=True)]
    return np.concatenate([ties.entity[part] for part in parts]), plain_rough_log2(1 + np.concatenate(counts))


def _plain_measure_nearness(
    ties: Ties,
    answers: Ties,
    degrees: Ints,
    times: Ints,
    entities: Ints,
    candidates: Ints,
    partners: Ints,
    weights: Floats,
    reached: Floats,
    out: Floats,
) -> None:
    queries = len(candidates) - 1
    for query in range(queries):
        near, through = np.zeros(weights.shape), np.zeros(weights.shape)
        damping = np.maximum(degrees[times[query]], 1) ** -0.5
        met, trace = _ties_of(ties, query)
        near[met, :3] = trace[:, [_FAST, _MEDIUM, PLAIN]] * damping[met, None]
        near[met, 4] = trace[:, PLAIN] * damping[met] ** 2
        met, trace = _ties_of(answers, query)
        near[met, 3] = (trace[:, _MEDIUM] + _PLAIN_SHARE * trace[:, PLAIN]) * damping[met]

        for at in queries + len(out) + np.arange(partners[query], partners[query + 1]):
            met, trace = _ties_of(ties, at)
            through[met, 5:] += np.outer(trace[:, PLAIN], near[entities[at], [2, 1, 3]])
        through[entities[query]] = 0
        through[:, 5] = through[:, 5] ** 2 * damping
        near += through * damping[:, None]
        near *= 1000 / (near.sum(axis=0) + 1e-3)

        for candidate in range(candidates[query], candidates[query + 1]):
            met, trace = _ties_of(ties, queries + candidate)
            means = list(trace[:, [_FAST, _MEDIUM, PLAIN]].T @ near[met])
            for part in range(2):
                met, trace = _ties_of(answers, queries + candidate + part * len(out))
                means.append((trace[:, _MEDIUM] + _PLAIN_SHARE * trace[:, PLAIN]) @ near[met])
            out[candidate] = plain_rough_log2(1 + np.concatenate(means))


@kernel(_plain_measure_nearness)
def measure_nearness(
    ties: Ties,
    answers: Ties,
    degrees: Ints,
    times: Ints,
    entities: Ints,
    candidates: Ints,
    partners: Ints,
    weights: Floats,
    reached: Floats,
    out: Floats,
) -> None:
    """Fill `out` [candidates, 5 * LANES].

    The rows of `ties`, and `entities`, run over the subjects, then the candidates, then the partners.
    Each query has the row of `degrees` [steps, entities] that `times` gives.
    `weights` and `reached` [entities, LANES] are zero before and after each query.
    """
    queries, one = len(candidates) - 1, np.float32(1)
    met, is_met = np.empty(len(weights) + 1, dtype=np.uint32), np.zeros(len(weights), dtype=np.bool_)
    entity, trace = np.empty(len(weights), dtype=np.uint32), np.empty(weights.shape, dtype=np.float32)
    row = np.zeros((2, LANES), dtype=np.float32)
    for query in range(queries):
        degree = degrees[times[query]]
        count = np.int64(_read(ties, query, entity, trace))  # Of the entities met.
        for tie in range(count):
            x = entity[tie]
            met[tie], is_met[x], damp = x, True, one / np.sqrt(np.float32(degree[x]))
            weights[x, 0], weights[x, 1] = trace[tie, _FAST] * damp, trace[tie, _MEDIUM] * damp
            weights[x, 2], weights[x, 4] = trace[tie, PLAIN] * damp, trace[tie, PLAIN] * damp * damp
        for tie in range(_read(answers, query, entity, trace)):
            weights[entity[tie], 3] = _strength(trace, tie) / np.sqrt(np.float32(degree[entity[tie]]))

        # Two hops: the ties of each weighed partner, under three of that partner's weights.
        for at in range(queries + len(out) + partners[query], queries + len(out) + partners[query + 1]):
            via = entities[at]
            row[0, 5], row[0, 6], row[0, 7] = weights[via, 2], weights[via, 1], weights[via, 3]
            carried = load(row, 0, 0, LANES)
            for tie in range(_read(ties, at, entity, trace)):
                met[np.uint64(count)] = x = entity[tie]
                count += not is_met[x]
                is_met[x] = True
                add_to(reached, x, 0, trace[tie, PLAIN] * carried)
        store(reached, entities[query], 0, 0 * load(row, 0, 0, LANES))
        sums = 0 * load(row, 0, 0, LANES) + 1e-3
        for x in met[:count]:
            damp = one / np.sqrt(np.float32(degree[x]))
            reached[x, 5] *= reached[x, 5] * damp
            add_to(weights, x, 0, damp * load(reached, x, 0, LANES))
            sums = sums + load(weights, x, 0, LANES)
        store(row, 1, 0, sums)
        for lane in range(LANES):
            row[1, lane] = np.float32(1000) / row[1, lane]
        scale = load(row, 1, 0, LANES)

        for candidate in range(candidates[query], candidates[query + 1]):
            at = queries + candidate
            fast = medium = plain = 0 * scale
            for tie in range(_read(ties, at, entity, trace)):
                weight = load(weights, entity[tie], 0, LANES)
                fast = fast + trace[tie, _FAST] * weight
                medium = medium + trace[tie, _MEDIUM] * weight
                plain = plain + trace[tie, PLAIN] * weight
            store(out, candidate, 0, rough_log2(one + fast * scale))
            store(out, candidate, LANES, rough_log2(one + medium * scale))
            store(out, candidate, 2 * LANES, rough_log2(one + plain * scale))
            for part in range(2):
                named = 0 * scale
                for tie in range(_read(answers, at + part * len(out), entity, trace)):
                    named = named + _strength(trace, tie) * load(weights, entity[tie], 0, LANES)
                store(out, candidate, (3 + part) * LANES, rough_log2(one + named * scale))
        for x in met[:count]:
            is_met[x] = False
            store(weights, x, 0, 0 * scale)
            store(reached, x, 0, 0 * scale)


@subroutine
def _read(ties: Ties, row: int, entity: Ints, trace: Floats) -> np.uint64:
    """Write the entities that `row` is tied to, and log2(1 + each count). Returns how many they are."""
    count = np.uint64(0)
    for part in range(len(ties.lists)):
        listed = ties.lists[part, row]
        decay = exp(-ties.ages[part, row] * load(ties.rates, 0, 0, LANES)) + 1e-10  # Never subnormal.
        for tie in range(np.uint64(ties.offsets[listed]), np.uint64(ties.offsets[listed + 1])):
            entity[count] = ties.entity[tie]
            store(trace, count, 0, rough_log2(1 + load(ties.counts, tie, 0, LANES) * decay))
            count += np.uint64(1)
    return count


@subroutine
def _strength(trace: Floats, tie: int) -> np.float32:
    return trace[tie, _MEDIUM] + _PLAIN_SHARE * trace[tie, PLAIN]
