"""A baseline of the time task: a Hawkes process, fitted to the earlier occurrences of each fact alone.

The intensity is `base + branching * decay * sum(exp(-decay * age))` over those occurrences.
"""

import numpy as np

from tkgrl.arrays import Floats, Ints, kernel, owners
from tkgrl.graph.history import History
from tkgrl.tasks import Hazard

_DECAYS = 2.0 ** -np.arange(8)  # A step. The likeliest is taken.
_ROUNDS = 30
_MOST_BRANCHING = 0.99
_UNSEEN = 0.5  # Occurrences credited to a fact that has had none.


def hawkes_hazard(history: History, events: Ints) -> Hazard:
    """As `GivesTimes.hazard`."""
    links, now = history.past_links(events[:, 0], events[:, 2]), float(events[0, 3])
    rows = owners(links.offsets)
    same = links.relation == events[rows, 1]
    offsets = np.searchsorted(rows[same], np.arange(len(events) + 1))
    base, excitement, decay = fit_hawkes(offsets, now - 1 - links.step[same], max(now, 1.0), _DECAYS).T
    return lambda steps: base * steps - excitement * np.expm1(-decay * steps)


@kernel
def fit_hawkes(offsets: Ints, ages: Floats, span: float, decays: Floats) -> Floats:
    """For each row of `ages`, latest first and within `span`: the base rate, the expected number of children
    that its occurrences have yet to get, and the decay. By expectation maximisation.
    """
    fitted = np.empty((len(offsets) - 1, 3))
    for row in range(len(fitted)):
        own, best = ages[offsets[row] : offsets[row + 1]], -np.inf
        fitted[row] = max(len(own), _UNSEEN) / span, 0.0, 1.0
        felt = np.zeros(len(own))  # By each occurrence, from the earlier ones.
        for decay in decays[: len(decays) * (len(own) > 1)]:
            for i in range(len(own) - 2, -1, -1):
                felt[i] = np.exp(-decay * (own[i + 1] - own[i])) * (decay + felt[i + 1])
            left = np.exp(-decay * own).sum()
            base, branching = len(own) / span / 2, 0.5
            for _ in range(_ROUNDS):
                spontaneous = 0.0
                for push in felt:
                    spontaneous += base / (base + branching * push)
                base = spontaneous / span
                branching = min((len(own) - spontaneous) / (len(own) - left), _MOST_BRANCHING)
            likelihood = np.log(base + branching * felt).sum() - base * span - branching * (len(own) - left)
            if likelihood > best:
                best, fitted[row] = likelihood, (base, branching * left, decay)
    return fitted
