"""When Dirichlet shaping helps. Each part trains what `shaping.csv` lacks, with and without it.

python -m benchmarks.shaping planted --seeds 0 1 2
python -m benchmarks.shaping icews14 --algorithms log-reward --epochs 1 4
"""

import argparse
import tempfile
from dataclasses import replace
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np

import tkgrl
from benchmarks.ledger import Ledger
from tkgrl.envs.dirichlet import fit_gap_dirichlets
from tkgrl.registry import ALGORITHMS

LEDGER = Ledger("shaping")
LAG, _STEPS, _ENTITIES, _SUBJECTS = 7, 150, 3000, 10


def planted_lag() -> tkgrl.Dataset:
    """Synthetic. Each subject meets a few entities a step, and pays the one that it met `LAG` steps ago.

    It meets each of them again at random, so a walk can reach the answer by a fact of the wrong age too.
    """
    rng, rows = np.random.default_rng(0), []
    for subject, step in product(range(_SUBJECTS), range(_STEPS)):
        met = f"entity {rng.integers(_ENTITIES)}"
        rows += [
            (f"subject {subject}", "meets", met, step + later) for later in (0, *rng.integers(1, 3 * LAG, 2))
        ]
        rows.append((f"subject {subject}", "pays", met, step + LAG))
    data = tkgrl.load_dataset([row for row in rows if row[3] < _STEPS])
    return replace(data, name="planted", synthetic=True)


def recovered_lag(data: tkgrl.Dataset) -> tuple[int, float]:
    """The gap to which the fitted distribution of "pays" gives most, and its share."""
    alphas = fit_gap_dirichlets(data.train, data.num_relations, 300)[data.relations.find("pays")]
    return int(alphas.argmax()) + 1, float(alphas.max() / alphas.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=("planted", "icews14", "yago"))
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=list(ALGORITHMS))
    parser.add_argument("--epochs", nargs="+", type=int, default=[1, 4])
    parser.add_argument("--strengths", nargs="+", type=float, default=[0, 1], help="0 turns it off")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    data = planted_lag() if options.dataset == "planted" else tkgrl.load_dataset(options.dataset)
    settings: dict[str, Any] = {"validate_every": 99, "progress": False, "baselines": False}
    if options.dataset == "planted":
        print("The planted lag is {}. The fit peaks at {}, with {:.0%}.".format(LAG, *recovered_lag(data)))
        settings |= {"hops": 1, "batch_size": 128}
    for algorithm, epochs, strength in product(
        options.algorithms, options.epochs, map(float, options.strengths)
    ):
        case = {"dataset": options.dataset, "algorithm": algorithm, "epochs": epochs, "strength": strength}
        chosen = {
            "algorithm": algorithm,
            "epochs": epochs,
            "shaping": strength > 0,
            "shaping_strength": strength,
        }
        for seed in (seed for seed in options.seeds if not LEDGER.rows(**case, seed=seed)):
            with tempfile.TemporaryDirectory() as out:
                LEDGER.add(
                    case | {"seed": seed},
                    tkgrl.fit("titer", data, out=out, seed=seed, **settings | chosen).metrics,
                )
        rows = LEDGER.rows(**case)
        valid, test = (fmean(float(row[key]) for row in rows) for key in ("valid_mrr", "test_mrr"))
        print(
            f"{algorithm}, {epochs} epoch(s), strength {strength:g}: "
            f"MRR {valid:.2f} valid, {test:.2f} test, {len(rows)} seed(s)"
        )


if __name__ == "__main__":
    main()
