"""Setting chances and rankings beside what happened."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tkgrl._utils.arrays import Bools, Floats, Ints
from tkgrl.evaluation.metrics import standard_error
from tkgrl.evaluation.resampling import margin
from tkgrl.outlooks.occurrences import Occurrences
from tkgrl.outlooks.rules import CHANCE_RULES, chances_by_rules

BANDS = (0.01, 0.03, 0.1, 0.3, 0.5, 1.0)
WINDOWS = 12  # That a rule is tuned on, and that an outlook's own verdict is of.


def reliability(chance: Floats, happened: Bools) -> list[dict[str, float]]:
    """For each band of chances that has events: their mean, and the share that happened."""
    return [
        {
            "from": low,
            "to": high,
            "events": int(in_band.sum()),
            "chance": float(chance[in_band].mean()),
            "happened": float(happened[in_band].mean()),
        }
        for low, high in pairwise(BANDS)
        if (in_band := (chance > low) & (chance <= high)).any()
    ]


def average_precision(hits: Bools, true: int) -> float:
    """Over all `true` events, so that one that is not listed counts as missed."""
    return float((hits.cumsum() / np.arange(1, len(hits) + 1))[hits].sum() / max(true, 1))


class RuleErrors(NamedTuple):
    """Each rule's summed squared error under each of its settings, in one window that ends at `end`."""

    end: int
    errors: dict[str, Floats]

    @classmethod
    def of(cls, known: Occurrences, triples: Ints, start: int, within: int) -> "RuleErrors":
        happened, by_rules = (
            known.happen(triples, start, within),
            chances_by_rules(known, triples, start, within),
        )
        return cls(
            start + within, {name: ((each - happened) ** 2).sum(axis=1) for name, each in by_rules.items()}
        )

    def tuned(self, start: int, others: Sequence["RuleErrors"]) -> dict[str, float]:
        """Each rule's, under its best setting in the latest of `others` that had ended by `start`."""
        earlier = [each.errors for each in others if each.end <= start][-WINDOWS:]
        return {
            name: float(
                errors[
                    np.sum([each[name] for each in earlier], axis=0).argmin() if earlier else len(errors) // 4
                ]
            )
            for name, errors in self.errors.items()
        }


def against_rules(ours: Sequence[float], theirs: Sequence[dict[str, float]], scale: float) -> dict[str, Any]:
    """From the summed squared errors of each window. Their totals are divided by `scale`."""
    totals = {name: sum(each[name] for each in theirs) for name in CHANCE_RULES}
    best = min(totals, key=totals.__getitem__)
    leads = (np.array([each[best] for each in theirs]) - ours) * len(ours) / scale
    error = standard_error(leads)
    return {
        "brier": sum(ours) / scale,
        "rules": {name: total / scale for name, total in totals.items()},
        "best_rule": best,
        "brier_lead": float(leads.mean()),
        "brier_margin": None if error is None else margin(error, len(leads)),
    }
