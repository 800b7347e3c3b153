"""TITer on icews14, re-ranked by each critic. `critic_uses.py` measures what a critic adds in training."""

import argparse
from pathlib import Path
from statistics import fmean

import tkgrl
from benchmarks.accuracy import CASES, measure
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.training.critics import best_pair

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
        mrrs = [reranked_mrr(out, critic) for out in plain]
        by_seed = ", ".join(f"{100 * mrr:.2f}" for mrr in mrrs)
        print(f"{name}: test MRR {100 * own['test']['mrr']:.2f} alone")
        print(f"{name}: test MRR {100 * fmean(mrrs):.2f} re-ranking TITer ({by_seed})", flush=True)


if __name__ == "__main__":
    main()
