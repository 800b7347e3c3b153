"""The quick backtest behind every outlook's verdict: how the chances of the busiest events did of late."""

from typing import Any

import numpy as np

from tkgrl.data.timeline import Timeline
from tkgrl.outlooks.earlier import Chances
from tkgrl.outlooks.edges import edges_for
from tkgrl.outlooks.scoring import WINDOWS, RuleErrors, against_rules, reliability

TOP = 10
_FEWEST_WINDOWS, _TUNING_WINDOWS = 3, 6


def scorecard(chances: Chances, step: int, within: int, timeline: Timeline) -> dict[str, Any] | None:
    """For the latest earlier origins whose windows do not overlap, and end by `step`. None if they are few.

    Each chance is the very one that an outlook from that origin gives.
    """
    known, edges, starts = chances.pasts.known, edges_for(within, chances.pasts.step_minutes), [step]
    for origin in chances.earlier_origins(step)[::-1].tolist():
        if origin + within <= starts[0] and origin - within >= known.steps[0]:
            starts.insert(0, origin)
    starts = starts[-1 - WINDOWS - _TUNING_WINDOWS : -1]
    samples = {start: chances.sampled(start, edges) for start in starts}
    by_rules = {
        start: RuleErrors.of(known, triples, start, within) for start, (triples, _) in samples.items()
    }
    windows, said, outcomes, ours, theirs = [], [], [], [], []
    for start in starts[-WINDOWS:]:
        triples, estimates = samples[start]
        if not len(triples):
            continue
        chance, happened = (
            chances.origin(start, within).chance(estimates, within),
            known.happen(triples, start, within),
        )
        top = np.lexsort((happened, -chance.round(9)))[:TOP]  # A tie is never broken in its favour.
        windows.append(
            {
                "time": timeline.label(start),
                "listed": len(top),
                "foreseen": float(chance[top].sum()),
                "happened": int(happened[top].sum()),
            }
        )
        said.append(chance)
        outcomes.append(happened)
        ours.append(float(((chance - happened) ** 2).sum()))
        theirs.append(by_rules[start].tuned(start, list(by_rules.values())))
    if len(windows) < _FEWEST_WINDOWS:
        return None
    chance, happened = np.concatenate(said), np.concatenate(outcomes)
    figures = {
        "events": len(chance),
        "happened": int(happened.sum()),
        "reliability": reliability(chance, happened),
    }
    return {"windows": windows, **figures, **against_rules(ours, theirs, len(chance))}
