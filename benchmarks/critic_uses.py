"""What each use of a critic adds to TITer on icews14, against the same settings without it.

python -m benchmarks.critic_uses CRITIC_RUN [CASE...] trains what `critic_uses.csv` lacks, and prints it all.
"""

import argparse
import pickle
import tempfile
from dataclasses import astuple, replace
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np

import tkgrl
from benchmarks.ledger import Ledger
from benchmarks.targets import Target, Verdicts
from tkgrl.data.dataset import with_inverses
from tkgrl.envs.critic import CriticPredictions
from tkgrl.evaluation.critics import top_predictions
from tkgrl.fitting import critics
from tkgrl.graph.splits import split_history
from tkgrl.runs.folder import RunFolder

LEDGER = Ledger("critic_uses")
_BRIEF = {"epochs": 2}
_REINFORCE = {"algorithm": "reinforce", "rollouts": 4, **_BRIEF}
CONTROLS: dict[str, dict[str, Any]] = {
    "alone": {},
    "alone-long": {"epochs": 10},
    "alone-brief": _BRIEF,
    "alone-brief-unguided": {"guided": False, **_BRIEF},
    "alone-reinforce": _REINFORCE,
}
# Each case's control, and the one thing that it changes.
USES: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("alone", {}),
    "teacher-half": ("alone", {"critic_use": "teacher", "teacher_share": 0.5}),
    "teacher-all": ("alone", {"critic_use": "teacher", "teacher_share": 1.0}),
    "teacher-unseen": ("alone", {"critic_use": "teacher"}),
    "teacher-long": ("alone-long", {"critic_use": "teacher", "teacher_share": 1.0}),
    "teacher-brief": ("alone-brief", {"critic_use": "teacher"}),
    "reward": ("alone-brief-unguided", {"critic_use": "reward"}),
    "teacher-reinforce": ("alone-reinforce", {"critic_use": "teacher"}),
    "baseline": ("alone-reinforce", {"critic_use": "baseline"}),
    "potential": ("alone-reinforce", {"critic_use": "potential"}),
}


def unseen_predictions(critic: tkgrl.Run, config: Any, data: tkgrl.Dataset) -> tuple[Any, dict[str, float]]:
    """Beliefs about the queries of each half of the training period, by a model that learnt on the other."""
    late, parts = data.train[:, 3] >= np.median(data.train[:, 3]), []
    for half in (late, ~late):
        brief: dict[str, Any] = {"valid": data.valid[:1000], "test": data.test[:100]}
        with tempfile.TemporaryDirectory() as out:
            other = replace(data, train=data.train[~half], **brief)
            model = tkgrl.fit(critic.agent, other, out=out, progress=False, baselines=False).model
        asked, history = with_inverses(data.train[half], data.num_relations), split_history(data, "train")
        parts.append(astuple(top_predictions(model.log_probabilities, history, asked, config.critic_top)))
    return CriticPredictions(*map(np.concatenate, zip(*parts, strict=True))), {}


def train(case: str, seed: int, critic: tkgrl.Run, kept: Path) -> dict[str, Any]:
    """The critic's predictions are the same for every run, so they are computed once, and `kept`."""
    compute: Any = critics.training_predictions
    if case == "teacher-unseen":
        compute, kept = unseen_predictions, kept.with_stem(f"{kept.stem}-unseen")

    def predictions(judge: tkgrl.Run | None, *given: Any) -> Any:
        if judge is None:
            return critics.training_predictions(judge, *given)
        if not kept.exists():
            kept.write_bytes(pickle.dumps(compute(judge, *given)))
        return pickle.loads(kept.read_bytes())

    control, change = USES.get(case, (case, {}))
    settings: dict[str, Any] = CONTROLS[control] | change | ({"critic": critic} if case in USES else {})
    with (
        tempfile.TemporaryDirectory() as out,
        patch("tkgrl.fitting.execution.training_predictions", predictions),
    ):
        return tkgrl.fit(
            "titer", "icews14", out=out, seed=seed, validate_every=99, progress=False, **settings
        ).metrics


def report(name: str) -> int:
    verdicts = Verdicts()
    for case, (control, _) in USES.items():
        pairs = [
            (row, alone)
            for row in LEDGER.rows(case=case, critic=name)
            for alone in LEDGER.rows(case=control, seed=row["seed"])
        ]
        print(f"{case} against {control}, {len(pairs)} seed(s)")
        for split in ("valid", "test") if pairs else ():
            gain = fmean(float(row[f"{split}_mrr"]) - float(alone[f"{split}_mrr"]) for row, alone in pairs)
            verdicts.report(
                f"gain in {split} MRR",
                gain,
                Target(0.3, 1.5) if (case, split) == ("default", "test") else None,
            )
    return verdicts.exit_status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "critic", type=Path, help="a run on icews14; the name of its folder goes in the ledger"
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join([*CONTROLS, *USES]))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    critic = tkgrl.load_run(options.critic)
    kept = options.critic.with_name(f"{options.critic.name}-{RunFolder(critic.path).checksum()[:8]}.pickle")
    for case in options.cases:
        for seed in options.seeds:
            key = {"case": case, "critic": options.critic.name if case in USES else "", "seed": seed}
            if not LEDGER.rows(**key):
                LEDGER.add(key, train(case, seed, critic, kept))
    return report(options.critic.name)


if __name__ == "__main__":
    raise SystemExit(main())
