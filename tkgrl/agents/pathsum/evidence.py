"""An answer's probability under the policy, split into paths with their dated facts."""

from collections import defaultdict

import numpy as np

from tkgrl._kernels.routes import SPEEDS
from tkgrl._kernels.traces import FIELDS
from tkgrl.agents.pathsum.policy import Choices
from tkgrl.interfaces.paths import FACTS_SHOWN, Hop, Path, Support
from tkgrl.nn.indexing import values

# A route's kind of step goes by the first of these words in its key. With it is what the facts shown share.
_KINDS = {
    "s": ("fact", "s"),
    "Gs": ("group-mates", "Gs q"),
    "Rs": ("role-mates", "Rs q"),
    "Ge": ("group", ""),
}
_JUMP = ("jump", "q")

_Kind = tuple[str, str]


def _kind(key: str) -> _Kind:
    return next((kind for word, kind in _KINDS.items() if word in key.split()), _JUMP)


def support(choices: Choices, answer: int, limit: int) -> Support:
    """The `limit` likeliest paths of a single query to `answer`.

    Walks that visit the same entities by the same kinds of step are one path, whatever their routes' speeds.
    """
    subject, asked, direct = int(choices.asked.subject[0]), int(choices.asked.relation[0]), _KINDS["s"]
    relations: dict[tuple[int | None, _Kind], int] = {}  # Of the route that carries most of each path.
    weights: dict[tuple[int | None, _Kind], float] = defaultdict(float)  # By partner passed, and last step.
    at_subject, at_partner = (
        values(actions.policy).astype(float) * actions.chances(np.array([answer]))
        for actions in choices.actions
    )
    weights[None, _JUMP], weights[None, direct] = at_subject[0, 0], at_partner[:, 0].sum()
    for table, routes, passed in (
        (at_subject, choices.actions[0].routes, [None]),
        (at_partner, choices.actions[1].routes, choices.partners.tolist()),
    ):
        by_route = table[:, 1:].reshape(len(table), len(routes), len(SPEEDS)).sum(axis=2)
        rows, numbers = by_route.nonzero()
        for row, number in sorted(zip(rows, numbers, strict=True), key=by_route.__getitem__):
            route = routes[number]
            weights[passed[row], _kind(route.key)] += by_route[row, number]
            relations[passed[row], _kind(route.key)] = int(route.standing.field("q")[row])

    paths = []
    for partner, kind in sorted(filter(weights.get, weights), key=weights.__getitem__, reverse=True)[:limit]:
        first = [] if partner is None else [_hop(choices, subject, direct, asked, partner)]
        here = subject if partner is None else partner
        last = _hop(choices, here, kind, relations.get((partner, kind), asked), answer)
        paths.append(Path(float(weights[partner, kind]), (*first, last)))
    return Support(paths, float(sum(weights.values())))


def _hop(choices: Choices, here: int, kind: _Kind, relation: int, to: int) -> Hop:
    """A step with the latest facts behind it, among them the latest that has `relation`."""
    traces, before = choices.traces, choices.asked.before
    history, ends = traces.history, np.array([to])
    back = history.latest_edges(ends, before, history.degree(ends))
    forwards = (back.relation + history.num_relations) % (2 * history.num_relations)
    steps, shared = before - back.gap, [FIELDS.index(word) for word in kind[1].split()]
    facts = traces.probes(back.entity, forwards, np.full(len(steps), to), steps).values
    probe = traces.probes(np.array([here]), np.array([relation]), ends, before).values
    matching = np.flatnonzero((facts[:, shared] == probe[:, shared]).all(axis=1))
    telling = matching[forwards[matching] == relation][:1]
    shown = sorted(list(dict.fromkeys([*telling, *matching[:FACTS_SHOWN]]))[:FACTS_SHOWN])
    edges = ((int(back.entity[i]), int(forwards[i]), to, int(steps[i])) for i in shown)
    return Hop(kind[0], to, tuple(edges))
