"""Calling a user's function of the actions on offer, so that it sees only the facts before each query."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tkgrl._kernels.walks import largest
from tkgrl._utils.arrays import Floats, Ints, owners, ragged_rows, run_starts, unique_rows
from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.plugins import code_name
from tkgrl.data.graph.history import History, Windows
from tkgrl.envs.candidates import States, legal_facts, stacked
from tkgrl.envs.walk import Walks

_CANDIDATES_A_CALL = 50_000  # Bounds the memory of a function that takes a vector for each.
_STATES_AT_ONCE = 256  # Each may have thousands of legal facts.


class Candidates(NamedTuple):
    """Actions that some walks could take, as columns with one item for each. All are for one time step.

    Attributes:
        step: That of the queries, as one number. The history ends before it.
        walk: Whose action it is. Those of one walk have one number, and are adjacent.
        subject: The entity that its query gives.
        asked: The relation that its query asks for.
        hop: The hops that the walk has taken.
        here: The entity where it stands.
        relation: That of the fact which the action crosses, or `2 * num_relations` for staying.
        entity: Where the action leads.
        gap: The age of the fact in steps, or 0 if it has no date. A stay has that of the hop before.
    """

    step: int
    walk: Ints
    subject: Ints
    asked: Ints
    hop: Ints
    here: Ints
    relation: Ints
    entity: Ints
    gap: Ints


CandidateFunction = Callable[[Candidates, History], Any]


def distinct_states(walks: Walks) -> tuple[Ints, Ints]:
    """One row of `walks` for each distinct state, in order of time, and each walk's place among those."""
    columns = walks.now, walks.subject, walks.asked, walks.hop, walks.entity, walks.gap, walks.dated_gap
    distinct, places = unique_rows(np.column_stack(columns))
    rows = np.empty(len(distinct), dtype=np.int64)
    rows[places] = np.arange(len(places))
    return rows, places


def step_by_step(history: History, walks: Walks, actions: Windows) -> Iterator[tuple[Candidates, History]]:
    """The arguments of each call that it takes to cover `actions`. The `walks` must be in order of time."""
    walk = owners(actions.offsets)
    of_walks = (column[walk] for column in (walks.subject, walks.asked, walks.hop, walks.entity))
    columns = np.array([walk, *of_walks, *actions[1:]], dtype=np.int64)
    columns.setflags(write=False)
    starts = run_starts(walks.now, actions.offsets[:-1] // _CANDIDATES_A_CALL)
    bounds = actions.offsets[np.append(starts, len(walks.now))].tolist()
    for step, (first, end) in zip(walks.now[starts].tolist(), pairwise(bounds), strict=True):
        if first < end:
            yield Candidates(step, *columns[:, first:end]), history.until(step)


def numbers_from(kind: str, function: CandidateFunction, candidates: Candidates, history: History) -> Any:
    """What `function` returns as an array, refused unless that has numbers, and a row for each candidate."""
    returned = function(candidates, history)
    try:
        array = np.asarray(returned)
    except (TypeError, ValueError, RuntimeError):  # Torch raises the last for a tensor with a gradient.
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise refusal(kind, function, f"returned {quoted(returned)}")
    if not (1 <= array.ndim <= (2 if kind == "feature" else 1) and len(array) == len(candidates.entity)):
        shapes = f"returned shape {list(array.shape)} for {len(candidates.entity):,} candidates"
        raise refusal(kind, function, shapes)
    return array


def refusal(kind: str, function: CandidateFunction, fault: str) -> UserError:
    """The error for a `function` that serves as a `feature` or as an `offer`."""
    wanted = {
        "feature": "one finite number, or a row of them that is always as long,",
        "offer": "a priority, or else True or False,",
    }
    return UserError(
        f"The {kind} {code_name(function)} {fault}. It must give {wanted[kind]} for each candidate."
    )


@dataclass(frozen=True)
class OwnOffer:
    """Offers the legal facts to which `function` gives the highest priorities, in that order.

    It may give True or False instead. What gets False or minus infinity is never offered.
    """

    function: CandidateFunction

    def __call__(self, history: History, walks: Walks, states: States) -> Windows:
        rows, places = distinct_states(walks)
        parts = np.split(rows, range(_STATES_AT_ONCE, len(rows), _STATES_AT_ONCE))
        chosen = stacked([self._chosen(history, walks.take(part), states.take(part)) for part in parts])
        offsets, items = ragged_rows(chosen.offsets, places)
        return Windows(offsets, *(column[items] for column in chosen[1:]))

    def _chosen(self, history: History, walks: Walks, states: States) -> Windows:
        legal = legal_facts(history, states)
        if not len(legal.gap):
            return legal
        priorities = np.concatenate([self._priorities(*call) for call in step_by_step(history, walks, legal)])
        items = largest(legal.offsets, priorities, states.limit)
        items = items[priorities[items] > -np.inf]
        walk = np.searchsorted(legal.offsets, items, side="right") - 1
        items = items[np.lexsort((-priorities[items], walk))]
        offsets = np.searchsorted(walk, np.arange(len(legal.offsets)))
        return Windows(offsets, *(column[items] for column in legal[1:]))

    def _priorities(self, candidates: Candidates, history: History) -> Floats:
        numbers = numbers_from("offer", self.function, candidates, history)
        priorities = (np.where(numbers, 0, -np.inf) if numbers.dtype == bool else numbers).astype(np.float32)
        if not priorities.max() < np.inf:
            raise refusal("offer", self.function, "returned NaN or infinity")
        return priorities
