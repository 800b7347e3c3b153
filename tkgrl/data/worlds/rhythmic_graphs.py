"""Synthetic graphs whose events have rhythms, trends, surges and collapses, to pretrain the outlook on."""

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl.data.worlds.rhythms import log_uniform, rhythmic_rows

_MOST_ROWS = 60_000


def rhythmic_facts(rng: np.random.Generator) -> tuple[Ints, int]:
    """Facts [F, 4] in days, and a length of window that suits them. There may be none."""
    days, groups, window = rhythmic_rows(rng, unrest=rng.choice([0.02, 0.3, 1, 1]))
    share = log_uniform(rng, _MOST_ROWS / 100, _MOST_ROWS) / max(len(days), 1)
    # A smaller table has fewer groups, or thinner ones.
    kept = (
        groups < max(share * groups.max(initial=0), 3)
        if rng.random() < 0.5
        else rng.random(len(days)) < share
    )
    days, groups = days[kept], groups[kept]
    count = int(groups.max(initial=0)) + 1
    entities, relations = int(log_uniform(rng, 4, 3000)), int(log_uniform(rng, 1, 30))

    def favourites(owners: Ints, size: int) -> Ints:
        """One of `size` ids for each of `owners`, which each prefer some. Their tastes may drift."""
        ranks = np.floor(rng.pareto(log_uniform(rng, 0.2, 3), len(owners)).clip(max=1e9)).astype(np.int64)
        turnover = log_uniform(rng, 0.01, 1) * (rng.random() < 0.5)
        phases = rng.random(owners.max(initial=0) + 1)[owners]
        shifts = (turnover * days / window + phases).astype(np.int64)
        return (ranks + shifts + (phases * size).astype(np.int64) * (rng.random() < 0.7)) % size

    match rng.integers(4):
        case 0 | 1:  # Each group is one event.
            triples = rng.integers([entities, relations, entities], size=(count, 3))[groups]
        case 2:  # Each is a subject.
            triples = np.column_stack([groups, favourites(groups, relations), favourites(groups, entities)])
        case _:  # Each is a kind of event.
            subjects = favourites(groups, entities)
            triples = np.column_stack([subjects, groups % 40, favourites(subjects, entities)])
    if rng.random() < 0.2:  # The history is then of many more windows.
        window = max(window // 7, 1)
    return np.column_stack([triples, days]), window
