"""The names of the columns of facts and queries, which are arrays of ids with one row each.

A fact is `(subject, relation, object, step)`. An edge is a fact as a walk crosses it, perhaps from its object
by the inverse relation, and has the same columns. Further columns may follow those of a `FACT`, such as the
last step of a spell. A `TRIPLE` is a fact without its time.
"""

from tkgrl.core.arrays import Ints

SUBJECT, RELATION, OBJECT, STEP = range(4)
TRIPLE, FACT = slice(STEP), slice(STEP + 1)
ENDS = [SUBJECT, OBJECT]

# A query is `(subject, relation, step)`: a fact whose object is to be forecast.
QUERY_STEP = 2
# A pair is `(subject, object, step)`: a fact whose relation is to be forecast. Its step is at `QUERY_STEP` too.
PAIR_OBJECT = 1


def queries_of(facts: Ints) -> Ints:
    """The query [F, 3] that each of `facts` answers, or [3] for a single fact."""
    return facts[..., [SUBJECT, RELATION, STEP]]


def pairs_of(facts: Ints) -> Ints:
    """The pair [F, 3] of each of `facts`."""
    return facts[..., [SUBJECT, OBJECT, STEP]]
