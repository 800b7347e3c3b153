"""For trained runs: multi-step MRR, calibration on the test split, and the time of one `explain`."""

import argparse
import time
import warnings
from statistics import fmean, median

import numpy as np

import tkgrl
from benchmarks.targets import Target, Verdicts
from tkgrl._utils.arrays import Bools, Floats, distinct_queries
from tkgrl.data.columns import OBJECT, queries_of
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.splits import split_history
from tkgrl.evaluation.batches import scored_batches

_BINS, _EXPLAINED = 15, 50


def calibration_error(confidence: Floats, right: Bools) -> float:
    """The mean gap between confidence and accuracy, over equally wide bins of confidence."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def first_answers(run: tkgrl.Run) -> tuple[Floats, Bools]:
    """For each test query, the probability of the first answer, and whether it is that row's own."""
    asked = with_inverses(run.dataset.test, run.dataset.num_relations)
    queries, rows = distinct_queries(queries_of(asked))
    best, confidence = np.empty(len(queries), dtype=int), np.empty(len(queries))
    for batch, scores in scored_batches(
        run.model.log_probabilities, split_history(run.dataset, "test"), queries
    ):
        best[batch], confidence[batch] = scores.argmax(axis=1), np.exp(scores.max(axis=1))
    return confidence[rows], best[rows] == asked[:, OBJECT]


def explain_seconds(run: tkgrl.Run) -> list[float]:
    """The time of `explain` for some evenly spaced test queries. The first also builds the run's tables."""
    data, seconds = run.dataset, []
    for subject, relation, _, step in data.test[:: max(len(data.test) // _EXPLAINED, 1)].tolist():
        started = time.perf_counter()
        run.explain(data.entities[subject], data.relations[relation], time=data.timeline.label(step))
        seconds.append(time.perf_counter() - started)
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="folders of one configuration's seeds")
    warnings.simplefilter("ignore", tkgrl.DataWarning)
    figures, verdicts = [], Verdicts()
    for run in map(tkgrl.load_run, parser.parse_args().runs):
        first, *later = explain_seconds(run)
        multi_step = run.evaluate(history="multi-step")["test"]["mrr"]
        figures.append((multi_step, calibration_error(*first_answers(run)), first, median(later), max(later)))
    multi_step, error, first, typical, slowest = map(fmean, zip(*figures, strict=True))
    verdicts.report("multi-step test MRR", 100 * multi_step, None)
    verdicts.report("calibration error, points", 100 * error, None)
    verdicts.report("first explain, seconds", first, None)
    verdicts.report("later explains, median ms", 1000 * typical, Target(50, lower=True))
    verdicts.report("later explains, slowest ms", 1000 * slowest, None)
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
