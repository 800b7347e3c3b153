"""Episodes as Gymnasium sees them: fixed-size arrays over the walk core. See docs/environment.md."""

import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, Literal, get_args

import numpy as np
from gymnasium import spaces

from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Floats, Ints
from tkgrl._utils.errors import UserError, choose, printable, quoted, unknown
from tkgrl._utils.plugins import listed_code, with_imports
from tkgrl.data.columns import OBJECT, STEP, queries_of, step_of_gap
from tkgrl.data.dataset import SPLITS, Dataset, check_dated, with_inverses
from tkgrl.data.graph.history import History, HistoryMode
from tkgrl.data.graph.splits import asked_facts, split_history
from tkgrl.data.loading import DatasetSource, load_dataset
from tkgrl.data.tables.options import OPTIONS
from tkgrl.envs.critic import Critic
from tkgrl.envs.features import Features, feature_functions, tried_walker
from tkgrl.envs.observations import Observation, action_masks, last_hops, observed
from tkgrl.envs.own_functions import CandidateFunction, OwnOffer
from tkgrl.envs.path_rewards import PATH_REWARDS
from tkgrl.envs.rewards import (
    CRITIC_TOP,
    CRITIC_WEIGHT,
    AnyAnswerReward,
    Bonus,
    CriticReward,
    DirichletReward,
    PathReward,
    PathRewards,
    Reward,
    SparseReward,
    Walked,
    fit_gap_dirichlets,
)
from tkgrl.envs.walk import TimeRule, Walker, WalkRules

_LARGEST = float(np.finfo(np.float32).max)

RewardName = Literal["sparse", "any-answer", "dirichlet", "length", "recency", "diversity"]


def _named_reward(name: str, data: Dataset, split: str, shaping_steps: int) -> Reward | PathReward:
    if name in ("dirichlet", "recency", "any-answer"):
        check_dated(data, f"The reward {name}")
    if name == "any-answer":
        return AnyAnswerReward(with_inverses(data.split(split), data.num_relations))
    if name == "dirichlet":
        return DirichletReward(fit_gap_dirichlets(data.train, data.num_relations, shaping_steps))
    return PATH_REWARDS[name]() if name in PATH_REWARDS else SparseReward()


def _offer(offer: Any) -> str | OwnOffer:
    [offer] = with_imports("offer", [offer])
    return OwnOffer(offer) if callable(offer) and not isinstance(offer, OwnOffer) else offer


def _tried_walker(history: History, rules: WalkRules, features: Any, data: Dataset, asked: Ints) -> Walker:
    if isinstance(features, Features):
        return Walker(history, rules, features)
    functions = feature_functions(with_imports("feature", listed_code("features", features)), data)
    return tried_walker(history, rules, functions, asked)


def _checked_facts(rows: Any, data: Dataset) -> Ints:
    facts = np.asarray(rows)
    bounds = [data.num_entities, 2 * data.num_relations, data.num_entities, limits.STEPS]
    is_table = facts.ndim == 2 and facts.shape[1] == 4 and len(facts) > 0 and facts.dtype.kind in "iu"
    if not is_table or facts.min() < 0 or (facts.max(axis=0) >= bounds).any():
        raise UserError("asked must be rows of this dataset's ids: subject, relation, object and step.")
    return facts


def check_keywords(settings: Mapping[str, Any]) -> None:
    """Refuse any of `settings` that `Episodes` does not take."""
    known = [name for name in inspect.signature(Episodes).parameters if name != "count"]
    for keyword in settings:
        if keyword in OPTIONS and keyword not in known:
            raise UserError(
                f"{keyword} is for reading a table: give dataset=tkgrl.load_dataset(..., {keyword}=...)."
            )
        if keyword in ("num_envs", "autoreset_mode"):
            raise UserError(f"{keyword} is for the vector environment. Use gymnasium.make_vec.")
        if keyword not in known:
            raise unknown("keyword", keyword, [*known, "render_mode"])


def checked_options(options: Any, known: Collection[str]) -> Mapping[str, Any]:
    """The `options` of a call of `reset`, which must all be `known`."""
    if not isinstance(options, Mapping | None):
        raise UserError(f"The options of reset must be a dict, not {quoted(options)}.")
    for option in options or {}:
        choose("option", option, known)
    return options or {}


