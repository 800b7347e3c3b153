"""TITer on icews14 with each critic: what its reward adds, what re-ranking adds, and what it costs."""

import argparse
import shlex
from pathlib import Path
from statistics import fmean

import tkgrl
from benchmarks.accuracy import CASES, measure
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.fitting.critics import best_pair

_CRITICS = ("recurrency", "regcn", "pathsum")
_BUDGET = "--epochs 2 --validate-every 2"


def reranked_mrr(agent: Path, critic: Path) -> float:
    """The test MRR that the run `agent` would have had with `--rerank`, which plays no part in training."""
    run = tkgrl.load_run(agent)
    pair = best_pair(run.model, tkgrl.load_run(critic).model, run.dataset)
    return Evaluator(run.dataset, "test").metrics(pair.log_probabilities)["mrr"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("critics", nargs="*", default=_CRITICS, metavar="CRITIC", help=", ".join(_CRITICS))
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="where the runs are kept")
    parser.add_argument("--seeds", type=int, default=3)
    options, flags = parser.parse_args(), f"{CASES['titer-icews14'].flags} {_BUDGET}"
    plain = [options.out / f"titer-unpaid-{seed}" for seed in range(options.seeds)]
    alone = [measure(flags, seed, out) for seed, out in enumerate(plain)]
    print(f"no critic: test MRR {100 * fmean(run['test']['mrr'] for run in alone):.2f}")
    for name in options.critics:
        critic = options.out / f"{name}-icews14-0"
        own = measure(CASES[f"{name}-icews14"].flags, 0, critic)
        paid = [options.out / f"titer-paid-by-{name}-{seed}" for seed in range(options.seeds)]
        runs = [
            measure(f"{flags} --critic-use reward --critic {shlex.quote(str(critic))}", *pair)
            for pair in enumerate(paid)
        ]
        mrrs = {
            "the critic alone": [own["test"]["mrr"]],
            "reward": [run["test"]["mrr"] for run in runs],
            "re-ranking": [reranked_mrr(out, critic) for out in plain],
            "both": [reranked_mrr(out, critic) for out in paid],
        }
        for label, values in mrrs.items():
            by_seed = ", ".join(f"{100 * mrr:.2f}" for mrr in values)
            print(f"{name}, {label}: test MRR {100 * fmean(values):.2f} ({by_seed})")
        slower = fmean(run["train_seconds"] for run in runs) / fmean(run["train_seconds"] for run in alone)
        once = fmean(run["critic_seconds"] for run in runs)
        print(
            f"{name}: training takes {slower:.2f} times as long, after {once:.0f} s for the beliefs",
            flush=True,
        )


if __name__ == "__main__":
    main()
