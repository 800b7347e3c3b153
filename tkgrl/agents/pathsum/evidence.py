"""An answer's probability under the policy, split into paths with their dated facts.

A last hop draws one past fact, so its probability splits exactly among facts. The walks straight from the
subject are grouped by whose fact they drew, whatever their route, so no two of those paths share a fact.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tkgrl._kernels.routes import SPEEDS
from tkgrl._kernels.traces import FIELDS
from tkgrl._utils.arrays import Bools, Floats, Ints
from tkgrl._utils.tensors import as_numpy
from tkgrl.agents.pathsum.actions import Route
from tkgrl.agents.pathsum.choices import Choices
from tkgrl.data.columns import RELATION, STEP, SUBJECT
from tkgrl.interfaces.paths import Hop, Path, Support

_ASKED_WEIGHT = 8.0  # In the order of a pair's history, of a fact with the relation asked.


class _Weighted(NamedTuple):
    """Some `rows` of a list of facts, in rising order, and the `weights` of those."""

    rows: Ints
    weights: Floats

    def only(self, kept: Bools) -> "_Weighted":
        return _Weighted(self.rows[kept], self.weights[kept])


def _summed(parts: list[_Weighted]) -> _Weighted:
    rows, places = np.unique(np.concatenate([part.rows for part in parts]), return_inverse=True)
    weights = np.bincount(places, np.concatenate([part.weights for part in parts]), len(rows))
    return _Weighted(rows, weights.astype(float, copy=False))


class _FactsInto:
    """The facts and inverses whose object is `entity`: all that a hop to it can have drawn.

    A hub has millions, so those of one source are found without reading the rest again.
    """

    def __init__(self, choices: Choices, entity: int) -> None:
        self._traces, self._entity = choices.traces, entity
        self.edges, rows = self._traces.history.until(choices.asked.before[0]).edges_into(entity)
        self._rows = rows if self._traces.scheme.counts_rows else np.ones(len(rows))
        self._constants = np.array(self._traces.scheme.constants)[SPEEDS]
        self._is_source = np.zeros(self._traces.history.num_entities, dtype=bool)
        self._is_source[choices.partners] = self._is_source[choices.asked.subject] = True
        self._matches: dict[tuple[object, ...], Ints] = {}

    @cached_property
    def _near(self) -> Ints:
        """The rows of the facts from the subject and from its weighed partners."""
        return np.flatnonzero(self._is_source[self.edges[:, SUBJECT]])

    def matching(self, key: str, probe: Ints) -> Ints:
        """The rows that agree with the field values `probe` under `key`."""
        shared = [FIELDS.index(word) for word in key.split() if word != "new"]
        if (name := (key, *probe[shared].tolist())) not in self._matches:
            traces, wanted = self._traces, dict(zip(FIELDS, probe.tolist(), strict=True))
            rows = self._from(wanted["s"]) if "s" in key.split() else np.arange(len(self.edges))
            if "q" in key.split():
                rows = rows[self.edges[rows, RELATION] == wanted["q"]]
            if not {"s", "q"}.issuperset(key.split()):
                facts = traces.probes(*self.edges[rows].T)
                matches = (facts.values[:, shared] == probe[shared]).all(axis=1)
                if "new" in key.split():
                    last_meetings = traces.last_step(traces.find("s e", facts))
                    matches &= traces.scheme.are_new(facts.before, last_meetings)
                rows = rows[matches]
            self._matches[name] = rows
        return self._matches[name]

    def drawn(self, routes: list[Route], row: int, masses: Floats) -> list[_Weighted]:
        """How the mass [SPEEDS] that ends here by each of the `routes` from `row` splits among the facts."""
        return [
            self._shared_out(self.matching(route.key, route.standing.values[row]), mass)
            for route, mass in zip(routes, masses, strict=True)
            if mass.any()
        ]

    def of_pair(self, source: int, relation: int, mass: float) -> _Weighted:
        """The network reads a pair's history whole, so its `mass` is shared out by age and `relation`."""
        rows, weights = self._shared_out(self._from(source), np.ones(len(SPEEDS)))
        weights[self.edges[rows, RELATION] == relation] *= _ASKED_WEIGHT
        return _Weighted(rows, mass * weights / (weights.sum() or 1))

    def hop(self, kind: str, facts: _Weighted) -> Hop:
        """Its `facts` by weight, but led by one of the relation that weighs most in all."""
        order = np.argsort(-facts.weights, kind="stable")
        rows = facts.rows[order]
        if len(relations := self.edges[rows, RELATION]):
            lead = int((relations == np.bincount(relations, facts.weights[order]).argmax()).argmax())
            rows[: lead + 1] = np.roll(rows[: lead + 1], 1)
        return Hop.over(kind, self._entity, self.edges[rows])

    def _from(self, source: int) -> Ints:
        return self._near[self.edges[self._near, SUBJECT] == source]

    def _shared_out(self, rows: Ints, mass: Floats) -> _Weighted:
        if not len(steps := self.edges[rows, STEP]):
            return _Weighted(rows, np.zeros(0))
        # Bounded, so that every fact that could be drawn keeps some weight.
        each = self._rows[rows] * np.exp(((steps - steps[0]) / self._constants[:, None]).clip(-300))
        return _Weighted(rows, mass / each.sum(axis=1) @ each)


