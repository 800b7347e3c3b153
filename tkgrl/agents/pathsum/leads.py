"""Leads: the relation by which a partner best points to a subject's next new answer."""

import numpy as np

from tkgrl._utils.arrays import Ints, owners
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.agents.pathsum.traces.reading import Traces

_PARTNERS = 8
_MEDIUM = 2  # The time constant under which facts are weighed.


def ranked_leads(traces: Traces, queries: TimedQueries, answers: Ints, count: int) -> Ints:
    """[count, relations]: the other r by which "s to m, then m r e" most often found each q's answer e.

    Only answers that were not yet partners of their subject count. A relation with too few is its own lead.
    """
    relations = 2 * traces.history.num_relations
    pairs = traces.find("s e", traces.probes(queries.subject, queries.relation, answers, queries.before))
    new = np.flatnonzero(traces.last_step(pairs) < 0)
    queries, answers = queries.take(new), answers[new]
    offsets, partners = traces.history.strongest_partners(
        queries.subject, queries.relation, queries.before, _PARTNERS, traces.scheme.constants[0]
    )
    query = owners(offsets)
    links = traces.split(
        "s e", "q", traces.probes(partners, queries.relation[query], answers[query], queries.before[query])
    )
    via = partners[owners(links.offsets)]
    of = queries.take(query[owners(links.offsets)])
    whole = traces.find("s q", traces.probes(via, links.value, via, of.before))
    chance = traces.counts(links.found, of.before)[:, _MEDIUM] / (
        traces.counts(whole, of.before)[:, _MEDIUM] + 0.5
    )

    other = links.value != of.relation
    codes, rows = np.unique((of.relation * relations + links.value)[other], return_inverse=True)
    relation, lead = np.divmod(codes, relations)
    order = np.lexsort((-np.bincount(rows, chance[other], minlength=len(codes)), relation))
    relation = relation[order]
    lead = lead[order]
    leads = np.tile(np.arange(relations), (count, 1))
    rank = np.arange(len(order)) - np.searchsorted(relation, relation)
    leads[rank[rank < count], relation[rank < count]] = lead[rank < count]
    return leads
