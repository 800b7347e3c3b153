"""PathSum's walk to a relation: draw a past fact that is like the pair's, and take its relation or a sequel.

How far to trust each route is fitted by replaying earlier facts, so it needs no training and no weights.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from tkgrl._kernels.routes import SPEEDS
from tkgrl._kernels.traces import FIELDS, LANES
from tkgrl._utils.arrays import Floats, Ints, owners, ragged_rows
from tkgrl._utils.tensors import as_numpy
from tkgrl.agents.pathsum.traces.keys import usable
from tkgrl.agents.pathsum.traces.reading import Probes, Traces
from tkgrl.data.columns import ENDS, PAIR_OBJECT, QUERY_STEP, RELATION, STEP, SUBJECT
from tkgrl.data.dataset import with_inverses
from tkgrl.interfaces.paths import Hop, Path, Support, merged

# Each route's kind of step, and the key of the facts that it draws from.
_ROUTES = {
    "fact": "s e",
    "sequel": "s e",
    "subject's habit": "s",
    "object's habit": "e",
    "group-mates": "Gs Ge",
    "role-mates": "Rs Re same",
    "jump": "",
}
_GATE_KEYS = ("s e", "s", "e")
_GATE_FACTS, _SEQUEL_FACTS = 2_000, 30_000  # The latest that are replayed, and those before them.
_FIRST_FIT, _GROWTH = 64, 1.5  # It is fitted again each time that the history has grown so much.
_ANY = 1e-4  # The chance of any relation at all.

_STAND_INS = 8


class _Draws(NamedTuple):
    """The relations at which one route ends."""

    row: Ints
    relation: Ints
    chance: Floats  # [draws, SPEEDS]
    drawn: Ints  # The relation of the fact that was drawn.


class _Sequels(NamedTuple):
    """For each relation, those that a pair went on to."""

    offsets: Ints
    relation: Ints
    share: Floats


class RelationWalk:
    """Answers `(subject, object)` from the facts that `traces` has before the step `before`."""

    def __init__(self, traces: Traces, before: int) -> None:
        self._traces, self._before = traces, before
        self._relations = 2 * traces.history.num_relations
        grouped = traces.scheme.attributes.informative
        self._routes = {kind: key for kind, key in _ROUTES.items() if usable([key], grouped)}
        self._facts = traces.history.until(before).facts()
        fits = math.floor(math.log(max(len(self._facts), 1) / _FIRST_FIT, _GROWTH))
        size = int(_FIRST_FIT * _GROWTH**fits) if fits >= 0 else 0
        self._sequels, self._gate = traces.kept(("relations", size), lambda: self._fit(self._facts[:size]))

    def distribution(self, pairs: Ints) -> Floats:
        """[Q, 2 * relations]"""
        shares = np.zeros(len(pairs) * self._relations)
        for draws, mass in self._walks(pairs):
            shares += np.bincount(draws.row * self._relations + draws.relation, mass, len(shares))
        shares = shares.reshape(len(pairs), -1) + _ANY / self._relations
        return shares / shares.sum(axis=1, keepdims=True)

    def support(self, pair: Ints, answers: Ints) -> list[Support]:
        """The paths to each of the relations `answers`, given that the subject acts towards the object."""
        walks = self._walks(pair[None])
        forwards = self._relations // 2
        whole = sum(float(mass[draws.relation < forwards].sum()) for draws, mass in walks) + _ANY / 2
        supports = []
        for answer in answers.tolist():
            paths = []
            for (kind, key), (draws, mass) in zip(self._routes.items(), walks, strict=True):
                if len(matching := np.flatnonzero(draws.relation == answer)):
                    facts = self._cited(pair, key, int(draws.drawn[matching[mass[matching].argmax()]]))
                    paths.append(
                        Path(
                            float(mass[matching].sum() / whole),
                            (Hop.over(kind, int(pair[PAIR_OBJECT]), facts),),
                        )
                    )
            supports.append(
                Support(paths, sum(path.weight for path in paths) + _ANY / self._relations / whole)
            )
        return supports

    def _walks(self, pairs: Ints) -> list[tuple[_Draws, Floats]]:
        """For each route, its draws and the probability of each."""
        probes = self._probes(pairs, np.full(len(pairs), self._before))
        routes, inputs = self._read(probes, self._sequels)
        weights = as_numpy(_softmax(inputs @ self._gate, _closed(routes, len(pairs))))
        return [(draws, (draws.chance * weights[draws.row, n]).sum(axis=1)) for n, draws in enumerate(routes)]

    def _probes(self, pairs: Ints, before: Ints) -> Probes:
        return self._traces.probes(
            pairs[:, SUBJECT], np.zeros(len(pairs), dtype=np.int64), pairs[:, PAIR_OBJECT], before
        )

    def _draws(self, key: str, probes: Probes) -> _Draws:
        traces = self._traces
        parts = traces.split(key, "q", probes)
        whole = traces.find(key, probes)
        row, latest = owners(parts.offsets), traces.last_step(whole)
        chance = (
            traces.counts(parts.found, latest[row])[:, SPEEDS] / traces.counts(whole, latest)[row][:, SPEEDS]
        )
        return _Draws(row, parts.value.astype(np.int64), chance, parts.value)

    def _read(self, probes: Probes, sequels: _Sequels) -> tuple[list[_Draws], torch.Tensor]:
        """The draws of each route, and the traces that the gate reads."""
        by_key = {key: self._draws(key, probes) for key in set(self._routes.values())}
        pair = by_key["s e"]
        offsets, items = ragged_rows(sequels.offsets, pair.relation)
        source = owners(offsets)
        chance = pair.chance[source] * sequels.share[items, None]
        followed = _Draws(pair.row[source], sequels.relation[items], chance, pair.relation[source])
        inputs = np.ones((len(probes.before), len(_GATE_KEYS) * LANES + 1), dtype=np.float32)
        for number, key in enumerate(_GATE_KEYS):
            entries = self._traces.find(key, probes)
            self._traces.write(entries, probes.before, probes.before, inputs, number * LANES)
        routes = [followed if kind == "sequel" else by_key[key] for kind, key in self._routes.items()]
        return routes, torch.from_numpy(inputs).double()

    def _fit(self, facts: Ints) -> tuple[_Sequels, torch.Tensor]:
        """The sequels, and the gate: a linear map from traces to the logits of each route at each speed."""
        cut = len(facts) - min(len(facts) // 3, _GATE_FACTS)
        earlier, latest = (
            with_inverses(part, self._relations // 2) for part in (facts[:cut][-_SEQUEL_FACTS:], facts[cut:])
        )
        pair = self._draws("s e", self._probes(earlier[:, ENDS], earlier[:, STEP]))
        codes, rows = np.unique(
            pair.relation * self._relations + earlier[pair.row, RELATION], return_inverse=True
        )
        first, then = np.divmod(codes, self._relations)
        weight = np.bincount(rows, pair.chance[:, 0])
        offsets = np.searchsorted(first, np.arange(self._relations + 1))
        sequels = _Sequels(offsets, then, weight / np.bincount(first, weight)[first])

        gate = torch.zeros(len(_GATE_KEYS) * LANES + 1, len(self._routes) * len(SPEEDS), dtype=torch.float64)
        if not len(latest):
            return sequels, gate
        routes, inputs = self._read(self._probes(latest[:, ENDS], latest[:, STEP]), sequels)
        hits = np.zeros((len(latest), len(routes), len(SPEEDS)))
        for number, draws in enumerate(routes):
            right = draws.relation == latest[draws.row, RELATION]
            np.add.at(hits[:, number], draws.row[right], draws.chance[right])
        closed = _closed(routes, len(latest))
        optimiser = torch.optim.LBFGS([gate.requires_grad_()], max_iter=60, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            likelihoods = (_softmax(inputs @ gate, closed) * torch.from_numpy(hits)).sum(dim=(1, 2))
            total = (gate.square().sum() - (likelihoods + _ANY / self._relations).log().sum()) / len(latest)
            total.backward()
            return total

        optimiser.step(loss)
        return sequels, gate.detach()

    def _cited(self, pair: Ints, key: str, relation: int) -> Ints:
        """The facts of `relation` that match the pair under `key`, latest first."""
        forwards = self._relations // 2
        facts = np.unique(self._facts[self._facts[:, RELATION] == relation % forwards], axis=0)
        facts = with_inverses(facts, forwards)[len(facts) :] if relation >= forwards else facts
        shared = [FIELDS.index(word) for word in key.split()]
        of_facts = self._probes(facts[:, ENDS], facts[:, STEP])
        wanted = self._probes(pair[None], np.zeros(1, int))
        facts = facts[(of_facts.values[:, shared] == wanted.values[:, shared]).all(axis=1)]
        return facts[np.argsort(-facts[:, STEP], kind="stable")]


def _closed(routes: list[_Draws], count: int) -> torch.Tensor:
    """[Q, routes, 1]: those with no fact to draw."""
    return torch.from_numpy(np.stack([np.bincount(draws.row, minlength=count) == 0 for draws in routes], 1))[
        ..., None
    ]


def _softmax(logits: torch.Tensor, closed: torch.Tensor) -> torch.Tensor:
    """[Q, routes, SPEEDS]: one softmax over the open routes at all speeds."""
    shaped = logits.view(len(logits), -1, len(SPEEDS))
    return shaped.masked_fill(closed, -1e9).flatten(1).softmax(dim=1).view_as(shaped)


def stand_ins(traces: Traces, examples: Ints, step: int) -> tuple[Ints, Floats]:
    """[Q, K] each: the likeliest relations for the pair of each `(subject, object, step)`, and their weights.

    An example's own step counts as its past, but nothing from the query's `step` on does.
    """
    shares = np.empty((len(examples), 2 * traces.history.num_relations))
    for seen in np.unique(examples[:, QUERY_STEP]).tolist():
        of_step = examples[:, QUERY_STEP] == seen
        shares[of_step] = RelationWalk(traces, min(seen + 1, step)).distribution(examples[of_step, :2])
    relations = np.argsort(-shares, axis=1, kind="stable")[:, :_STAND_INS]
    weights = np.take_along_axis(shares, relations, axis=1)
    return relations, weights / weights.sum(axis=1, keepdims=True)


def mixed_support(supports: list[Support], weights: Floats) -> Support:
    """One answer's evidence under several relations. Paths by the same stops count as the heaviest."""
    pairs = zip(supports, weights.tolist(), strict=True)
    scaled = (path.scaled(weight) for support, weight in pairs for path in support.paths)
    alike = merged(scaled, lambda path: tuple((hop.kind, hop.to) for hop in path.hops))
    paths = [Path(sum(path.weight for path in group), group[0].hops) for group in alike]
    return Support(paths, float(weights @ [support.total for support in supports]))
