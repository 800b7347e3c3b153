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

import numpy as np

from tkgrl._kernels.nearness import Ties, measure_nearness
from tkgrl._kernels.traces import LANES
from tkgrl.agents.pathsum.choices import Choices
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.core.arrays import Floats, Ints, owners

NUMBERS = 5 * LANES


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
    measure_nearness(
        ties, lists, answers, answer_lists, entities, offsets, choices.offsets, weights, reached, out
    )
    return out
