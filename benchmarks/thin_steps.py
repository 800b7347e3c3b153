"""Ranking the last 20,000 facts of icews14 when they are spread over 10,000 steps, and over 100.

The facts keep their order, but for a shuffle within each day. The same weights rank both forms, in turns.
"""

from dataclasses import replace
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import tkgrl
from benchmarks.scale import clocked
from benchmarks.targets import Target, Verdicts
from tkgrl._utils.arrays import Ints
from tkgrl.data.columns import STEP, TRIPLE
from tkgrl.data.timeline import Timeline
from tkgrl.evaluation.evaluator import Evaluator

_RANKED, _VALIDATED, _ROUNDS = 20_000, 400, 3
_THICK, _THIN = 100, 10_000
_BRIEFLY: dict[str, dict[str, Any]] = {
    "pathsum": {"epochs": 1, "epoch_queries": 2_000, "review_queries": 4_000},
    "recurrency": {"epochs": 0},
}


def spread(data: tkgrl.Dataset, facts: Ints, steps: int) -> tkgrl.Dataset:
    """`facts` at an even pace, so that the ranked ones fill so many `steps` of one and the same period."""
    times = np.arange(len(facts)) * steps // _RANKED * (_THIN // steps)
    timed = np.column_stack([facts[:, TRIPLE], times])
    train, valid, test = np.split(timed, [-_RANKED - _VALIDATED, -_RANKED])
    return replace(
        data, name="spread", timeline=Timeline(), train=train, valid=valid, test=test, synthetic=True
    )


def main() -> int:
    data, verdicts = tkgrl.load_dataset("icews14"), Verdicts()
    facts = np.random.default_rng(0).permutation(data.facts)
    facts = facts[np.argsort(facts[:, STEP], kind="stable")][len(facts) % (_RANKED // _THICK) :]
    thick, thin = (spread(data, facts, steps) for steps in (_THICK, _THIN))
    for agent, settings in _BRIEFLY.items():
        with TemporaryDirectory() as out:
            brief = replace(thick, test=thick.test[:10])
            model = tkgrl.fit(agent, brief, out=out, progress=False, baselines=False, **settings).model
        if agent == "pathsum":  # Validation may drop so brief a review, but its time must count.
            model.get_buffer("review.trained").fill_(True)
        evaluators = [Evaluator(each, "test") for each in (thick, thin)]
        for evaluator in evaluators:  # To build its tables.
            model.log_probabilities(evaluator.history, evaluator.asked[:1, [0, 1, 3]])
        rounds = [[clocked(lambda: each.measure(model))[1] for each in evaluators] for _ in range(_ROUNDS)]  # noqa: B023
        print(agent)
        for steps, seconds in zip((_THICK, _THIN), zip(*rounds, strict=True), strict=True):
            verdicts.report(f"seconds, over {steps:,} steps", median(seconds), None)
        ratio = median(slow / quick for quick, slow in rounds)
        verdicts.report("times as long", ratio, Target(2, 1.2, lower=True) if agent == "pathsum" else None)
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
