"""How near each candidate is to the subject, by ways of two and three hops. Only the review reads these.

A query weighs every entity x in eight ways, each summing to one:

    0, 1, 2   its fast, medium and plain count of facts with the subject
    3         the same for the relation asked
    4         like 2, but sparing hubs more
    5         how alike its partners and the subject's are
    6, 7      how much it deals with the subject's recent partners, and with its past answers

A candidate's numbers are the means, under each of those, of five strengths of its own tie with x: fast,
medium, plain, as the object of the relation asked, and as the object of that relation's lead.
"""

from typing import NamedTuple

import numpy as np

from tkgrl.agents.pathsum.policy import Choices
from tkgrl.arrays import Floats, Ints, kernel, owners
from tkgrl.graph.trace_tables import LANES, PLAIN
from tkgrl.graph.traces import Traces
from tkgrl.nn.lanes import add_to, load, rough_log2, store

NUMBERS = 5 * LANES
_FAST, _MEDIUM = 1, 3


class Ties(NamedTuple):
    """Lists of entities, each with its trace. List i is `offsets[i]:offsets[i + 1]`."""

    offsets: Ints
    entity: Ints
    trace: Floats
    damping: Floats  # 1 / sqrt(the entity's number of facts)


def _ties(traces: Traces, key: str, entities: Ints, relations: Ints, before: Ints) -> tuple[Ties, Ints]:
    """The objects of `key` for each distinct probe, and the list of each of `entities`."""
    probes, lists = traces.distinct(key, traces.probes(entities, relations, entities, before))
    objects = traces.split(key, "e", probes)
    degree = traces.history.degree(objects.value, np.repeat(probes.before, np.diff(objects.offsets)))
    damping = 1 / np.sqrt(degree.astype(np.float32))
    return Ties(objects.offsets, objects.value, traces.read(objects, probes.before), damping), lists


def nearness(choices: Choices, offsets: Ints, candidates: Ints) -> Floats:
    """[candidates, NUMBERS]. Ways of three hops start with one of the partners that the policy weighed."""
    traces, asked, owner = choices.traces, choices.asked, owners(offsets)
    rows = np.concatenate([np.arange(len(asked.subject)), owner, owners(choices.offsets)])
    entities = np.concatenate([asked.subject, candidates, choices.partners])
    ties, lists = _ties(traces, "s", entities, asked.relation[rows], asked.before[rows])

    # The subjects' answers; then who had each candidate as the object of the relation, and of its lead.
    half = traces.history.num_relations
    inverses = [(relation[owner] + half) % (2 * half) for relation in (asked.relation, choices.leads)]
    answers, answer_lists = _ties(
        traces,
        "s q",
        np.concatenate([asked.subject, candidates, candidates]),
        np.concatenate([asked.relation, *inverses]),
        np.concatenate([asked.before, asked.before[owner], asked.before[owner]]),
    )
    out = np.empty((len(owner), NUMBERS), dtype=np.float32)
    weights, reached = np.zeros((2, traces.history.num_entities, LANES), dtype=np.float32)
    _measure(ties, lists, answers, answer_lists, entities, offsets, choices.offsets, weights, reached, out)
    return out


@kernel
def _measure(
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
    """`lists` and `entities` run over the subjects, then the candidates, then the partners.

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


@kernel
def _strength(trace: Floats, tie: int) -> np.float32:
    return trace[tie, _MEDIUM] + np.float32(0.3) * trace[tie, PLAIN]
