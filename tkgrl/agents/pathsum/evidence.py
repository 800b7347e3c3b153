"""An answer's probability under the policy, split into paths with their dated facts.

A last hop draws one past fact, so its probability splits exactly among facts. The walks straight from the
subject are grouped by whose fact they drew, whatever their route, so no two of those paths share a fact.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from tkgrl._kernels.routes import SPEEDS
from tkgrl._kernels.traces import FIELDS
from tkgrl._utils.arrays import Bools, Floats, Ints
from tkgrl._utils.tensors import as_numpy
from tkgrl.agents.pathsum.actions import Route
from tkgrl.agents.pathsum.choices import Choices
from tkgrl.agents.pathsum.traces.reading import Probes
from tkgrl.data.columns import RELATION, STEP, SUBJECT
from tkgrl.interfaces.paths import Hop, Path, Support

_ASKED_WEIGHT = 8.0  # In the order of a pair's history, of a fact with the relation asked.


class _FactsInto:
    """The facts and inverses whose object is `entity`: all that a hop to it can have drawn."""

    def __init__(self, choices: Choices, entity: int) -> None:
        self._traces, self._entity = choices.traces, entity
        self.edges, rows = self._traces.history.until(choices.asked.before[0]).edges_into(entity)
        self._rows = rows if self._traces.scheme.counts_rows else np.ones(len(rows))
        self._constants = np.array(self._traces.scheme.constants)[SPEEDS]

    @cached_property
    def _fields(self) -> Ints:
        source, relation, target, step = self.edges.T
        return self._traces.probes(source, relation, target, step).values

    @cached_property
    def _new(self) -> Bools:
        traces, steps = self._traces, self.edges[:, STEP].copy()
        return traces.scheme.are_new(steps, traces.last_step(traces.find("s e", Probes(self._fields, steps))))

    def matching(self, key: str, probe: Ints) -> Bools:
        """Which agree with the field values `probe` under `key`."""
        shared = [FIELDS.index(word) for word in key.split() if word != "new"]
        matches = (self._fields[:, shared] == probe[shared]).all(axis=1)
        return matches & self._new if "new" in key.split() else matches

    def drawn(self, route: Route, row: int, mass: Floats) -> Floats:
        """Each one's part of the `mass` [SPEEDS] that ends here by `route`, from its `row`."""
        return self._shared_out(self.matching(route.key, route.standing.values[row]), mass)

    def of_pair(self, source: int, relation: int, mass: float) -> Floats:
        """The network reads a pair's history whole, so its `mass` is shared out by age and `relation`."""
        weights = self._shared_out(self.edges[:, SUBJECT] == source, np.ones(len(SPEEDS)))
        weights[self.edges[:, RELATION] == relation] *= _ASKED_WEIGHT
        return mass * weights / (weights.sum() or 1)

    def hop(self, kind: str, weights: Floats, among: Bools) -> Hop:
        """Its facts by weight, but led by one of the relation that weighs most in all."""
        order = np.flatnonzero(among)[np.argsort(-weights[among], kind="stable")]
        if len(relations := self.edges[order, RELATION]):
            lead = int((relations == np.bincount(relations, weights[order]).argmax()).argmax())
            order[: lead + 1] = np.roll(order[: lead + 1], 1)
        return Hop.over(kind, self._entity, self.edges[order])

    def _shared_out(self, among: Bools, mass: Floats) -> Floats:
        weights, steps = np.zeros(len(among)), self.edges[among, STEP]
        if len(steps):
            # Bounded, so that every fact that could be drawn keeps some weight.
            each = self._rows[among] * np.exp(((steps - steps[0]) / self._constants[:, None]).clip(-300))
            weights[among] = mass / each.sum(axis=1) @ each
        return weights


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
    source, routes = facts.edges[:, SUBJECT], choices.actions[1].routes
    straight = facts.of_pair(subject, asked_relation, tables[1][:, 0].sum())
    for route, mass in zip(choices.actions[0].routes, at_subject[0], strict=True):
        straight += facts.drawn(route, 0, mass) if mass.any() else 0

    def through(partner: int, kind: str, weights: Floats) -> tuple[Hop, ...]:
        first = _FactsInto(choices, partner)
        crossed = first.hop(
            "fact", first.of_pair(subject, asked_relation, 1), first.edges[:, SUBJECT] == subject
        )
        return crossed, facts.hop(kind, weights, weights > 0)

    leap = "jump" if choices.traces.scheme.attributes.holds_nearly_all(answer) else "group"
    # Hops are made only for the paths that are listed.
    weighted_paths: list[tuple[float, Callable[[], tuple[Hop, ...]]]] = []
    for row in np.flatnonzero(at_partner.any(axis=(1, 2))).tolist():
        onward, partner = np.zeros(len(source)), int(partners[row])
        for route, mass in zip(routes, at_partner[row], strict=True):
            onward += facts.drawn(route, row, mass) if mass.any() else 0
        # Going by way of the answer, or ending on the subject's own fact, tells nothing more than that fact.
        needless = (source == subject) | (partner in (subject, answer))
        straight += onward * needless
        for kind, of_kind in (("fact", source == partner), (leap, source != partner)):
            weights = onward * (of_kind & ~needless)
            weighted_paths.append((weights.sum(), partial(through, partner, kind, weights)))

    def at_once(kind: str, among: Bools) -> tuple[Hop, ...]:
        return (facts.hop(kind, straight, among),)

    left, anywhere = straight > 0, tables[0][0, 0]
    for kind, of_kind in _kinds(choices, facts):
        weighted_paths.append(
            (
                straight[left & of_kind].sum() + (anywhere if kind == "jump" else 0),
                partial(at_once, kind, left & of_kind),
            )
        )
        left = left & ~of_kind
    heaviest = sorted((path for path in weighted_paths if path[0] > 0), key=lambda path: -path[0])[:limit]
    return Support(
        [Path(float(weight), hops()) for weight, hops in heaviest], float(sum(map(np.sum, tables)))
    )


def _kinds(choices: Choices, facts: _FactsInto) -> list[tuple[str, Bools]]:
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
    return [*kinds, ("jump", np.ones(len(facts.edges), dtype=bool))]
