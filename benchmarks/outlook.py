"""The outlook on the test period: its average precision beside simple rules, its calibration and its times.

python -m benchmarks.outlook accuracy RUN_OR_TABLE... [--within 7d]
python -m benchmarks.outlook speed RUN --within 7d
python -m benchmarks.outlook scale
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import tkgrl
from benchmarks.pretrained import read
from benchmarks.scale import synthetic_facts
from benchmarks.targets import Target, Verdicts
from tkgrl.data.columns import STEP
from tkgrl.forecasts.predictor import Predictor

_COUNTS = ("exponential", "power-law")
_OVER_COUNTS = {"icews14": Target(1.11, 1.5), "football-results": Target(12, 25)}
_OVER_ALL, _GAP = Target(0.98, 1.2), Target(8, 3, lower=True)
_SEARCH, _FIT = Target(10, 1, lower=True), Target(90, 10, lower=True)
_BAND_EVENTS, _LOWEST_BAND = 100, 0.1


def _opened(source: Path) -> Predictor:
    return tkgrl.load_run(source) if source.is_dir() else tkgrl.without_training(read(str(source)))


def accuracy(source: Path, within: str | None, split: str, verdicts: Verdicts) -> None:
    predictor = _opened(source)
    data = predictor.dataset
    result = predictor.backtest_outlook(
        within or max((int(np.ptp(data.split(split)[:, STEP])) + 1) // 4, 1), split
    )
    metrics, name = result[split], data.name.partition(".")[0]
    rules = {rule: own["average_precision"] for rule, own in metrics["baselines"].items()}
    best = max(_COUNTS if name in _OVER_COUNTS else rules, key=rules.__getitem__)
    print(f"{name}: {metrics['windows']} windows of {result['protocol']['length']}")
    verdicts.report("average precision x 100", 100 * metrics["average_precision"], None)
    verdicts.report(f"that of {best}", 100 * rules[best], None)
    verdicts.report(
        "ratio", metrics["average_precision"] / max(rules[best], 1e-12), _OVER_COUNTS.get(name, _OVER_ALL)
    )
    verdicts.report("share of the top ten that happened", metrics["precision@10"], None)
    for band in metrics["reliability"]:
        if band["from"] >= _LOWEST_BAND and band["events"] >= _BAND_EVENTS:
            label = f"gap: said {band['chance']:.1%}, happened {band['happened']:.1%}"
            verdicts.report(
                label, 100 * abs(band["chance"] - band["happened"]), _GAP if name in _OVER_COUNTS else None
            )


def speed(predictor: Predictor, within: str | int | None, verdicts: Verdicts, judged: bool = True) -> None:
    with tempfile.TemporaryDirectory() as os.environ["TKGRL_CACHE"]:
        marks = [time.perf_counter()]
        for _ in range(4):
            predictor.outlook(within, top=100)
            marks.append(time.perf_counter())
    first, *later = np.diff(marks)
    verdicts.report("the one-off fit, s", first - median(later), _FIT if judged else None)
    verdicts.report("the top 100, median of three, s", median(later), _SEARCH if judged else None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("accuracy", "speed", "scale"))
    parser.add_argument("sources", nargs="*", type=Path, help="runs, or tables with the usual header")
    parser.add_argument("--within", help="default: a quarter of the split")
    parser.add_argument("--split", choices=("valid", "test"), default="test")
    options, verdicts = parser.parse_args(), Verdicts()
    for source in options.sources:
        if options.what == "accuracy":
            accuracy(source, options.within, options.split, verdicts)
        else:
            speed(_opened(source), options.within, verdicts)
    for facts in (100_000, 1_000_000) if options.what == "scale" else ():
        print(f"{facts:,} synthetic facts")
        speed(tkgrl.without_training(synthetic_facts(facts, 10_000).tolist()), 7, verdicts, judged=False)
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
