"""What a walk is paid: for where it ends, or for its path at each hop."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np

from tkgrl._kernels.rewards import add_observations, maximise_likelihood
from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Floats, Ints, distinct_queries, run_starts, sorting_order
from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.plugins import code_name
from tkgrl.data.columns import OBJECT, RELATION, queries_of
from tkgrl.data.dataset import with_inverses
from tkgrl.envs.critic import CriticPredictions, QueryRows

CRITIC_WEIGHT, CRITIC_TOP = 0.1, 16


class Reward(Protocol):
    """Pays walks for where they end. A plain function of these four arguments will do.

    One that has no `pays_misses` is taken to pay for them.
    """

    @property
    def pays_misses(self) -> bool:
        """Whether a walk can earn anything away from the answer. If not, training skips hopeless states."""

    def __call__(self, facts: Ints, entity: Ints, gap: Ints, rng: np.random.Generator) -> Floats:
        """The reward of each walk, which was asked for the object of its row of `facts` [W, 4].

        It ended on `entity`, by a fact that is `gap` steps old. Any random draws come from `rng`.
        """


class SparseReward:
    """1 for the query's own answer. Any other entity earns 0, even if it is true at that time too."""

    pays_misses = False

    def __call__(self, facts: Ints, entity: Ints, gap: Ints, rng: np.random.Generator) -> Floats:
        return (entity == facts[:, OBJECT]).astype(np.float64)


class AnyAnswerReward:
    """1 for any entity that answers the query at its time, among the facts `true` [F, 4]."""

    pays_misses = True

    def __init__(self, true: Ints) -> None:
        queries, rows = distinct_queries(queries_of(true))
        self._rows = QueryRows(queries)
        self._true = np.unique(rows * limits.ENTITIES + true[:, OBJECT])

    def __call__(self, facts: Ints, entity: Ints, gap: Ints, rng: np.random.Generator) -> Floats:
        sought = self._rows(facts) * limits.ENTITIES + entity
        is_true = self._true.take(np.searchsorted(self._true, sought), mode="clip") == sought
        return (is_true | (entity == facts[:, OBJECT])).astype(
            np.float64
        )  # A teacher may have drawn another.


@dataclass(frozen=True, eq=False)
class DirichletReward:
    """The sparse reward times `1 + strength * p[gap]`, with p drawn from the relation's Dirichlet."""

    alphas: Floats  # [2 * relations, window], from `fit_gap_dirichlets`
    strength: float = 1.0
    pays_misses = False

    def __call__(self, facts: Ints, entity: Ints, gap: Ints, rng: np.random.Generator) -> Floats:
        rewards = SparseReward()(facts, entity, gap, rng)
        shaped = np.flatnonzero((rewards > 0) & (gap >= 1) & (gap <= self.alphas.shape[1]))
        relation = facts[shaped, RELATION]
        # One entry of a Dirichlet draw is Beta distributed, so the others need not be drawn.
        alpha = self.alphas[relation, gap[shaped] - 1]
        others = np.maximum(self._totals[relation] - alpha, 1e-12)
        rewards[shaped] += self.strength * rng.beta(alpha, others)
        return rewards

    @cached_property
    def _totals(self) -> Floats:
        return self.alphas.sum(axis=1)


@dataclass(frozen=True, eq=False)
class CriticReward:
    """`base` for a hit, 1 or more. A miss earns `weight`, below 1, times its probability in `beliefs`."""

    base: Reward
    beliefs: CriticPredictions
    weight: float = CRITIC_WEIGHT
    pays_misses = True

    def __call__(self, facts: Ints, entity: Ints, gap: Ints, rng: np.random.Generator) -> Floats:
        credit = self.weight * self.beliefs(facts, entity)
        return self.base(facts, entity, gap, rng) + credit * (entity != facts[:, OBJECT])


@dataclass(frozen=True)
class Walked:
    """W walks just after a hop, as a path reward is handed them. It returns what that hop earns, [W].

    Attributes:
        facts: [W, 4], the fact whose object each walk was asked for.
        path: [W, hops so far, 3], the relation, the entity and the gap of each hop.
        ended: Whether this hop was the last.
        stay: The relation id of staying in place.
        rng: For any random draws.
    """

    facts: Ints
    path: Ints
    ended: bool
    stay: int
    rng: np.random.Generator

    @property
    def entity(self) -> Ints:
        """Where each walk stands."""
        return self.path[:, -1, 1]

    @property
    def gap(self) -> Ints:
        """The steps from the last fact that each walk crossed to its query, or 0 if it has crossed none."""
        return self.path[:, -1, 2]

    @property
    def moved(self) -> Bools:
        """Which walks crossed a fact on this hop."""
        return self.path[:, -1, 0] != self.stay

    @property
    def hit(self) -> Bools:
        """Which walks have ended, and on their answer."""
        return (self.entity == self.facts[:, OBJECT]) & self.ended


PathReward = Callable[[Walked], Floats]


def pays_paths(reward: Any) -> bool:
    """Whether `reward` takes one `Walked`, and not the four arguments of a `Reward`."""
    for count in (4, 1) if callable(reward) else ():
        try:
            inspect.signature(reward).bind(*range(count))
        except TypeError:
            continue
        except ValueError:  # Compiled code, which shows no signature.
            return False
        return count == 1
    raise UserError(
        f"The reward {quoted(code_name(reward))} must be a function of (walked), "
        "or of (facts, entity, gap, rng)."
    )


