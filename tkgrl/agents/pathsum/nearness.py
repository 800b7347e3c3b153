"""What only the review reads: how near each of the policy's top answers is to the subject."""

import numpy as np

from tkgrl._kernels.nearness import Ties, measure_nearness
from tkgrl._kernels.traces import LANES
from tkgrl._utils.arrays import Floats, Ints, owners
from tkgrl.agents.pathsum.choices import Choices
from tkgrl.agents.pathsum.traces.objects import object_lists
from tkgrl.agents.pathsum.traces.reading import Traces

NUMBERS = 5 * LANES


def nearness(choices: Choices, offsets: Ints, candidates: Ints) -> Floats:
    """[candidates, NUMBERS]. How near each is to the subject, by ways of two and three hops.

    A query weighs every entity x in eight ways, each summing to one:

        0, 1, 2   its fast, medium and plain count of facts with the subject
        3         the same for the relation asked
        4         like 2, but sparing hubs more
        5         how alike its partners and the subject's are
        6, 7      how much it deals with the subject's recent partners, and with its past answers

    A candidate's numbers are the means, under each of those, of five strengths of its own tie with x:
    fast, medium, plain, as the object of the relation asked, and as the object of that relation's lead.
    Ways of three hops start with one of the partners that the policy weighed.
    """
    traces = choices.traces
    queries = choices.asked
    owner = owners(offsets)
    rows = np.concatenate([np.arange(len(queries.subject)), owner, owners(choices.offsets)])
    entities = np.concatenate([queries.subject, candidates, choices.partners])
    ties = _ties(traces, "s", entities, queries.relation[rows], queries.before[rows])

    # The subjects' answers; then who had each candidate as the object of the relation, and of its lead.
    half = traces.history.num_relations
    inverses = [(relation[owner] + half) % (2 * half) for relation in (queries.relation, choices.leads)]
    answers = _ties(
        traces,
        "s q",
        np.concatenate([queries.subject, candidates, candidates]),
        np.concatenate([queries.relation, *inverses]),
        np.concatenate([queries.before, queries.before[owner], queries.before[owner]]),
    )
    out = np.empty((len(owner), NUMBERS), dtype=np.float32)
    weights, reached = np.zeros((2, traces.history.num_entities, LANES), dtype=np.float32)
    steps, times = np.unique(queries.before, return_inverse=True)
    degrees = traces.history.degrees_before(np.arange(traces.history.num_entities), steps)
    measure_nearness(ties, answers, degrees, times, entities, offsets, choices.offsets, weights, reached, out)
    return out


def _ties(traces: Traces, key: str, entities: Ints, relations: Ints, before: Ints) -> Ties:
    """The objects of `key` for each of `entities`."""
    sizes, entity, counts, lists, ages = (list[np.ndarray]() for _ in range(5))
    rows = traces.probes(entities, relations, entities, before)
    for objects, probes, of_rows in object_lists(traces, key, rows):
        lists.append(of_rows + sum(len(earlier) for earlier in sizes))
        sizes.append(np.diff(objects.offsets))
        entity.append(objects.value)
        counts.append(traces.counts(objects.found, np.repeat(probes.before - 1, sizes[-1])))
        ages.append(before - probes.before[of_rows])
    offsets = np.append(0, np.concatenate(sizes).cumsum())
    return Ties(
        offsets,
        np.concatenate(entity),
        np.concatenate(counts),
        np.stack(lists),
        np.stack(ages),
        traces.rates[None],
    )
