"""A choice of actions of your own. From this folder:

tkgrl train --agent titer --offer own_offer:usual_partners_first --first-actions 10 --max-actions 10
"""

import numpy as np

from tkgrl.extend import Candidates, Floats, History


def usual_partners_first(candidates: Candidates, history: History) -> Floats:
    """A priority for each legal fact. The highest are offered, as many as fit.

    A fact comes early if it leads to someone whom the subject has often met, above all by the relation that
    is asked, and if it is recent.
    """
    counts, _ = history.pair_counts(candidates.subject, candidates.asked, candidates.entity)
    by_any_relation, by_that_asked = np.log1p(counts).T
    return by_any_relation + 2 * by_that_asked - 2 * np.log1p(candidates.gap)


def only_this_month(candidates: Candidates, history: History) -> np.ndarray:
    """True and False pick facts, and leave them in their order: the latest first."""
    return candidates.gap <= 30
