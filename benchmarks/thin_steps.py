"""PathSum's training speed on icews14 as it is, and with each day's facts dealt out over 100 thin steps."""

from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np

import tkgrl
from benchmarks.targets import Target, Verdicts
from tkgrl.data.columns import STEP, TRIPLE
from tkgrl.data.dataset import SPLITS
from tkgrl.data.timeline import Timeline

_PARTS, _QUERIES = 100, 80_000


def training_rate(data: tkgrl.Dataset) -> float:
    brief = replace(data, valid=data.valid[:100], test=data.test[:100])
    with TemporaryDirectory() as out:
        run = tkgrl.fit(
            "pathsum", brief, out=out, epochs=1, epoch_queries=_QUERIES, review=False, statistics=False
        )
        return _QUERIES / run.metrics["train_seconds"]


def main() -> int:
    thick, rng, verdicts = tkgrl.load_dataset("icews14"), np.random.default_rng(0), Verdicts()
    train, valid, test = (
        np.column_stack([facts[:, TRIPLE], facts[:, STEP] * _PARTS + rng.integers(_PARTS, size=len(facts))])
        for facts in map(thick.split, SPLITS)
    )
    thin = replace(
        thick, name="thin", timeline=Timeline(), train=train, valid=valid, test=test, synthetic=True
    )
    rates = [training_rate(data) for data in (thick, thin)]
    for data, rate in zip((thick, thin), rates, strict=True):
        verdicts.report(f"queries a second, {len(np.unique(data.train[:, STEP])):,} steps", rate, None)
    verdicts.report("ratio", rates[1] / rates[0], Target(0.8, 1))
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