def pays_misses(reward: Any) -> bool:
    """Whether `reward` may pay anything, or charge anything, away from the answer."""
    return bool(getattr(reward, "pays_misses", True))


def checked_payments(reward: Any, paid: Any, walks: int) -> Floats:
    """What `reward` `paid` as a fresh array, refused unless it is one finite number for each of `walks`."""
    try:
        array = np.array(paid, dtype=np.float64)
    except (TypeError, ValueError):
        fault = f"returned {quoted(paid)}"
    else:
        if array.shape == (walks,) and np.isfinite(array).all():
            return array
        fault = (
            "returned NaN or infinity" if array.shape == (walks,) else f"returned shape {list(array.shape)}"
        )
    raise UserError(f"The reward {code_name(reward)} {fault}. It must give one finite number for each walk.")


@dataclass(frozen=True, eq=False)
class EndRewards:
    """The sum of some rewards for where a walk ends, each checked by name."""

    parts: tuple[Any, ...]

    @property
    def pays_misses(self) -> bool:
        return any(map(pays_misses, self.parts))

    def __call__(self, facts: Ints, entity: Ints, gap: Ints, rng: np.random.Generator) -> Floats:
        if not len(facts):
            return np.zeros(0)
        return np.sum(
            [checked_payments(part, part(facts, entity, gap, rng), len(facts)) for part in self.parts], axis=0
        )


@dataclass(frozen=True, eq=False)
class PathRewards:
    """The sum of some rewards of either form, as one path reward. Each is checked by name."""

    for_paths: tuple[PathReward, ...]
    at_end: EndRewards

    @classmethod
    def of(cls, *parts: Any) -> Self:
        at_end = tuple(part for part in parts if not pays_paths(part))
        return cls(tuple(filter(pays_paths, parts)), EndRewards(at_end))

    def __call__(self, walked: Walked) -> Floats:
        total = np.zeros(count := len(walked.facts))
        for part in self.for_paths:
            total += checked_payments(part, part(walked), count)
        if walked.ended:
            total += self.at_end(walked.facts, walked.entity, walked.gap, walked.rng)
        return total


@dataclass(frozen=True, eq=False)
class Bonus:
    """What `reward` pays beyond the sparse reward's 1 for a hit, so that it can be added to another."""

    reward: Reward

    @property
    def pays_misses(self) -> bool:
        return pays_misses(self.reward)

    def __call__(self, facts: Ints, entity: Ints, gap: Ints, rng: np.random.Generator) -> Floats:
        return self.reward(facts, entity, gap, rng) - (entity == facts[:, OBJECT])


@dataclass(frozen=True, eq=False)
class CriticBaseline:
    """Takes from every walk the critic's probability of its query's answer, which no action can change."""

    predictions: CriticPredictions

    def __call__(self, facts: Ints, entity: Ints, gap: Ints, rng: np.random.Generator) -> Floats:
        return -self.predictions(facts, facts[:, OBJECT])


def _fit_histograms(entries: Floats, totals: Floats) -> Floats:
    """Alpha, from how many observations have each value at each entry [K, values], and each sum [sums]."""
    alpha = np.ones(len(entries))
    if totals[1:].any():
        above, totals_above = (
            np.ascontiguousarray(counts[..., :0:-1].cumsum(axis=-1)[..., ::-1])
            for counts in (entries, totals)
        )
        maximise_likelihood(above, totals_above, alpha)
    return alpha


def fit_gap_dirichlets(facts: Ints, num_relations: int, window: int) -> Floats:
    """Alpha [2 * num_relations, window] for each relation and inverse; entry k is for a gap of k + 1.

    Each fact is one observation: how often its answer occurred at each of the `window` steps before it.
    A relation without any such occurrence gets the flat distribution.
    """
    _, relation, answer, step = with_inverses(facts, num_relations).T
    span = int(step.max(initial=0)) + window + 1
    # One slot for each entity and step at which it occurs, sorted by entity and then time.
    codes = answer * span + step
    order = sorting_order(codes)
    starts = run_starts(codes := codes[order])
    slots = codes[starts]
    counts = np.diff(starts, append=len(codes))
    steps = slots % span
    firsts = np.searchsorted(slots, slots - window)
    sums = starts - starts[firsts]

    # Facts of one relation and slot are the same observation.
    observed = relation[order] * len(slots) + np.repeat(np.arange(len(slots)), counts)
    observed, all_copies = np.unique(observed, return_counts=True)
    relation, all_ends = np.divmod(observed, len(slots))
    alphas = np.ones((2 * num_relations, window))
    for first, last in pairwise([*run_starts(relation), len(relation)]):
        ends, copies = all_ends[first:last], all_copies[first:last]
        entries = np.zeros((window, min(counts.max(), sums[ends].max()) + 1))
        add_observations(steps, counts, firsts[ends], ends, copies, entries)
        alphas[relation[first]] = _fit_histograms(entries, np.bincount(sums[ends], copies).astype(float))
    return alphas
