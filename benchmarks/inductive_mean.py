"""Evaluate trained TITer runs with and without the inductive mean, which plays no part in training."""

import argparse
from dataclasses import replace
from statistics import fmean

import tkgrl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="folders of one configuration's seeds")
    runs = [tkgrl.load_run(path) for path in parser.parse_args().runs]
    for used in (True, False):
        for run in runs:
            run.model.config = replace(run.model.config, inductive_mean=used)
        results = [run.evaluate()["test"] for run in runs]
        overall, unseen = fmean(r["mrr"] for r in results), fmean(r["unseen"]["mrr"] for r in results)
        print(
            f"inductive_mean={used}: test MRR {100 * overall:.2f}, with an unseen entity {100 * unseen:.2f}"
        )


if __name__ == "__main__":
    main()
