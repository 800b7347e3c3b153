"""What learning on adds to the MRR of PathSum's runs: python -m benchmarks.learning_on RUN..."""

import argparse

import numpy as np

import tkgrl
from benchmarks.targets import Target, Verdicts
from tkgrl.data.columns import STEP
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.resampling import errors_by_step
from tkgrl.runs.learning_on import LearningOn


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--split", choices=("valid", "test"), default="test")
    parser.add_argument("--every", type=int, default=1000, help="facts between two updates")
    options, verdicts = parser.parse_args(), Verdicts()
    for run in map(tkgrl.load_run, options.runs):
        evaluator = Evaluator(run.dataset, options.split)
        models = run.model, LearningOn(run.model, run.dataset, options.split, options.every)
        fixed, learning = (100 / evaluator.ranks(model.log_probabilities).mean for model in models)
        [error] = errors_by_step((learning - fixed)[None], evaluator.asked[:, STEP])
        print(run.dataset.name)
        verdicts.report("MRR with fixed weights", float(np.mean(fixed)), None)
        verdicts.report(
            f"the gain by learning on, ± {error:.2f}", float(np.mean(learning - fixed)), Target(0, 2)
        )
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
