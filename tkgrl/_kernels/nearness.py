"""The nearness of candidates to a subject. `agents/pathsum/review.py` defines each of its numbers."""

from typing import NamedTuple

import numpy as np

from tkgrl._kernels.compiling import kernel, subroutine
from tkgrl._kernels.lanes import add_to, load, plain_rough_log2, rough_log2, store
from tkgrl._kernels.traces import LANES, PLAIN
from tkgrl._utils.arrays import Floats, Ints

_FAST, _MEDIUM = 1, 3
_PLAIN_SHARE = np.float32(0.3)  # Of the plain count in the strength of a past answer.


class Ties(NamedTuple):
    """Lists of entities, each with its trace. List i is `offsets[i]:offsets[i + 1]`."""

    offsets: Ints
    entity: Ints
    trace: Floats
    damping: Floats  # 1 / sqrt(the entity's number of facts)


def _list_of(ties: Ties, number: int) -> tuple[Ints, Floats, Floats]:
    its_ties = slice(ties.offsets[number], ties.offsets[number + 1])
    return ties.entity[its_ties], ties.trace[its_ties], ties.damping[its_ties]


def _plain_measure_nearness(
    ties: Ties,
    lists: Ints,
    answers: Ties,
    answer_lists: Ints,
    entities: Ints,
    candidates: Ints,
    partners: Ints,
    weights: Floats,
    reached: Floats,
    out: Floats,
) -> None:
    queries = len(candidates) - 1
    for query in range(queries):
        near, through, damping = np.zeros(weights.shape), np.zeros(weights.shape), np.zeros(len(weights))
        met, trace, damp = _list_of(ties, lists[query])
        near[met, :3] = trace[:, [_FAST, _MEDIUM, PLAIN]] * damp[:, None]
        near[met, 4], damping[met] = trace[:, PLAIN] * damp**2, damp
        met, trace, damp = _list_of(answers, answer_lists[query])
        near[met, 3] = (trace[:, _MEDIUM] + _PLAIN_SHARE * trace[:, PLAIN]) * damp

        for at in queries + len(out) + np.arange(partners[query], partners[query + 1]):
            met, trace, damp = _list_of(ties, lists[at])
            through[met, 5:] += np.outer(trace[:, PLAIN], near[entities[at], [2, 1, 3]])
            damping[met] = damp
        through[entities[query]] = 0
        through[:, 5] = through[:, 5] ** 2 * damping
        near += through * damping[:, None]
        near *= 1000 / (near.sum(axis=0) + 1e-3)

        for candidate in range(candidates[query], candidates[query + 1]):
            met, trace, _ = _list_of(ties, lists[queries + candidate])
            means = list(trace[:, [_FAST, _MEDIUM, PLAIN]].T @ near[met])
            for part in range(2):
                met, trace, _ = _list_of(answers, answer_lists[queries + candidate + part * len(out)])
                means.append((trace[:, _MEDIUM] + _PLAIN_SHARE * trace[:, PLAIN]) @ near[met])
            out[candidate] = plain_rough_log2(1 + np.concatenate(means))


@kernel(_plain_measure_nearness)
def measure_nearness(
    ties: Ties,
    lists: Ints,
    answers: Ties,
    answer_lists: Ints,
    entities: Ints,
    candidates: Ints,
    partners: Ints,
    weights: Floats,
    reached: Floats,
    out: Floats,
) -> None:
    """Fill `out` [candidates, 5 * LANES].

    `lists` and `entities` run over the subjects, then the candidates, then the partners.
    `weights` and `reached` [entities, LANES] are zero before and after each query.
    """
    queries, one = len(candidates) - 1, np.float32(1)
    met, damping = np.empty(len(weights) + 1, dtype=np.uint32), np.zeros(len(weights), dtype=np.float32)
    row = np.zeros((2, LANES), dtype=np.float32)
    offsets, entity, trace, _ = ties
    for query in range(queries):
        count = 0  # Of the entities met, which are those with a damping.
        for tie in range(offsets[lists[query]], offsets[lists[query] + 1]):
            x, damp = entity[tie], ties.damping[tie]
            met[count], damping[x] = x, damp
            count += 1
            weights[x, 0], weights[x, 1] = trace[tie, _FAST] * damp, trace[tie, _MEDIUM] * damp
            weights[x, 2], weights[x, 4] = trace[tie, PLAIN] * damp, trace[tie, PLAIN] * damp * damp
        for tie in range(answers.offsets[answer_lists[query]], answers.offsets[answer_lists[query] + 1]):
            weights[answers.entity[tie], 3] = _strength(answers.trace, tie) * answers.damping[tie]

        # Two hops: the ties of each weighed partner, under three of that partner's weights.
        for at in range(queries + len(out) + partners[query], queries + len(out) + partners[query + 1]):
            via = entities[at]
            row[0, 5], row[0, 6], row[0, 7] = weights[via, 2], weights[via, 1], weights[via, 3]
            carried = load(row, 0, 0, LANES)
            for tie in range(np.uint64(offsets[lists[at]]), np.uint64(offsets[lists[at] + 1])):
                x = np.uint32(entity[tie])
                met[np.uint64(count)] = x
                count += damping[x] == 0
                damping[x] = ties.damping[tie]
                add_to(reached, x, 0, trace[tie, PLAIN] * carried)
        store(reached, entities[query], 0, 0 * load(row, 0, 0, LANES))
        sums = 0 * load(row, 0, 0, LANES) + 1e-3
        for x in met[:count]:
            reached[x, 5] *= reached[x, 5] * damping[x]
            add_to(weights, x, 0, damping[x] * load(reached, x, 0, LANES))
            sums = sums + load(weights, x, 0, LANES)
        store(row, 1, 0, sums)
        for lane in range(LANES):
            row[1, lane] = np.float32(1000) / row[1, lane]
        scale = load(row, 1, 0, LANES)

        for candidate in range(candidates[query], candidates[query + 1]):
            at = queries + candidate
            fast = medium = plain = 0 * scale
            for tie in range(np.uint64(offsets[lists[at]]), np.uint64(offsets[lists[at] + 1])):
                weight = load(weights, np.uint32(entity[tie]), 0, LANES)
                fast = fast + trace[tie, _FAST] * weight
                medium = medium + trace[tie, _MEDIUM] * weight
                plain = plain + trace[tie, PLAIN] * weight
            store(out, candidate, 0, rough_log2(one + fast * scale))
            store(out, candidate, LANES, rough_log2(one + medium * scale))
            store(out, candidate, 2 * LANES, rough_log2(one + plain * scale))
            for part in range(2):
                listed, named = answer_lists[at + part * len(out)], 0 * scale
                for tie in range(answers.offsets[listed], answers.offsets[listed + 1]):
                    named = named + _strength(answers.trace, tie) * load(
                        weights, answers.entity[tie], 0, LANES
                    )
                store(out, candidate, (3 + part) * LANES, rough_log2(one + named * scale))
        for x in met[:count]:
            damping[x] = 0
            store(weights, x, 0, 0 * scale)
            store(reached, x, 0, 0 * scale)


@subroutine
def _strength(trace: Floats, tie: int) -> np.float32:
    return trace[tie, _MEDIUM] + _PLAIN_SHARE * trace[tie, PLAIN]
