"""Whether Dirichlet shaping recovers a planted lag, and whether TITer then learns it in fewer updates.

In each synthetic graph, a subject pays the entity that it met `LAG` steps ago. The graphs differ in how
many facts of other ages lead to that answer too.

OMP_NUM_THREADS=1 python -m benchmarks.planted_lag
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

import tkgrl
from tkgrl.agents.titer.agent import Titer
from tkgrl.envs.rewards import fit_gap_dirichlets
from tkgrl.extend import Context, Phase, Update
from tkgrl.registry import ALGORITHMS

LAG, _STEPS, _SUBJECTS = 7, 150, 10
POINTS = (5, 10, 20, 40, 80)  # Updates after which the policy is validated.


class Graph(NamedTuple):
    partners: int  # Of each subject, from which it draws one to meet at each step.
    echoes: int  # Further meetings with that one, each at random within three lags.


GRAPHS = {"few echoes": Graph(3000, 2), "many echoes": Graph(3000, 8), "few partners": Graph(12, 0)}


def planted_lag(graph: Graph = GRAPHS["few echoes"]) -> tkgrl.Dataset:
    rng, rows = np.random.default_rng(0), []
    for subject, step in product(range(_SUBJECTS), range(_STEPS)):
        name, met = f"subject {subject}", f"partner {rng.integers(graph.partners)} of {subject}"
        rows += [(name, "meets", met, step + later) for later in (0, *rng.integers(1, 3 * LAG, graph.echoes))]
        rows.append((name, "pays", met, step + LAG))
    data = tkgrl.load_dataset(sorted({row for row in rows if row[3] < _STEPS}))
    return replace(data, name="planted", synthetic=True)


def recovered_lag(data: tkgrl.Dataset) -> tuple[int, float]:
    """The gap to which the fitted distribution of "pays" gives most, and its share."""
    alphas = fit_gap_dirichlets(data.train, data.num_relations, 300)[data.relations.find("pays")]
    return int(alphas.argmax()) + 1, float(alphas.max() / alphas.sum())


def curve(data: tkgrl.Dataset, **settings: Any) -> list[float]:
    """The validation MRR of "whom does it pay?" after each of `POINTS` updates."""
    pays, found = data.relations.find("pays"), []

    class Watched(Titer):
        def phases(self, context: Context) -> list[Phase]:
            [phase] = super().phases(context)

            def run_epoch(_: int, rng: np.random.Generator) -> Iterator[Update]:
                updates = (update for epoch in range(POINTS[-1]) for update in phase.run_epoch(epoch, rng))
                for number, update in enumerate(islice(updates, POINTS[-1]), 1):
                    yield update
                    if number in POINTS:
                        ranked = context.validate(self.score)
                        found.append(100 * float(np.mean(1 / ranked.ranks[ranked.relations == pays])))

            return [replace(phase, epochs=1, batches=POINTS[-1], run_epoch=run_epoch)]

    fixed: dict[str, Any] = {"hops": 1, "batch_size": 128, "schedule": "constant", "inductive_mean": False}
    with tempfile.TemporaryDirectory() as out:
        tkgrl.fit(Watched, data, out=out, device="cpu", progress=False, baselines=False, **fixed | settings)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=list(ALGORITHMS))
    parser.add_argument("--strengths", nargs="+", type=float, default=[1, 30])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    options = parser.parse_args()
    print(f"Validation MRR after {POINTS} updates, and its mean gain ± the standard error over seeds.")
    for name in options.graphs:
        data = planted_lag(GRAPHS[name])
        print("{}: the lag is {}. The fit peaks at {}, with {:.0%}.".format(name, LAG, *recovered_lag(data)))
        for algorithm in options.algorithms:
            curves = {}
            for strength in (0.0, *options.strengths):
                given = {"algorithm": algorithm, "shaping": strength > 0, "shaping_strength": strength}
                curves[strength] = np.array([curve(data, seed=seed, **given) for seed in options.seeds])
                gains = (curves[strength] - curves[0]).mean(axis=1)
                means = "".join(f"{mrr:7.1f}" for mrr in curves[strength].mean(axis=0))
                gain = (
                    f"  {gains.mean():+.1f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.1f}" if strength else ""
                )
                print(f"  {algorithm:<13}strength {strength:<4g}{means}{gain}", flush=True)


if __name__ == "__main__":
    main()
