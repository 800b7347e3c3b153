"""Further numbers for each action on offer, from a user's functions or from those that are shipped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats, Ints, ragged_rows
from tkgrl._utils.errors import UserError, choose, spelled
from tkgrl._utils.plugins import code_name
from tkgrl.data.columns import queries_of
from tkgrl.data.dataset import Named
from tkgrl.data.graph.history import History, Windows
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.envs.own_functions import (
    CandidateFunction,
    Candidates,
    distinct_states,
    numbers_from,
    refusal,
    step_by_step,
)
from tkgrl.envs.walk import Walker, WalkRules, Walks

_QUERIES_TRIED = 8


def pair_counts(candidates: Candidates, history: History) -> Floats:
    """[n, 4]: how often and how lately the subject met the entity, by any relation and by that asked."""
    counts, latest = history.pair_counts(candidates.subject, candidates.asked, candidates.entity)
    recency = (counts > 0) / np.sqrt(candidates.step - latest, dtype=np.float32)
    return np.hstack([np.log1p(counts, dtype=np.float32), recency])


def _numbers_of(entities: Vocabulary, feature: str) -> Floats:
    if entities.numbers is None:
        raise UserError(
            f"The feature {feature} needs numbers for the entities. Give "
            f"{spelled('--entities', 'entities=')} a table with columns of numbers or of vectors."
        )
    return entities.numbers.values


class EntityColumns:
    """Each of the entity's numbers, and how far it is from the subject's. Both are in standard deviations."""

    def __init__(self, entities: Vocabulary) -> None:
        values = _numbers_of(entities, "entity-columns")
        if 2 * values.shape[1] > limits.FEATURES:
            raise UserError(
                f"entity-columns takes at most {limits.FEATURES // 2} numbers for each entity, not "
                f"{values.shape[1]:,}. For long vectors, use entity-similarity."
            )
        spread = np.nanstd(values, axis=0)
        standard = (values - np.nanmean(values, axis=0)) / np.where(spread > 0, spread, 1)
        self._table = np.nan_to_num(standard).astype(np.float32)  # What is unknown counts as the mean.

    def __call__(self, candidates: Candidates, history: History) -> Floats:
        reached = self._table[candidates.entity]
        return np.hstack([reached, np.abs(reached - self._table[candidates.subject])])


class EntitySimilarity:
    """The cosine between the entity's numbers and the subject's, as one vector each. 0 if either has none."""

    def __init__(self, entities: Vocabulary) -> None:
        vectors = np.nan_to_num(_numbers_of(entities, "entity-similarity"))
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        self._table = (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32)

    def __call__(self, candidates: Candidates, history: History) -> Floats:
        return np.einsum("ij,ij->i", self._table[candidates.entity], self._table[candidates.subject])


# From the entities of a dataset to the function.
FEATURES: dict[str, Callable[[Vocabulary], CandidateFunction]] = {
    "pair-counts": lambda _: pair_counts,
    "entity-columns": EntityColumns,
    "entity-similarity": EntitySimilarity,
}


def feature_functions(parts: Sequence[str | CandidateFunction], names: Named) -> list[CandidateFunction]:
    """`parts`, with a function in place of the name of each that is shipped."""
    for name in (part for part in parts if isinstance(part, str)):
        choose("feature", name, FEATURES)
        if name == "pair-counts" and names.timeline.static:
            raise UserError("The feature pair-counts needs times, and a static graph has none.")
    return [FEATURES[part](names.entities) if isinstance(part, str) else part for part in parts]


@dataclass(frozen=True)
class Features:
    """Some `functions`, whose numbers stand side by side, `count` of them for each action."""

    functions: Sequence[CandidateFunction]
    count: int

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # A user's functions may not allow copies.

    def __call__(self, history: History, walks: Walks, actions: Windows) -> Floats:
        """[actions, count]. Walks that are in one state have the same actions, and are computed once."""
        if not len(walks.hop):
            return np.empty((0, self.count), dtype=np.float32)
        rows, places = distinct_states(walks)
        offsets, items = ragged_rows(actions.offsets, rows)
        distinct = Windows(offsets, *(column[items] for column in actions[1:]))
        numbers = np.concatenate(
            [self._of(*call) for call in step_by_step(history, walks.take(rows), distinct)]
        )
        return numbers.take(ragged_rows(offsets, places)[1], axis=0)

    def _of(self, candidates: Candidates, history: History) -> Floats:
        parts = [_columns(function, candidates, history) for function in self.functions]
        numbers = parts[0] if len(parts) == 1 else np.hstack(parts)
        if numbers.shape[1] != self.count:
            widths = (
                f"{code_name(each)} gave {part.shape[1]}"
                for each, part in zip(self.functions, parts, strict=True)
            )
            raise UserError(
                f"The features must always give {self.count} number(s) for each action, "
                f"but {' and '.join(widths)}."
            )
        return numbers


def tried_walker(
    history: History, rules: WalkRules, functions: Sequence[CandidateFunction], asked: Ints
) -> Walker:
    """One with the features of `functions`, once those and any offer have worked on some of `asked`."""
    walker = Walker(history, rules)
    if not (functions or callable(rules.offer)):
        return walker
    walks = walker.start(queries_of(asked[-_QUERIES_TRIED:]))  # The latest have the most history.
    actions = walker.actions(walks)
    if not functions:
        return walker
    call = next(step_by_step(history, walks, actions))
    count = sum(_columns(function, *call).shape[1] for function in functions)
    if count > limits.FEATURES:
        raise UserError(
            f"The features give {count:,} numbers for each action; the limit is {limits.FEATURES}."
        )
    walker = Walker(history, rules, Features(functions, count))
    walker.features_of(walks, actions)
    return walker


def _columns(function: CandidateFunction, candidates: Candidates, history: History) -> Floats:
    numbers = numbers_from("feature", function, candidates, history).astype(np.float32)
    if not numbers.size:
        raise refusal("feature", function, f"returned shape {list(numbers.shape)}")
    if not np.isfinite(numbers).all():
        raise refusal("feature", function, "returned NaN or infinity")
    return numbers.reshape(len(numbers), -1)