class Episodes:
    """`count` walks at once, each asked for the object of one fact of `split`, or of its inverse.

    Only the reward reads the answers. Training gives a view of its own as `history`, and its own facts and
    inverses as `asked`. Unless `padded`, an observation has ragged `actions` and no `mask`, which is faster.
    """

    def __init__(
        self,
        count: int,
        dataset: DatasetSource = "demo",
        split: str = "train",
        history: HistoryMode | History = "single-step",
        hops: int = 3,
        max_actions: int = 50,
        first_actions: int | None = None,
        time_rule: TimeRule = "not-later",
        distinct: bool = False,
        reward: RewardName | Reward | PathReward = "sparse",
        shaping_steps: int = 300,
        delta: int | None = None,
        reach: int | None = None,
        reach_repeats: int | None = None,
        critic: str | os.PathLike[str] | Critic | Callable[..., Any] | None = None,
        critic_weight: float = CRITIC_WEIGHT,
        critic_top: int = CRITIC_TOP,
        asked: Ints | None = None,
        padded: bool = True,
        offer: str | CandidateFunction | OwnOffer = "latest",
        features: str | CandidateFunction | Sequence[str | CandidateFunction] | Features | None = None,
    ) -> None:
        rules = WalkRules(
            hops, max_actions, first_actions, time_rule, distinct, delta, reach, reach_repeats, _offer(offer)
        )
        limits.check_count("num_envs", count, 1, limits.ACTION_SLOTS // rules.most_actions)
        limits.check_count("shaping_steps", shaping_steps, 1, limits.SHAPING_STEPS)
        limits.check_count("critic_top", critic_top, 1, limits.CRITIC_ANSWERS)
        if not (isinstance(critic_weight, int | float) and 0 <= critic_weight < 1):
            raise UserError(f"critic_weight must be from 0 to below 1, not {quoted(critic_weight)}.")
        for name, flag in (("distinct", distinct), ("padded", padded)):
            if not isinstance(flag, bool | np.bool_):
                raise UserError(f"{name} must be True or False, not {quoted(flag)}.")
        if not callable(reward):
            choose("reward", reward, get_args(RewardName))
        self.dataset = data = load_dataset(dataset)
        choose("split", split, SPLITS)
        if asked is not None:
            asked = _checked_facts(asked, data)
        view = history if isinstance(history, History) else split_history(data, split, history)
        self.split, self.history, self.padded = split, history, padded
        self.asked = with_inverses(asked_facts(data, split), data.num_relations) if asked is None else asked
        self.walker = _tried_walker(view, rules, features, data, self.asked)
        limits.check_count("num_envs", count, 1, limits.ACTION_SLOTS // self.walker.slots_an_episode)
        parts = [_named_reward(reward, data, split, shaping_steps) if isinstance(reward, str) else reward]
        if critic is not None:
            if isinstance(history, History) or asked is not None:
                raise UserError(
                    "A critic answers only for a split's own facts and history. Leave those to it."
                )
            # Runs are a layer above the environments, and bring in torch, so they are imported only here.
            run = (
                critic
                if isinstance(critic, Critic)
                else import_module("tkgrl.training.fit").critic_from(critic, data)
            )
            predictions = run.beliefs(data, split, history, critic_top)
            parts.append(Bonus(CriticReward(SparseReward(), predictions, critic_weight)))
        self._reward = PathRewards.of(*parts)

        self.rows = np.zeros(count, dtype=np.int64)  # Of `asked`.
        self.illegal = np.zeros(count, dtype=np.int64)
        self._path = np.zeros((count, hops, 3), dtype=np.int64)
        self._walks = self.walker.start(queries_of(self.asked[self.rows]))
        self._actions = self.walker.actions(self._walks)

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(self.walker.rules.most_actions)

    @property
    def observation_space(self) -> spaces.Dict:
        """Ids stand in integer boxes, so that libraries pass them on as indices and not one-hot."""
        rules, stay = self.walker.rules, self.walker.stay
        entity = max(self.dataset.num_entities - 1, 1)
        step = max(self.dataset.num_steps, int(self.asked[:, STEP].max()))

        def box(highest: list[int], *rows: int) -> spaces.Box:
            return spaces.Box(0, np.tile(highest, (*rows, 1)), dtype=np.int64)

        space = spaces.Dict(
            query=box([entity, stay - 1, step]),
            position=box([entity, step]),
            hop=box([rules.hops]),
            path=box([stay, entity, step], rules.hops),
            actions=box([stay, entity, step], rules.most_actions),
            mask=spaces.MultiBinary(rules.most_actions),
        )
        if features := self.walker.features:
            space["features"] = spaces.Box(
                -_LARGEST, _LARGEST, (rules.most_actions, features.count), np.float32
            )
        return space

    @property
    def ended(self) -> Bools:
        return self._walks.hop == self.walker.rules.hops

    @property
    def hit(self) -> Bools:
        """Which episodes have ended on their answer."""
        return self.ended & (self._walks.entity == self.asked[self.rows, OBJECT])

    def restart(self, which: Bools, rng: np.random.Generator, rows: Any = None) -> None:
        """Begin new episodes in `which`: on `rows` of `asked`, one an episode, or on random ones."""
        if rows is None:
            self.rows[which] = rng.integers(len(self.asked), size=int(which.sum()))
        else:
            self.rows[which] = self._checked(rows, "The option 'index'", len(self.asked))[which]
        fresh = self.walker.start(queries_of(self.asked[self.rows]))
        self._walks = self._walks.replaced(which, fresh)
        self._path[which], self.illegal[which] = 0, 0
        self._actions = self.walker.actions(self._walks)

    def step(self, choices: Any, rng: np.random.Generator) -> Floats:
        """Take one action in each episode that has not ended, and return the rewards.

        A masked action is counted, and stays in place.
        """
        choices = self._checked(choices, "The action", self.walker.rules.most_actions)
        walks, offsets, live = self._walks, self._actions.offsets, ~self.ended
        legal = choices < np.diff(offsets)
        moved = self.walker.step(walks, self._actions, offsets[:-1] + choices * legal)
        self._walks = walks = walks.replaced(live, moved.replaced(~legal, self.walker.stayed(walks)))
        self.illegal += live & ~legal
        self._path[live, walks.hop[live] - 1] = last_hops(walks)[live]
        self._actions = self.walker.actions(walks)
        rewards, hops = np.zeros(len(live)), self.walker.rules.hops
        for hop in range(1 if self._reward.for_paths else hops, hops + 1):
            if (paid := live & (walks.hop == hop)).any():
                facts, path = self.asked[self.rows[paid]], self._path[paid, :hop]
                rewards[paid] = self._reward(Walked(facts, path, hop == hops, self.walker.stay, rng))
        return rewards

    def masks(self) -> Bools:
        return action_masks(self._actions, self.walker.rules.most_actions)

    def observe(self) -> Observation:
        queries = queries_of(self.asked[self.rows])
        slots = self.walker.rules.most_actions if self.padded else None
        features = self.walker.features_of(self._walks, self._actions) if self.walker.features else None
        return observed(queries, self._walks, self._path, self._actions, features, slots)

    def describe(self) -> dict[str, Any]:
        """A batch of infos."""
        masks = {"action_mask": self.masks().view(np.int8)} if self.padded else {}
        return masks | {"illegal_actions": self.illegal.copy(), "is_success": self.hit}

    def render(self, episode: int) -> str:
        """The query, the hops so far and the actions on offer. Each fact is written as the data holds it."""
        data, (here, relation, _, now) = self.dataset, self.asked[self.rows[episode]]

        def line(step: int, start: str, relation: int, end: str) -> str:
            name = data.relations[relation % data.num_relations]
            time = data.timeline.label_if_dated(step)
            subject, object_ = (start, end) if relation < data.num_relations else (end, start)
            return ("" if time is None else f"{time}  ") + f"{subject} --[{name}]--> {object_}"

        def move(start: int, relation: int, end: int, gap: int) -> str:
            if relation == self.walker.stay:
                return "stay"
            return line(step_of_gap(now, gap), data.entities[start], relation, data.entities[end])

        lines = [f"query  {line(now, data.entities[here], relation, '?')}"]
        for hop, (relation, entity, gap) in enumerate(self._path[episode, : self._walks.hop[episode]], 1):
            lines.append(f"hop {hop}  {move(here, relation, entity, gap)}")
            here = entity
        lines.append(f"{'ended' if self.ended[episode] else 'now'} at {data.entities[here]}")
        if not self.ended[episode]:
            offered = slice(*self._actions.offsets[episode : episode + 2])
            for number, action in enumerate(
                zip(*(column[offered] for column in self._actions[1:]), strict=True)
            ):
                lines.append(f"  action {number}  {move(here, *action)}")
        return "\n".join(map(printable, lines))

    def _checked(self, values: Any, name: str, bound: int) -> Ints:
        with suppress(ValueError):  # Lists of unequal length make no array.
            array = np.asarray(values).reshape(-1)
            is_one_each = array.dtype.kind in "iu" and len(array) == len(self.rows)
            if is_one_each and array.min() >= 0 and array.max() < bound:
                return array.astype(np.int64)
        raise UserError(f"{name} must be one whole number from 0 to {bound - 1} for each environment.")
