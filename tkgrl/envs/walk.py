"""The batched walk core that training, beam search and both Gymnasium faces step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, get_args

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Floats, Ints, ragged_rows
from tkgrl._utils.errors import choose
from tkgrl.data.graph.history import History, Windows
from tkgrl.envs.candidates import OFFERS, States, with_spare

TimeRule = Literal["earlier", "not-later", "any"]
Actions = Windows
Offer = Callable[[History, "Walks", States], Windows]  # A user's choice of the facts for each walk.


class FeatureSource(Protocol):
    """Gives `count` further numbers for each action."""

    @property
    def count(self) -> int: ...

    def __call__(self, history: History, walks: "Walks", actions: Actions) -> Floats: ...


@dataclass(frozen=True)
class WalkRules:
    """What a walk may do. Whatever the rules, it crosses only facts before the query's time.

    No rule on time applies to a background fact, and the next hop is held to the last dated one.

    hops: the length of every walk; it may stay where it is for some of them.
    max_actions: the most actions at a state, staying included.
    first_actions: the same for the first hop, if it is to differ.
    time_rule: how the time of a hop relates to that of the hop before it.
    distinct: after the first hop, offer only the latest fact of each (relation, entity) pair.
    delta: the most steps between the facts of successive hops.
    reach: the most steps before the query that a fact may lie.
    reach_repeats: go back no further than the Nth latest step with the query's subject and relation.
    offer: which facts are offered, where not all fit.
    """

    hops: int = 3
    max_actions: int = 50
    first_actions: int | None = None
    time_rule: TimeRule = "earlier"
    distinct: bool = False
    delta: int | None = None
    reach: int | None = None
    reach_repeats: int | None = None
    offer: str | Offer = "latest"

    def __post_init__(self) -> None:
        limits.check_count("hops", self.hops, 1, limits.HOPS)
        limits.check_count("max_actions", self.max_actions, 2, limits.ACTIONS)
        if self.first_actions is not None:
            limits.check_count("first_actions", self.first_actions, 1, limits.ACTIONS)
        for name, least in (("delta", 0), ("reach", 1), ("reach_repeats", 1)):
            if getattr(self, name) is not None:
                limits.check_count(name, getattr(self, name), least, limits.STEPS)
        choose("time rule", self.time_rule, get_args(TimeRule))
        if not (callable(self.offer) or ":" in str(self.offer)):  # An agent puts in the code that is named.
            choose("offer", self.offer, OFFERS)

    @property
    def limits_time(self) -> bool:
        """Whether some earlier facts may be out of bounds for their time."""
        return self.time_rule != "any" or self.delta is not None or bool(self.reach or self.reach_repeats)

    @property
    def most_actions(self) -> int:
        """The most actions that any hop offers."""
        return max(self.max_actions, self.first_actions or 0)


class Walks(NamedTuple):
    """Walks in progress, one a row. None of it tells the answer."""

    query: Ints  # The row of the query that it tries to answer.
    now: Ints  # That query's step.
    hop: Ints  # Hops taken.
    entity: Ints  # Where it stands.
    gap: Ints  # Steps from the last fact crossed to `now`; 0 before any, and after an undated one.
    relation: Ints  # That of its last action.
    parent: Ints  # Its row among the walks that it was stepped from.
    reach: Ints  # The largest gap that it may cross.
    dated_gap: Ints  # The gap of the last fact that had a date, to which the time rule applies.
    subject: Ints  # The entity that its query gives.
    asked: Ints  # The relation that its query asks for.

    def take(self, rows: Ints | Bools) -> "Walks":
        """Only the walks in `rows`."""
        return Walks(*(column[rows] for column in self))

    def replaced(self, rows: Bools, others: "Walks") -> "Walks":
        """These walks, with those of `others` in `rows`."""
        return Walks(*(np.where(rows, new, old) for old, new in zip(self, others, strict=True)))


def start_walks(queries: Ints, stay: int) -> Walks:
    """A walk without a limit on its reach at the subject of each query. `stay` is the id of staying."""
    rows = np.arange(len(queries))
    subject, asked, now = queries.T.astype(np.int64, order="C")
    zeros = np.zeros_like(rows)
    reach = zeros + limits.STEPS
    return Walks(
        rows,
        now,
        zeros,
        subject,
        zeros.copy(),
        zeros + stay,
        zeros.copy(),
        reach,
        zeros.copy(),
        subject.copy(),
        asked,
    )


@dataclass(frozen=True)
class Walker:
    """The dynamics: which actions a walk has, and where each leads."""

    history: History
    rules: WalkRules
    features: FeatureSource | None = None

    @property
    def stay(self) -> int:
        """The relation id of the stay action, one past the inverses."""
        return 2 * self.history.num_relations

    @property
    def slots_an_episode(self) -> int:
        """The size of a padded observation, in actions."""
        return self.rules.most_actions * (
            1 + (self.features.count // limits.FEATURES_A_SLOT if self.features else 0)
        )

    def start(self, queries: Ints) -> Walks:
        """One walk at the subject of each `(subject, relation, step)`."""
        reach = np.full(len(queries), self.rules.reach or limits.STEPS)
        if self.rules.reach_repeats:
            gaps = self.history.repeat_gaps(queries, self.rules.reach_repeats)
            reach = np.where(gaps < 0, reach, np.minimum(gaps, reach))
        return start_walks(queries, self.stay)._replace(reach=reach)

    def actions(self, walks: Walks) -> Actions:
        """The actions of each walk: a stay first, where there is one, then its candidates.

        The first hop offers a stay only to a subject without facts in reach, so there is always an action.
        """
        return self.actions_at(walks, self.states(walks))

    def states(self, walks: Walks) -> States:
        """What the rules allow each walk."""
        rules, first, history, gap = self.rules, walks.hop == 0, self.history, walks.dated_gap
        min_gap = np.zeros_like(gap) if rules.time_rule == "any" else gap + (rules.time_rule == "earlier")
        max_gap = walks.reach if rules.reach or rules.reach_repeats or rules.delta is not None else None
        if rules.delta is not None:
            min_gap = np.maximum(min_gap, gap - rules.delta)
            max_gap = np.where(gap > 0, np.minimum(walks.reach, gap + rules.delta), walks.reach)
        may_stay = ~first
        if first.any():
            entity, now = walks.entity[first], walks.now[first]
            beyond = 0 if (since := now - walks.reach[first]).max() <= 0 else history.degree(entity, since)
            has_undated = np.diff(history.background_edges(entity, now, 1).offsets) > 0
            may_stay[first] = (history.degree(entity, now) == beyond) & ~has_undated
        limit = np.where(first, rules.first_actions or rules.max_actions, rules.max_actions - 1)
        return States(walks.entity, walks.now, limit, min_gap, max_gap, ~first & rules.distinct, may_stay)

    def actions_at(self, walks: Walks, states: States) -> Actions:
        """`actions`, for `walks` that are allowed what `states` says."""
        offer, may_stay = self.rules.offer, states.spare
        if isinstance(offer, str):
            actions = OFFERS[offer](self.history, states)
        else:
            facts = offer(
                self.history, walks, states._replace(limit=states.limit * (walks.hop < self.rules.hops))
            )
            may_stay = may_stay | (np.diff(facts.offsets) == 0)
            actions = with_spare(facts, may_stay)
        stays = actions.offsets[:-1][may_stay]
        actions.relation[stays] = self.stay
        actions.entity[stays] = walks.entity[may_stay]
        actions.gap[stays] = walks.gap[may_stay]
        return actions

    def features_of(self, walks: Walks, actions: Actions) -> Floats:
        """[actions, count]. Those of a walk that has ended are zeros."""
        assert self.features is not None
        if (is_live := walks.hop < self.rules.hops).all():
            return self.features(self.history, walks, actions)
        offsets, items = ragged_rows(actions.offsets, np.flatnonzero(is_live))
        numbers = np.zeros((len(actions.gap), self.features.count), dtype=np.float32)
        live = Actions(offsets, *(column[items] for column in actions[1:]))
        numbers[items] = self.features(self.history, walks.take(is_live), live)
        return numbers

    def step(self, walks: Walks, actions: Actions, chosen: Ints) -> Walks:
        """One new walk for each position in `chosen`, so a walk may branch, go on or end."""
        parent = np.searchsorted(actions.offsets, chosen, side="right") - 1
        entity, gap, relation = (
            column[chosen].astype(np.int64) for column in (actions.entity, actions.gap, actions.relation)
        )
        query, now, hop, reach, subject, asked = (
            column[parent]
            for column in (walks.query, walks.now, walks.hop, walks.reach, walks.subject, walks.asked)
        )
        dated_gap = np.where(gap > 0, gap, walks.dated_gap[parent])
        return Walks(query, now, hop + 1, entity, gap, relation, parent, reach, dated_gap, subject, asked)

    def stayed(self, walks: Walks) -> Walks:
        """`walks` after a hop on which each stayed, whether or not that was on offer."""
        rows = np.arange(len(walks.hop))
        return walks._replace(hop=walks.hop + 1, relation=np.full_like(rows, self.stay), parent=rows)
