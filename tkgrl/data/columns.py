"""The names of the columns of facts and queries, which are arrays of ids with one row each.

A fact is `(subject, relation, object, step)`. An edge is a fact as a walk crosses it, perhaps from its object
by the inverse relation, and has the same columns. Further columns may follow those of a `FACT`, as in a
span. A `TRIPLE` is a fact without its time.
"""

import numpy as np

from tkgrl._utils.arrays import Ints, run_starts

SUBJECT, RELATION, OBJECT, STEP = range(4)
SUBJECT_RELATION = slice(OBJECT)
TRIPLE = slice(STEP)
FACT = slice(STEP + 1)
ENDS = [SUBJECT, OBJECT]
LAST_STEP = 4  # Of a span, which is a fact that holds from its `STEP` to this one.

ALWAYS = -1  # The step of a background fact, which holds at all times.

# A query is `(subject, relation, step)`: a fact whose object is to be forecast.
QUERY_STEP = 2
# A pair is `(subject, object, step)`: a fact whose relation is to be forecast.
PAIR_OBJECT = 1


def queries_of(facts: Ints) -> Ints:
    """The query [F, 3] that each of `facts` answers, or [3] for a single fact."""
    return facts[..., [SUBJECT, RELATION, STEP]]


def pairs_of(facts: Ints) -> Ints:
    """The pair [F, 3] of each of `facts`."""
    return facts[..., [SUBJECT, OBJECT, STEP]]


def step_of_gap(now: int, gap: int) -> int:
    """The step of a fact that lies `gap` steps before `now`. That of a background fact is 0."""
    return now - gap if gap else ALWAYS


def by_step(facts: Ints) -> list[Ints]:
    """The snapshots of `facts` [F, 4], which are in time order."""
    return np.split(facts, run_starts(facts[:, STEP]))[1:]