def support(choices: Choices, answer: int, limit: int) -> Support:
    """The `limit` likeliest paths of a single query to `answer`."""
    subject = int(choices.asked.subject[0])
    asked_relation = int(choices.asked.relation[0])
    facts = _FactsInto(choices, answer)
    partners = choices.partners
    tables = [
        as_numpy(table.policy).astype(float) * table.chances(np.array([answer])) for table in choices.actions
    ]
    at_subject, at_partner = (
        table[:, 1:].reshape(len(table), len(actions.routes), len(SPEEDS))
        for table, actions in zip(tables, choices.actions, strict=True)
    )
    straight = [facts.of_pair(subject, asked_relation, tables[1][:, 0].sum())]
    straight += facts.drawn(choices.actions[0].routes, 0, at_subject[0])

    def through(partner: int, kind: str, last: _Weighted) -> tuple[Hop, ...]:
        first = _FactsInto(choices, partner)
        return first.hop("fact", first.of_pair(subject, asked_relation, 1)), facts.hop(kind, last)

    leap = "jump" if choices.traces.scheme.attributes.holds_nearly_all(answer) else "group"
    # Hops are made only for the paths that are listed.
    weighted_paths: list[tuple[float, Callable[[], tuple[Hop, ...]]]] = []
    for row in np.flatnonzero(at_partner.any(axis=(1, 2))).tolist():
        onward, partner = (
            _summed(facts.drawn(choices.actions[1].routes, row, at_partner[row])),
            int(partners[row]),
        )
        source = facts.edges[onward.rows, SUBJECT]
        # Going by way of the answer, or ending on the subject's own fact, tells nothing more than that fact.
        needless = (source == subject) | (partner in (subject, answer))
        straight.append(onward.only(needless))
        for kind, of_kind in (("fact", source == partner), (leap, source != partner)):
            last = onward.only(of_kind & ~needless & (onward.weights > 0))
            weighted_paths.append((last.weights.sum(), partial(through, partner, kind, last)))

    def at_once(kind: str, drawn: _Weighted) -> tuple[Hop, ...]:
        return (facts.hop(kind, drawn),)

    weights, anywhere = np.zeros(len(facts.edges)), tables[0][0, 0]
    for part in straight:
        weights[part.rows] += part.weights
    for kind, rows in _kinds(choices, facts):
        drawn = _Weighted(rows, weights[rows]).only(weights[rows] > 0)
        weight = drawn.weights.sum() + (anywhere if kind == "jump" else 0)
        weighted_paths.append((weight, partial(at_once, kind, drawn)))
        weights[rows] = 0
    heaviest = sorted((path for path in weighted_paths if path[0] > 0), key=lambda path: -path[0])[:limit]
    return Support(
        [Path(float(weight), hops()) for weight, hops in heaviest], float(sum(map(np.sum, tables)))
    )


def _kinds(choices: Choices, facts: _FactsInto) -> list[tuple[str, Ints]]:
    """The kinds of a step from the subject, and their facts. A fact belongs to the first that has it.

    To go by a group that holds nearly everyone is only a jump.
    """
    keys = {route.key: route.standing.values[0] for route in choices.actions[0].routes}
    named = {"fact": "s", "group-mates": "Gs q", "role-mates": "Rs q", "group": "Ge"}
    is_vague = partial(choices.traces.scheme.attributes.holds_nearly_all, int(choices.asked.subject[0]))
    kinds = [
        (kind, facts.matching(key, keys[key]))
        for kind, key in named.items()
        if key in keys and (kind == "fact" or not is_vague(kind == "role-mates"))
    ]
    return [*kinds, ("jump", np.arange(len(facts.edges)))]
